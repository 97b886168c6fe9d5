"""Runs elementwise layers: on floats alone or as a fused chain, and otherwise with a typed kernel."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.common.elementwise_fusion import ChainDescriptor, chain_of, links_of
from netwright.backends.common.formulas import ELEMENTWISE, MOST_WHOLE_EXPONENT, is_power
from netwright.backends.common.parameters import constant_value, type_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import Chain
from netwright.backends.cpu.workloads.typed import CpuTypedWorkload
from netwright.core import BaseDescriptor, DataType, Layer, require


def _missing(descriptor: BaseDescriptor) -> str:
    limit = f", unless the exponent is one constant: a fraction, or a whole number within ±{MOST_WHOLE_EXPONENT}"
    return f"no formula for {descriptor.default_name()}{limit if is_power(descriptor) else ''}"


@cpu_workload(*ELEMENTWISE, ChainDescriptor)
class CpuElementwiseWorkload(CpuTypedWorkload):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        if not layer.output.info.data_type.is_float and not isinstance(layer.descriptor, L.PreluDescriptor):
            return super().refusal(layer)
        reason = type_refusal([*layer.sources, layer.output])
        return reason or (None if links_of(layer) else f"it has {_missing(layer.descriptor)}")

    def calls(self) -> Iterable[Call]:
        if not self.data.outputs[0].info.data_type.is_float:
            yield from super().calls()
            return
        require(self.output.dtype == DataType.FLOAT32.numpy, "CpuAcc computes only in float32; use CpuRef's workload")
        inputs, links = self.inputs_from(0), chain_of(self.parameters, list(map(constant_value, self.data.inputs)))
        require(links, f"CpuAcc has {_missing(self.parameters)}")
        yield Chain.of(links, self.output.shape, [each.shape for each in inputs]), [self.output, *inputs]
