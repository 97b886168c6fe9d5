"""Copies between strided views, for elements of any size. `copies` picks the kernels for an assignment.

    the innermost axis is contiguous in both views, or repeats one element      Copy, of whole runs
    the target is contiguous along it, and the source along another axis        Transpose, in blocks of registers
    anything else                                                               Copy, an element at a time

Sizes and strides are run-time values, in bytes, so that a few small kernels serve every shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np
from llvmlite import ir

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import BYTE, STREAMING_COST, Call, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int, shuffle, splat, transposed_square
from netwright.backends.cpu.kernels.elementwise import merged_axes
from netwright.core import Array

TASK_BYTES = 8192
_LONGEST_UNROLLED = 128
_MOST_INTERLEAVED = 4  # with more, LLVM's shuffles cost more than a square block's
_LEAST_STRIP = 32  # whole cache lines of the side that is cut, and at least one block


@attrs.frozen
class Run:
    """A stretch of neighbouring bytes of the target. The code depends on its length only if that is short."""

    length: int = attrs.field(eq=lambda length: min(length, _LONGEST_UNROLLED + 1))
    repeated: int = 0
    """The size of the one element that fills them; 0 if they are neighbours in the source too."""

    def copy(self, k: Kernel, target: Bytes, source: Bytes, length: Index) -> None:
        """Emit the copy, in pieces of up to a vector. The last overlaps the one before it, so there is no remainder."""
        width = min(4 * k.lanes, 1 << self.length.bit_length() - 1)
        kind = ir.VectorType(BYTE, width)
        element = self.repeated and source.load(ir.IntType(8 * self.repeated))
        filler = element and splat(source.builder, element, width // self.repeated)

        def piece(at: Int) -> None:
            (target + at).store(filler or (source + at).load(kind))

        if self.length <= _LONGEST_UNROLLED:
            for start in range(0, self.length, width):
                piece(min(start, self.length - width))
            return
        for at in k.range(0, length - 2 * width, 2 * width):
            piece(at)
            piece(at + width)
        piece(length - 2 * width)
        piece(length - width)


class Axis(NamedTuple):
    """An axis of a copy: its size, and its strides in the target and the source, in bytes."""

    size: int
    target: int
    source: int


_ONCE = Axis(1, 0, 0)


@attrs.frozen
class _StridedKernel(KernelSpec):
    """Visits each position of `axes`. A task is a stretch of the last of them.

    Buffers: the first elements of the target and the source.
    """

    axes: tuple[Axis, ...] = attrs.field(eq=len)

    @property
    def item_bytes(self) -> int:
        """How many bytes are moved at each position of `axes`."""
        raise NotImplementedError

    @property
    def cost(self) -> int:
        return math.prod(axis.size for axis in self.axes) * max(self.item_bytes // 2, 4) * STREAMING_COST

    def _walk_sizes(self) -> tuple[int, ...]:
        stretch = ceil_divide(TASK_BYTES, self.item_bytes)
        counts = [*(axis.size for axis in self.axes[:-1]), ceil_divide(self.axes[-1].size, stretch)]
        return math.prod(counts), stretch, counts[-1], *(number for axis in self.axes for number in axis)

    def _walk(self, k: Kernel, first: int) -> Iterator[tuple[Bytes, Bytes]]:
        """Loop over the positions, as two addresses. It reads `_walk_sizes` from the spec's size number `first` on."""
        tasks, stretch, stretches, *numbers = (k.size(first + n) for n in range(3 + 3 * len(self.axes)))
        *outer, (size, target_step, source_step) = (numbers[n : n + 3] for n in range(0, len(numbers), 3))
        for task in k.tasks(tasks):
            target, source = Bytes.of(k, 0), Bytes.of(k, 1)
            start, rest = task % stretches * stretch, task // stretches
            for count, target_stride, source_stride in reversed(outer):
                target, source = target + rest % count * target_stride, source + rest % count * source_stride
                rest //= count
            for at in k.range(start, size.minimum(start + stretch)):
                yield target + at * target_step, source + at * source_step


@attrs.frozen
class Copy(_StridedKernel):
    """Copies one run at each position."""

    run: Run

    @property
    def item_bytes(self) -> int:
        return self.run.length

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.run.length, *self._walk_sizes()

    def emit(self, k: Kernel) -> None:
        for target, source in self._walk(k, 1):
            self.run.copy(k, target, source, k.size(0))


