"""Reads or updates the slices that a list of indices picks, for the gathers, the scatters and nearest Resize.

Coordinates on several axes first become one index each, through `Locate`.
"""

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.typed import TypedPointer
from netwright.backends.cpu.codegen.values import Index, Mask
from netwright.backends.cpu.kernels.elementwise import Walk, vectors
from netwright.backends.cpu.kernels.movement import TASK_BYTES, Run
from netwright.backends.cpu.kernels.typed import BINARY
from netwright.core import DataType, Dim, Shape, dims
from netwright.core.runtime.views import View

_NOWHERE = 2**63 - 1


def checked_index(k: Kernel, given: Index, limit: Index, bad_index: Bytes) -> tuple[Index, Mask]:
    """Count an index from the front, and tell whether it is in range. If not, two int64 become 1 and the index."""
    index = (given < 0).select(given + limit, given)
    with k.when(~(is_inside := index.within(limit))):
        bad_index.store(k.index(1).value)
        (bad_index + 8).store(given.value)
    return index, is_inside


@attrs.frozen
class Gather(KernelSpec):
    """Does `output[batch, item, n] = input[batch, item, indices[batch, n]]`, where each is one `run` of bytes.

    Buffers: the output, the input, the indices, and two int64 that become 1 and the index if one is out of range.
    """

    batches: Dim = attrs.field(eq=False)
    items: Dim = attrs.field(eq=False)
    count: Dim = attrs.field(eq=False)
    limit: Dim = attrs.field(eq=False)
    pitch: Dim = attrs.field(eq=False)
    """The bytes from one run of the output to the next."""
    run: Run
    index_bytes: int

    @staticmethod
    def of(input: View, axes: range, indices: Shape, index_bytes: int, batch_dims: int = 0) -> "Gather":
        """The kernel for a dense output, and indices of this shape that count along the neighbouring `axes` as one."""
        cuts = 0, batch_dims, axes.start, axes.stop, input.ndim
        batches, items, limit, length = (dims.product(input.shape[cuts[n] : cuts[n + 1]]) for n in range(4))
        length *= input.itemsize
        return Gather(batches, items, dims.product(indices[batch_dims:]), limit, length, Run(length), index_bytes)

    @property
    def cost(self) -> Dim:
        return self.batches * self.items * self.count * dims.maximum(self.run.length // 2, 4) * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return self.batches, self.items, self.count, self.limit, self.pitch, self.run.length

    def emit(self, k: Kernel) -> None:
        batches, given_items, count, limit, pitch, length = map(k.size, range(6))
        output, input, indices, bad_index = (Bytes.of(k, n) for n in range(4))
        items, stretch = given_items.maximum(1), ceil_divide(k.index(TASK_BYTES), length.maximum(1))
        stretches = ceil_divide(count, stretch)
        for task in k.tasks(batches * items * stretches):  # with no item, the indices are checked all the same
            item, start = task // stretches, task % stretches * stretch
            own = indices + item // items * count * self.index_bytes
            for n in k.range(start, count.minimum(start + stretch)):
                given = (own + n * self.index_bytes).integer(self.index_bytes)
                index, is_inside = checked_index(k, given, limit, bad_index)
                with k.when(is_inside & (given_items > 0)):
                    target, source = output + (item * count + n) * pitch, input + (item * limit + index) * length
                    self.run.copy(k, target, source, length)


@attrs.frozen
class Locate(KernelSpec):
    """Turns each tuple of coordinates into one index. If one is out of range, so is that index.

    Buffers: the output, which is int64; the coordinates; and for each axis, two int64 as for `Gather`.
    """

    walk: Walk
    """Over the output. Its one input is the part of the index that follows from the position."""
    axes: tuple[tuple[Dim, Dim], ...] = attrs.field(eq=len)
    """The size and the stride of the axis of each coordinate."""
    index_bytes: int

    @property
    def cost(self) -> Dim:
        return self.walk.size * (1 + len(self.axes)) * 4 * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return *self.walk.sizes, *(number for axis in self.axes for number in axis)

    def emit(self, k: Kernel) -> None:
        numbers, depth = list(map(k.size, range(len(self.walk.sizes), len(self.sizes)))), len(self.axes)
        output, coordinates, bad_indices = (Bytes.of(k, n) for n in range(3))
        for strip in self.walk.strips(k):
            for column in k.range(strip.left, strip.right):
                at, total = strip.start + column, strip.offsets[0] + column * strip.strides[0]
                for n, (limit, stride) in enumerate(zip(numbers[::2], numbers[1::2], strict=True)):
                    given = (coordinates + (at * depth + n) * self.index_bytes).integer(self.index_bytes)
                    index, is_inside = checked_index(k, given, limit, bad_indices + 16 * n)
                    total = (is_inside & (total < _NOWHERE)).select(total + index * stride, _NOWHERE)
                (output + at * 8).store(total.value)


@attrs.frozen
class Scatter(KernelSpec):
    """Applies `updates[n]` to `output[indices[n]]`, in turn. A task is a strip of the slices' `length` elements.

    Buffers: the output, the indices from `Locate`, the updates.
    """

    count: Dim = attrs.field(eq=False)
    length: Dim = attrs.field(eq=False)
    data_type: DataType
    operation: L.BinaryOperation | None
    """How an update meets the element. With None, it replaces it."""

    @property
    def cost(self) -> Dim:
        return self.count * self.length * 3 * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return self.count, self.length

    def emit(self, k: Kernel) -> None:
        count, length, width = k.size(0), k.size(1), TASK_BYTES // self.data_type.numpy.itemsize
        output, updates = (TypedPointer(k.buffer(n), self.data_type) for n in (0, 2))
        for task in k.tasks(ceil_divide(length, width)):
            for n in k.range(0, count):
                index = (Bytes.of(k, 1) + n * 8).integer(8)
                with k.when(index < _NOWHERE):
                    for at, lanes in vectors(k, task * width, length.minimum((task + 1) * width), k.lanes, 1):
                        target, value = output + index * length + at, (updates + n * length + at).load(lanes)
                        target.store(BINARY[self.operation](target.load(lanes), value) if self.operation else value)
