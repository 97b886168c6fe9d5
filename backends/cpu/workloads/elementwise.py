"""Elementwise layers."""

from collections.abc import Iterable

from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.elementwise import Elementwise, dense_strides
from netwright.backends.formulas import ELEMENTWISE, formula
from netwright.core import (
    BaseDescriptor,
    Layer,
    require,
)


@cpu_workload(*ELEMENTWISE)
class CpuElementwiseWorkload(CpuWorkload[BaseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        missing = None if formula(layer.descriptor) else f"it has no formula for {layer.descriptor.default_name()}"
        return super().refusal(layer) or missing

    def calls(self) -> Iterable[Call]:
        require(formula(self.parameters), f"CpuAcc has no formula for {self.parameters.default_name()}")
        inputs = [self.input(index) for index in range(len(self.data.inputs))]
        strides = [dense_strides(input.shape, self.output.ndim) for input in inputs]
        yield Elementwise.of(self.output.shape, strides, self.parameters), [self.output, *inputs]
