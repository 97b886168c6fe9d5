"""Runs the casts that masks and indices need: from integers or bool, to integers or float32."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.cast import Cast
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import DataType, Layer


@cpu_workload(L.CastDescriptor)
class CpuCastWorkload(AnySizeWorkload[L.CastDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        source, target = layer.source().info.data_type, layer.output.info.data_type
        fits = not source.is_float and (target.is_integer or target is DataType.FLOAT32)
        return None if fits else f"it has no kernel that casts {source} to {target}"

    def calls(self) -> Iterable[Call]:
        kernel = Cast(self.output.size, self.handle(0).info.data_type, self.data.outputs[0].info.data_type)
        yield kernel, [self.output, self.input(0)]
