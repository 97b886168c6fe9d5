"""Elementwise layers, alone and in chains."""

from collections.abc import Iterable

from netwright.backends.common.elementwise_fusion import ChainDescriptor, chain_of, links_of
from netwright.backends.common.formulas import ELEMENTWISE, MOST_WHOLE_EXPONENT, is_power
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.elementwise import Chain
from netwright.core import BaseDescriptor, ConstTensorHandle, Layer, require


def _missing(descriptor: BaseDescriptor) -> str:
    limit = f", unless the exponent is one constant: a fraction, or a whole number within ±{MOST_WHOLE_EXPONENT}"
    return f"no formula for {descriptor.default_name()}{limit if is_power(descriptor) else ''}"


@cpu_workload(*ELEMENTWISE, ChainDescriptor)
class CpuElementwiseWorkload(CpuWorkload[BaseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return super().refusal(layer) or (None if links_of(layer) else f"it has {_missing(layer.descriptor)}")

    def calls(self) -> Iterable[Call]:
        inputs = [self.input(index) for index in range(len(self.data.inputs))]
        constants = [each.map() if isinstance(each, ConstTensorHandle) else None for each in self.data.inputs]
        links = chain_of(self.parameters, constants)
        require(links, f"CpuAcc has {_missing(self.parameters)}")
        yield Chain.of(links, self.output.shape, [each.shape for each in inputs]), [self.output, *inputs]
