"""Runs running totals, and the reductions of integers and booleans."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.scan import Fold, Scan
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import D
from netwright.backends.cpu.workloads.reduction import neighbours
from netwright.backends.cpu.workloads.typed import TypedWorkload, plain_refusal
from netwright.core import DataType, Layer, Shape, TensorInfo, dims
from netwright.layers.checks import axis_of

_B = L.BinaryOperation
_COMBINATIONS = {"sum": _B.ADD, "product": _B.MULTIPLY, "max": _B.MAXIMUM, "min": _B.MINIMUM}
_WIDE_INTEGERS = [each for each in DataType if each.is_integer and each.numpy.itemsize > 1]


def around(shape: Shape, axes: slice) -> Shape:
    """The number of elements before, along and after these axes."""
    return tuple(map(dims.product, (shape[: axes.start], shape[axes], shape[axes.stop :])))


class TotallingWorkload(TypedWorkload[D]):
    """The base of the workloads whose descriptors have an operation that combines elements."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return super().refusal(layer) or parameter_refusal(layer.sources[1:])

    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        if layer.operation.value not in _COMBINATIONS:
            return f"it has no {inputs[0].data_type} kernel for {layer.default_name()}"
        return plain_refusal(inputs[0])


@cpu_workload(L.CumulativeDescriptor)
class CpuCumulativeWorkload(TotallingWorkload[L.CumulativeDescriptor]):
    def calls(self) -> Iterable[Call]:
        layer, input, given = self.parameters, self.input(0), self.parameter(1)
        axis = axis_of(fixed(given.known_values().item()) if given else layer.axis, input.ndim)
        shape, operation = around(input.shape, slice(axis, axis + 1)), _COMBINATIONS[layer.operation.value]
        yield Scan(shape, DataType.of(input.dtype), operation, layer.exclusive, layer.reverse), [self.output, input]


@cpu_workload(L.ReduceDescriptor, data_types=[*_WIDE_INTEGERS, DataType.BOOL])
class CpuFoldWorkload(TotallingWorkload[L.ReduceDescriptor]):
    def calls(self) -> Iterable[Call]:
        input, operation = self.input(0), _COMBINATIONS[self.parameters.operation.value]
        runs = neighbours(self.parameters.reduced_axes(input.ndim)) or [slice(0, 0)]
        for axes in reversed(runs):
            shape = input.shape[: axes.start] + input.shape[axes.stop :]
            output = self.output if axes is runs[0] else self.temporary(shape, input.dtype)
            yield Fold(around(input.shape, axes), DataType.of(input.dtype), operation), [output, input]
            input = output