@attrs.frozen
class Block:
    """A part of the source, `rows` by `columns`, that is transposed in registers. A dense side moves as one vector."""

    element: int
    rows: int
    columns: int
    dense_target: bool
    dense_source: bool

    @staticmethod
    def of(element: int, rows: Axis, columns: Axis, lanes: int) -> Block:
        """The largest block of elements of `element` bytes that fits both these axes and a vector."""
        side = lanes * 4 // max(element, 4)
        height, width = min(rows.size, side), min(columns.size, side)
        dense_target = height <= _MOST_INTERLEAVED and columns.target == height * element
        dense_source = width <= _MOST_INTERLEAVED and rows.source == width * element
        return Block(element, height, width, dense_target, dense_source)

    def move(self, target: Bytes, source: Bytes, target_stride: Index, source_stride: Index) -> None:
        """Emit the transpose of one block. The strides lead to the target's next column and the source's next row."""
        builder, rows, columns = target.builder, self.rows, self.columns
        kind = ir.IntType(8 * self.element)
        shuffled = functools.partial(shuffle, builder)

        if self.dense_source:
            whole = source.load(ir.VectorType(kind, rows * columns))
            for column in range(columns):
                (target + target_stride * column).store(shuffled(whole, whole, range(column, rows * columns, columns)))
            return
        lines = [(source + source_stride * row).load(ir.VectorType(kind, columns)) for row in range(rows)]
        if self.dense_target:
            lines += lines[-1:] * (_MOST_INTERLEAVED - rows)
            halves = [shuffled(lines[n], lines[n + 1], range(2 * columns)) for n in (0, 2)]
            order = [row * columns + column for column in range(columns) for row in range(rows)]
            target.store(shuffled(halves[0], halves[1], order))
            return
        side = 1 << (max(rows, columns) - 1).bit_length()
        lines = [shuffled(line, line, [min(lane, columns - 1) for lane in range(side)]) for line in lines]
        lines += lines[-1:] * (side - rows)
        for column, line in enumerate(transposed_square(builder, lines)[:columns]):
            (target + target_stride * column).store(shuffled(line, line, range(rows)))


@attrs.frozen
class Transpose(_StridedKernel):
    """Transposes one matrix at each position. `rows` are neighbours in the target, and `columns` in the source."""

    rows: Axis = attrs.field(eq=False)
    columns: Axis = attrs.field(eq=False)
    block: Block
    rows_first: bool

    @property
    def item_bytes(self) -> int:
        return self.rows.size * self.columns.size * self.block.element

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.rows.size, self.columns.size, self.columns.target, self.rows.source, *self._walk_sizes()

    def emit(self, k: Kernel) -> None:
        rows, columns, target_stride, source_stride = map(k.size, range(4))
        block = self.block
        loops = [(rows, block.rows), (columns, block.columns)][:: 1 if self.rows_first else -1]

        def starts(size: Index, step: int) -> Iterator[Index]:
            return (start.minimum(size - step) for start in k.range(0, size, step))  # the last overlaps

        for target, source in self._walk(k, 4):
            for outer in starts(*loops[0]):
                for inner in starts(*loops[1]):
                    row, column = (outer, inner) if self.rows_first else (inner, outer)
                    block.move(
                        target + (column * target_stride + row * block.element),
                        source + (row * source_stride + column * block.element),
                        target_stride,
                        source_stride,
                    )


def copies(target: Array, source: Array, lanes: int) -> Iterator[Call]:
    """Yield the kernels that do `target[...] = source`: none, if the memory planner has made them the same bytes."""
    if not target.size:
        return
    sizes, strides = merged_axes(target.shape, [target.strides, np.broadcast_to(source, target.shape).strides])
    axes, element = [Axis(size, *steps) for size, steps in zip(sizes, strides, strict=True)], target.itemsize
    if target.ctypes.data == source.ctypes.data and all(axis.target == axis.source for axis in axes):
        return
    *outer, inner = axes

    def buffers(axis: Axis, start: int) -> list[Array]:
        return [element_at(target, start * axis.target), element_at(source, start * axis.source)]

    columns = next((axis for axis in outer if axis.source == element), None)
    if inner.target == element and inner.source in (0, element):
        for start, strips, part in _strips(inner, TASK_BYTES // element):
            run = Run(part.size * element, 0 if inner.source else element)
            yield Copy(_walked([*outer, strips]), run), buffers(inner, start)
    elif inner.target == element and columns:
        outer.remove(columns)
        block, rows_first = Block.of(element, inner, columns, lanes), inner.size > columns.size
        long, short = (inner, columns) if rows_first else (columns, inner)
        length = max(TASK_BYTES // element // short.size // _LEAST_STRIP, 1) * _LEAST_STRIP
        for start, strips, part in _strips(long, length):
            sides = (part, short) if rows_first else (short, part)
            yield Transpose(_walked([*outer, strips]), *sides, block, rows_first), buffers(long, start)
    else:
        yield Copy(_walked(axes), Run(element)), buffers(inner, 0)


def _strips(axis: Axis, length: int) -> Iterator[tuple[int, Axis, Axis]]:
    """Cut a long axis into equal strips and a longer last one.

    For each of those two kinds it yields the start, the axis across the strips, and the axis along one.
    """
    count = axis.size // length - bool(axis.size % length)
    if count > 0:
        yield 0, Axis(count, axis.target * length, axis.source * length), axis._replace(size=length)
    if (done := max(count, 0) * length) < axis.size:
        yield done, _ONCE, axis._replace(size=axis.size - done)


def _walked(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis.size > 1) or (_ONCE,)


def element_at(view: Array, offset: int = 0) -> Array:
    """The byte at `offset` from the view's first element, as a buffer that keeps the memory alive."""
    first = view[(0,) * view.ndim + (None,)].view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (2,), (offset,))[1:]
