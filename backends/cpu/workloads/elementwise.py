"""Runs elementwise layers: on floats alone or as a fused chain, and otherwise with a typed kernel."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.backends.common.elementwise_fusion import ChainDescriptor, chain_of, links_of
from netwright.backends.common.formulas import ELEMENTWISE, MOST_WHOLE_EXPONENT, is_power
from netwright.backends.common.parameters import constant_value, type_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import Chain
from netwright.backends.cpu.workloads.typed import CpuTypedElementwiseWorkload
from netwright.core import BaseDescriptor, DataType, Layer, TensorInfo, require

_TESTS = L.UnaryOperation.IS_NAN, L.UnaryOperation.IS_INF


def _missing(descriptor: BaseDescriptor) -> str:
    limit = f", unless the exponent is one constant: a fraction, or a whole number within ±{MOST_WHOLE_EXPONENT}"
    return f"no formula for {descriptor.default_name()}{limit if is_power(descriptor) else ''}"


def _is_real(layer: BaseDescriptor, input: TensorInfo) -> bool:
    """Whether a layer is one for a chain of float formulas."""
    is_test = isinstance(layer, L.ElementwiseUnaryDescriptor) and layer.operation in _TESTS
    return isinstance(layer, L.PreluDescriptor) or (input.data_type.is_float and not is_test)


@cpu_workload(*ELEMENTWISE, ChainDescriptor)
class CpuElementwiseWorkload(CpuTypedElementwiseWorkload):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        if not _is_real(layer.descriptor, layer.source().info):
            return super().refusal(layer)
        return type_refusal(layer.sources) or (None if links_of(layer) else f"it has {_missing(layer.descriptor)}")

    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        if not _is_real(layer, inputs[0]):
            return super().unsupported(layer, inputs)
        return None if inputs[0].data_type is DataType.FLOAT32 else "it computes only in float32"

    def calls(self) -> Iterable[Call]:
        if not _is_real(self.parameters, self.handle(0).info):
            yield from super().calls()
            return
        inputs, links = self.inputs_from(0), chain_of(self.parameters, list(map(constant_value, self.data.inputs)))
        require(links, f"CpuAcc has {_missing(self.parameters)}")
        yield Chain.of(links, self.output.shape, [each.shape for each in inputs]), [self.output, *inputs]
