"""Runs elementwise layers in one loop. No size is part of the code, so it serves every shape that broadcasts alike.

for the outer axes, for band of short rows or strip of a long one:          the tasks
    for row:  two vectors at a time, then one, then a masked tail
"""

import math
from collections.abc import Sequence

import attrs

from netwright.backends.common.formulas import Link, evaluate_chain
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide

_TASK_ELEMENTS = 4096


def dense_strides(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """The strides, in elements, of a dense array that is broadcast to `rank` axes."""
    strides = (0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
    return (0,) * (rank - len(shape)) + tuple(strides)


def merged_axes(
    shape: Sequence[int], inputs: Sequence[Sequence[int]]
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
    """Merge the neighbouring axes that every array walks as one, and drop those of size 1. At least one remains.

    `inputs` has each array's strides. Returns the new sizes, and for each new axis the arrays' strides along it.
    """
    sizes: list[int] = []
    strides: list[tuple[int, ...]] = []
    for axis, size in enumerate(shape):
        steps = tuple(each[axis] for each in inputs)
        if size == 1:
            continue
        if strides and strides[-1] == tuple(step * size for step in steps):
            size *= sizes.pop()
            strides.pop()
        sizes.append(size)
        strides.append(steps)
    return tuple(sizes or [1]), tuple(strides or [(0,) * len(inputs)])


@attrs.frozen
class Chain(KernelSpec):
    """Evaluates a chain of elementwise layers. Buffers: the output, the inputs; all are dense."""

    links: tuple[Link, ...]
    rank: int
    steps: tuple[int, ...]
    """For each input: 1 if it varies along a row, and otherwise 0."""
    shape: tuple[int, ...] = attrs.field(eq=False)
    strides: tuple[tuple[int, ...], ...] = attrs.field(eq=False)
    """For each axis but the last, the stride of each input."""

    @staticmethod
    def of(links: tuple[Link, ...], shape: Sequence[int], inputs: Sequence[Sequence[int]]) -> "Chain":
        """The kernel for an output of `shape`, and inputs of shapes that broadcast to it."""
        sizes, strides = merged_axes(shape, [dense_strides(each, len(shape)) for each in inputs])
        if len(sizes) == 1:
            sizes, strides = (1, *sizes), ((0,) * len(inputs), *strides)
        return Chain(links, len(sizes), strides[-1], sizes, strides[:-1])

    @property
    def sizes(self) -> tuple[int, ...]:
        *_, height, width = self.shape
        band = ceil_divide(_TASK_ELEMENTS, width)
        grid = ceil_divide(height, band), ceil_divide(width, _TASK_ELEMENTS)
        return band, *grid, *self.shape, *(stride for axis in self.strides for stride in axis)

    @property
    def cost(self) -> int:
        return math.prod(self.shape) * (len(self.steps) + len(self.links)) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        band, bands, strips, *rest = map(k.size, range(len(self.sizes)))
        (*outer, height, width), strides = rest[: self.rank], rest[self.rank :]
        count = len(self.steps)
        for task in k.tasks(math.prod(outer, start=bands * strips)):
            *coordinates, top, left = task.unravel([*outer, bands, strips])
            top, left = top * band, left * _TASK_ELEMENTS
            right = (left + _TASK_ELEMENTS).minimum(width)
            unpaired, tail = right - right % (2 * k.lanes), right - right % k.lanes
            first_row = task // (bands * strips) * height
            for row in k.range(top, (top + band).minimum(height)):
                output = k.buffer(0) + (first_row + row) * width
                sources = [k.buffer(1 + n) for n in range(count)]
                for axis, coordinate in enumerate([*coordinates, row]):
                    sources = [each + coordinate * strides[axis * count + n] for n, each in enumerate(sources)]
                inputs = list(zip(sources, self.steps, strict=True))
                # Two vectors go as one. Their instructions then alternate, which hides a long formula's latency.
                for start, stop, lanes in (left, unpaired, 2 * k.lanes), (unpaired, tail, k.lanes):
                    for at in k.range(start, stop, lanes):
                        values = [(each + at * step).with_lanes(lanes).load(stride=step) for each, step in inputs]
                        (output + at).with_lanes(lanes).store(evaluate_chain(self.links, values))
                with k.when(tail < right):
                    mask = k.leading_lanes(right - tail)
                    values = [(each + tail).load_where(mask) if step else each.load(stride=0) for each, step in inputs]
                    (output + tail).store_where(evaluate_chain(self.links, values), mask)
