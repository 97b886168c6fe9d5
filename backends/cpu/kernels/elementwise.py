"""Runs elementwise layers in one loop. No size is part of the code, so it serves every shape that broadcasts alike.

for the outer axes, for band of short rows or strip of a long one:          the tasks
    for row:  two vectors at a time, then one, then a masked tail
"""

import math
from collections.abc import Sequence

import attrs

from netwright.backends.common.formulas import Link, evaluate_chain
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int, Pointer
from netwright.core import Dim, Shape, dims
from netwright.core.runtime.views import broadcast_strides, dense_strides

_TASK_ELEMENTS = 4096


def merged_axes(shape: Shape, inputs: Sequence[Shape]) -> tuple[Shape, tuple[Shape, ...]]:
    """Merge the neighbouring axes that every array walks as one, and drop those of size 1. At least one remains.

    `inputs` has each array's strides. Returns the new sizes, and for each new axis the arrays' strides along it.
    """
    sizes: list[Dim] = []
    strides: list[Shape] = []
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
    steps: tuple[int | None, ...]
    """For each input: 1 if it varies along a row, 0 if it does not, and None if only the run-time sizes tell."""
    shape: Shape = attrs.field(eq=False)
    strides: tuple[Shape, ...] = attrs.field(eq=False)
    """For each axis, the stride of each input."""

    @staticmethod
    def of(links: tuple[Link, ...], shape: Shape, inputs: Sequence[Shape]) -> "Chain":
        """The kernel for an output of `shape`, and inputs of shapes that broadcast to it."""
        sizes, strides = merged_axes(shape, [broadcast_strides(each, dense_strides(each), shape) for each in inputs])
        if len(sizes) == 1:
            sizes, strides = (1, *sizes), ((0,) * len(inputs), *strides)
        steps = tuple(step if isinstance(step, int) else None for step in strides[-1])
        return Chain(links, len(sizes), steps, sizes, strides)

    @property
    def sizes(self) -> Shape:
        return *self.shape, *(stride for axis in self.strides for stride in axis)

    @property
    def cost(self) -> Dim:
        return dims.product(self.shape) * (len(self.steps) + len(self.links)) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        *outer, height, width = map(k.size, range(self.rank))
        strides, count = list(map(k.size, range(self.rank, len(self.sizes)))), len(self.steps)
        band = ceil_divide(k.index(_TASK_ELEMENTS), width)
        bands, strips = ceil_divide(height, band), ceil_divide(width, _TASK_ELEMENTS)
        spares = [k.scratch(2 * k.lanes) if step is None else None for step in self.steps]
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
                inputs = [_row(k, *each) for each in zip(sources, self.steps, strides[-count:], spares, strict=True)]
                # Two vectors go as one. Their instructions then alternate, which hides a long formula's latency.
                for start, stop, lanes in (left, unpaired, 2 * k.lanes), (unpaired, tail, k.lanes):
                    for at in k.range(start, stop, lanes):
                        values = [(each + at * pace).with_lanes(lanes).load(stride=step) for each, pace, step in inputs]
                        (output + at).with_lanes(lanes).store(evaluate_chain(self.links, values))
                with k.when(tail < right):
                    mask = k.leading_lanes(right - tail)
                    values = [
                        (each + tail * pace).load_where(mask) if step else each.load(stride=0)
                        for each, pace, step in inputs
                    ]
                    (output + tail).store_where(evaluate_chain(self.links, values), mask)


def _row(k: Kernel, start: Pointer, step: int | None, stride: Index, spare: Pointer | None) -> tuple[Pointer, Int, int]:
    """How to read a row of an input: its start, how far a column moves that, and the stride between lanes."""
    if spare is None:
        assert step is not None
        return start, step, step
    # If the row turns out to be one element, whole vectors of that are read from the same place again and again.
    spare.with_lanes(2 * k.lanes).store(start.with_lanes(2 * k.lanes).load(stride=0))
    return (stride > 0).select(start, spare), stride, 1
