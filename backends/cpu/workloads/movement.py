"""Layers that move data."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload, type_refusal
from netwright.backends.cpu.kernels.elementwise import Elementwise, dense_strides
from netwright.core import (
    BaseWorkload,
    Layer,
    QueueDescriptorWithParameters,
)


@cpu_workload(L.TransposeDescriptor)
class CpuTransposeWorkload(CpuWorkload[L.TransposeDescriptor]):
    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        strides = dense_strides(input.shape, input.ndim)
        permuted = [strides[axis] for axis in self.parameters.permutation]
        yield Elementwise.of(self.output.shape, [permuted], None), [self.output, input]


@cpu_workload(L.ReshapingDescriptor)
class CpuReshapeWorkload(BaseWorkload[QueueDescriptorWithParameters[L.ReshapingDescriptor]]):
    """A plain copy, which needs no kernel."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([layer.source()])

    def execute(self) -> None:
        source, output = self.data.inputs[0], self.data.outputs[0].map()
        assert source is not None
        output[...] = source.read().reshape(output.shape)
