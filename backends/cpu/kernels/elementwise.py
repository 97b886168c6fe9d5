"""Runs elementwise layers in one loop. No size is part of the code, so it serves every shape that broadcasts alike.

for the outer axes, for band of short rows or strip of a long one:          the tasks
    for row:  two vectors at a time, then one, then the tail
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from netwright.backends.common.formulas import Link, evaluate_chain
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer
from netwright.backends.cpu.codegen.values import Index, Int, Vector
from netwright.core import DataType, Dim, Shape, dims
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


def vectors(k: Kernel, start: Index, end: Index, *widths: int) -> Iterator[tuple[Index, int]]:
    """Loop over the whole vectors of each width in turn, giving their starts and lanes. All widths divide `start`."""
    for lanes in widths:
        stop = end - end % lanes
        for at in k.range(start, stop, lanes):
            yield at, lanes
        start = stop


class Source(NamedTuple):
    """A row of an input: its start, how far a column moves that, and whether one element fills each vector."""

    start: TypedPointer
    pace: Int
    repeats: bool

    def load(self, column: Index, lanes: int) -> Typed:
        """Read the vector for the output's columns from `column` on."""
        return (self.start + column * self.pace).load(lanes, self.repeats)


class Strip(NamedTuple):
    """The columns from `left` up to `right` of one row."""

    row: Index
    """Its coordinate on the last axis but one."""
    left: Index
    right: Index
    start: Index
    """Where the row starts in the output."""
    offsets: list[Index]
    """Where it starts in each input."""
    strides: list[Index]
    """Each input's stride along it."""


@attrs.frozen
class Walk:
    """The loop nest over a dense output and the inputs that go with it. Its `sizes` come first among its kernel's."""

    steps: tuple[int | None, ...]
    """For each input, its stride along a row, or None if only the run-time sizes tell."""
    shape: Shape = attrs.field(eq=len)
    strides: tuple[Shape, ...] = attrs.field(eq=False)
    """For each axis, the stride of each input."""

    @staticmethod
    def of(shape: Shape, inputs: Sequence[Shape], merges: bool = True) -> "Walk":
        """The walk for an output of `shape`, and dense inputs of shapes that broadcast to it."""
        return Walk.strided(shape, [broadcast_strides(each, dense_strides(each), shape) for each in inputs], merges)

    @staticmethod
    def strided(shape: Shape, inputs: Sequence[Shape], merges: bool = True) -> "Walk":
        """The walk for inputs with these strides. Without `merges`, rows and columns are those of `shape`."""
        sizes, strides = merged_axes(shape, inputs) if merges else (shape, tuple(zip(*inputs, strict=True)))
        if len(sizes) == 1:
            sizes, strides = (1, *sizes), ((0,) * len(inputs), *strides)
        return Walk(tuple(step if isinstance(step, int) else None for step in strides[-1]), sizes, strides)

    @property
    def size(self) -> Dim:
        """The number of the output's elements."""
        return dims.product(self.shape)

    @property
    def sizes(self) -> Shape:
        """What it reads at run time."""
        return *self.shape, *(stride for axis in self.strides for stride in axis)

    def strips(self, k: Kernel) -> Iterator[Strip]:
        """Loop over the tasks, and over the strips of each."""
        rank, count = len(self.shape), len(self.steps)
        *outer, height, width = map(k.size, range(rank))
        strides = list(map(k.size, range(rank, len(self.sizes))))
        band = ceil_divide(k.index(_TASK_ELEMENTS), width.maximum(1))
        bands, strips = ceil_divide(height, band), ceil_divide(width, _TASK_ELEMENTS)
        for task in k.tasks(math.prod(outer, start=bands * strips)):
            *coordinates, top, left = task.unravel([*outer, bands, strips])
            top, left = top * band, left * _TASK_ELEMENTS
            right = (left + _TASK_ELEMENTS).minimum(width)
            first_row = task // (bands * strips) * height
            for row in k.range(top, (top + band).minimum(height)):
                offsets = [row * stride for stride in strides[-2 * count : -count]]
                for axis, coordinate in enumerate(coordinates):
                    offsets = [each + coordinate * strides[axis * count + n] for n, each in enumerate(offsets)]
                yield Strip(row, left, right, (first_row + row) * width, offsets, strides[-count:])

    def sources(self, k: Kernel, types: Sequence[DataType]) -> Iterator[tuple[Strip, list[Source]]]:
        """Loop over the strips, with the rows of the inputs. Those broadcast, and are the buffers from 1 on."""
        lanes = 2 * k.lanes
        spares = {n: k.scratch(2 * lanes) for n, step in enumerate(self.steps) if step is None}

        def source(n: int, offset: Index, stride: Index) -> Source:
            start = TypedPointer(k.buffer(1 + n), types[n]) + offset
            if (step := self.steps[n]) is not None:
                return Source(start, step, step == 0)
            # If the row turns out to be one element, whole vectors of that are read from one place again and again.
            TypedPointer(spares[n], types[n]).store(start.load(lanes, repeats=True))
            return Source(TypedPointer((stride > 0).select(start.pointer, spares[n]), types[n]), stride, False)

        for strip in self.strips(k):
            yield strip, list(map(source, range(len(types)), strip.offsets, strip.strides))


@attrs.frozen
class Chain(KernelSpec):
    """Evaluates a chain of elementwise layers. Buffers: the output, the inputs; all are dense."""

    links: tuple[Link, ...]
    walk: Walk

    @staticmethod
    def of(links: tuple[Link, ...], shape: Shape, inputs: Sequence[Shape]) -> "Chain":
        """The kernel for an output of `shape`, and inputs of shapes that broadcast to it."""
        return Chain(links, Walk.of(shape, inputs))

    @property
    def sizes(self) -> Shape:
        return self.walk.sizes

    @property
    def cost(self) -> Dim:
        return self.walk.size * (len(self.walk.steps) + len(self.links)) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        for strip, inputs in self.walk.sources(k, [DataType.FLOAT32] * len(self.walk.steps)):
            output = k.buffer(0) + strip.start
            # Two vectors go as one. Their instructions then alternate, which hides a long formula's latency.
            for at, lanes in vectors(k, strip.left, strip.right, 2 * k.lanes, k.lanes):
                values = [Vector(at.builder, each.load(at, lanes).value) for each in inputs]
                (output + at).with_lanes(lanes).store(evaluate_chain(self.links, values))
            tail = strip.right - strip.right % k.lanes
            with k.when(tail < strip.right):
                mask = k.leading_lanes(strip.right - tail)
                values = [
                    start.pointer.load(stride=0) if repeats else (start.pointer + tail * pace).load_where(mask)
                    for start, pace, repeats in inputs
                ]
                (output + tail).store_where(evaluate_chain(self.links, values), mask)
