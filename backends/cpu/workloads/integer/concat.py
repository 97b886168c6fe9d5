"""Joins tensors of bytes, which may differ in their quantization."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer.tables import LookUp
from netwright.backends.cpu.passes.integer import (
    BYTES,
    byte_table,
)
from netwright.backends.cpu.workloads.integer.base import byte_refusal
from netwright.backends.cpu.workloads.movement import CpuConcatWorkload
from netwright.core import (
    Layer,
    Requantization,
)
from netwright.core.runtime.views import View
from netwright.layers.requantization import rounding_of


@cpu_workload(L.OriginsDescriptor, data_types=BYTES)
class CpuByteConcatWorkload(CpuConcatWorkload):
    """Joins bytes. An input with another quantization goes through a table first."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        infos = [source.info for source in (*layer.connected_sources, layer.output)]
        return super().refusal(layer) and byte_refusal(*infos)

    def calls(self) -> Iterable[Call]:
        output, self._converted = self.data.outputs[0].info, dict[int, View]()
        for index, handle in enumerate(self.data.inputs):
            if handle and output.quantization and handle.info.with_shape(()) != output.with_shape(()):
                requantize = Requantization(output.quantization, output.data_type, rounding_of(self.parameters))
                table = byte_table(L.OriginsDescriptor(axis=0, requantize=requantize), handle.info)
                input = self.input(index)
                self._converted[index] = self.temporary(input.shape, table.dtype)
                if input.size != 0:
                    yield LookUp(input.size), [self._converted[index], input, table]
        yield from super().calls()

    def source(self, index: int) -> View:
        return self._converted.get(index) or super().source(index)
