"""Runs the gathers and the scatters, and reports an index that is out of range."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import Walk
from netwright.backends.cpu.kernels.gather import Gather, Locate, Scatter
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.runtime.program import ErrorCheck
from netwright.backends.cpu.workloads.base import D
from netwright.backends.cpu.workloads.typed import TypedWorkload, cleared, plain_refusal
from netwright.backends.reference.tensor.gather import checked_indices
from netwright.core import Array, DataType, Dim, QueueDescriptorWithParameters, Shape, TensorInfo, dims
from netwright.core.runtime.binding import Binding
from netwright.core.runtime.views import View, dense_strides
from netwright.layers.tensor.scatter import ScatteringDescriptor


class IndexCheck(ErrorCheck):
    """Raises the error for an index that a kernel skipped, if there is one. `notes` has a row for each axis."""

    def __init__(
        self, data: QueueDescriptorWithParameters[Any], shape: Shape, axes: Sequence[int], notes: Array
    ) -> None:
        super().__init__(data, notes)
        self.shape, self.axes = shape, axes
        self.takes_any_size = not all(isinstance(size, int) for size in shape)

    def bind(self, binding: Binding) -> "IndexCheck":
        return IndexCheck(self.data, binding.evaluate(self.shape), self.axes, self.notes)

    def execute(self) -> None:
        for row, axis in enumerate(self.axes):
            if self.notes[row, 0]:
                checked_indices(self.notes[row, 1:], tuple(map(fixed, self.shape)), axis)


class IndexingWorkload(TypedWorkload[D]):
    """The base of the workloads whose second input holds indices into the first."""

    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        kind = inputs[1].data_type
        return None if kind in (DataType.INT32, DataType.INT64) else f"its indices are {kind}, not int32 or int64"

    @property
    def condition(self) -> Dim:
        return 1  # indices are checked even if they pick nothing, and the last run's error is cleared

    def checking(self, shape: Shape, axes: Sequence[int]) -> Generator[Call, None, Array]:
        """Set up the check of indices on these axes, and return where a kernel notes a bad one."""
        bad_indices = np.zeros((len(axes), 2), np.int64)
        self.check = IndexCheck(self.data, shape, axes, bad_indices)
        yield from cleared(bad_indices, self.target.lanes)
        return bad_indices

    def located(self, shape: Shape) -> Generator[Call, None, tuple[View, int]]:
        """Turn the coordinates into indices along the first axes of `shape` as one. Return them, and how many axes."""
        layer, coordinates = self.parameters, self.input(1)
        if isinstance(layer, L.GatherElementsDescriptor | L.ScatterElementsDescriptor):
            positions, rank, first, depth = coordinates.shape, len(shape), layer.axis % len(shape), 1
        else:
            positions, depth = coordinates.shape[:-1], fixed(coordinates.shape[-1])
            first = layer.batch_dims if isinstance(layer, L.GatherNdDescriptor) else 0
            rank = first + depth
        axes, strides = range(first, first + depth), dense_strides(shape[:rank])
        own = [strides[axis] if axis < rank and axis not in axes else 0 for axis in range(len(positions))]
        indices, bad_indices = self.temporary(positions, np.int64), (yield from self.checking(shape, axes))
        limits = tuple((shape[axis], strides[axis]) for axis in axes)
        yield (
            Locate(Walk.strided(positions, [tuple(own)]), limits, coordinates.itemsize),
            [indices, coordinates, bad_indices],
        )
        return indices, rank


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(IndexingWorkload[L.GatherDescriptor]):
    def calls(self) -> Iterable[Call]:
        input, indices = self.input(0), self.input(1)
        axis = self.parameters.axis % input.ndim
        bad_index = yield from self.checking(input.shape, [axis])
        kernel = Gather.of(input, range(axis, axis + 1), indices.shape, indices.itemsize, self.parameters.batch_dims)
        yield kernel, [self.output, input, indices, bad_index]


@cpu_workload(L.GatherNdDescriptor, L.GatherElementsDescriptor)
class CpuGatherNdWorkload(IndexingWorkload[L.GatherNdDescriptor | L.GatherElementsDescriptor]):
    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        indices, rank = yield from self.located(input.shape)
        kernel = Gather.of(input, range(rank), indices.shape, indices.itemsize)
        yield kernel, [self.output, input, indices, np.zeros(2, np.int64)]


@cpu_workload(L.ScatterNdDescriptor, L.ScatterElementsDescriptor)
class CpuScatterWorkload(IndexingWorkload[ScatteringDescriptor]):
    @classmethod
    def unsupported(cls, layer: Any, inputs: Sequence[TensorInfo]) -> str | None:
        function, data_type = layer.function, inputs[0].data_type
        combines_booleans = data_type is DataType.BOOL and function is not L.ScatterFunction.UPDATE
        if function is L.ScatterFunction.MEAN or combines_booleans:
            return f"it has no kernel that scatters {data_type} with the function {function}"
        return super().unsupported(layer, inputs) or plain_refusal(inputs[0])

    def calls(self) -> Iterable[Call]:
        output, function = self.output, self.parameters.function
        indices, rank = yield from self.located(output.shape)
        yield from copies(output, self.view(self.handle(0)), self.target.lanes)
        operation = None if function is L.ScatterFunction.UPDATE else L.BinaryOperation(function.value)
        kernel = Scatter(indices.size, dims.product(output.shape[rank:]), DataType.of(output.dtype), operation)
        yield kernel, [output, indices, self.input(2)]
