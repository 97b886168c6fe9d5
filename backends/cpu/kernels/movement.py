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
from llvmlite import ir

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import BYTE, STREAMING_COST, Call, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int, shuffle, splat, transposed_square
from netwright.backends.cpu.kernels.elementwise import merged_axes
from netwright.core import Dim, Shape, dims
from netwright.core.runtime.views import Buffer, View

TASK_BYTES = 8192
_LONGEST_UNROLLED = 128
_MOST_INTERLEAVED = 4  # with more, LLVM's shuffles cost more than a square block's
_LEAST_STRIP = 32  # whole cache lines of the side that is cut, and at least one block


@attrs.frozen
class Run:
    """A stretch of neighbouring bytes of the target. The code depends on its length only if that is short."""

    length: Dim = attrs.field(eq=lambda length: min(length, _LONGEST_UNROLLED + 1) if isinstance(length, int) else None)
    repeated: int = 0
    """The size of the one element that fills them; 0 if they are neighbours in the source too."""

    def copy(self, k: Kernel, target: Bytes, source: Bytes, length: Index) -> None:
        """Emit the copy, in pieces of up to a vector. The last overlaps the one before it, so there is no remainder."""
        element = self.repeated and source.load(ir.IntType(8 * self.repeated))

        def pieces(width: int, *starts: Int) -> None:
            filler = element and splat(source.builder, element, width // self.repeated)
            for at in starts:
                (target + at).store(filler or (source + at).load(ir.VectorType(BYTE, width)))

        def long_run(width: int) -> None:
            for at in k.range(0, length - 2 * width, 2 * width):
                pieces(width, at, at + width)
            pieces(width, length - 2 * width, length - width)

        if not isinstance(self.length, int):
            with k.when(length > (width := 4 * k.lanes) * 2 - 1):
                long_run(width)
            while width >= max(self.repeated, 1):
                with k.when((length - width).within(width)):
                    pieces(width, 0, length - width)
                width //= 2
        elif self.length > _LONGEST_UNROLLED:
            long_run(min(4 * k.lanes, _LONGEST_UNROLLED // 2))
        elif self.length:
            width = min(4 * k.lanes, 1 << self.length.bit_length() - 1)
            pieces(width, *(min(start, self.length - width) for start in range(0, self.length, width)))


class Axis(NamedTuple):
    """An axis of a copy: its size, and its strides in the target and the source, in bytes."""

    size: Dim
    target: Dim
    source: Dim


_ONCE = Axis(1, 0, 0)


@attrs.frozen
class _StridedKernel(KernelSpec):
    """Visits each position of `axes`. A task is a stretch of the last of them.

    Buffers: the first elements of the target and the source.
    """

    axes: tuple[Axis, ...] = attrs.field(eq=len)

    @property
    def item_bytes(self) -> Dim:
        """How many bytes are moved at each position of `axes`."""
        raise NotImplementedError

    @property
    def cost(self) -> Dim:
        return dims.product(axis.size for axis in self.axes) * dims.maximum(self.item_bytes // 2, 4) * STREAMING_COST

    def _walk_sizes(self) -> Shape:
        return tuple(number for axis in self.axes for number in axis)

    def _walk(self, k: Kernel, first: int, item_bytes: Index) -> Iterator[tuple[Bytes, Bytes]]:
        """Loop over the positions, as two addresses. It reads `_walk_sizes` from the spec's size number `first` on."""
        numbers = [k.size(first + n) for n in range(3 * len(self.axes))]
        *outer, (size, target_step, source_step) = (numbers[n : n + 3] for n in range(0, len(numbers), 3))
        stretch = ceil_divide(k.index(TASK_BYTES), item_bytes.maximum(1))
        stretches, target, source = ceil_divide(size, stretch), Bytes.of(k, 0), Bytes.of(k, 1)
        tasks = math.prod((count for count, _, _ in outer), start=stretches)
        # Views that start together are one and the same, which their symbolic offsets need not show.
        for task in k.tasks(((item_bytes > 0) & target.differs_from(source)).select(tasks, 0)):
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
    def item_bytes(self) -> Dim:
        return self.run.length

    @property
    def sizes(self) -> Shape:
        return self.run.length, *self._walk_sizes()

    def emit(self, k: Kernel) -> None:
        for target, source in self._walk(k, 1, k.size(0)):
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
        height, width = (min(size, side) if isinstance(size, int) else side for size in (rows.size, columns.size))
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
    may_be_short: bool
    """Whether a side may turn out shorter than the block's."""

    @property
    def item_bytes(self) -> Dim:
        return self.rows.size * self.columns.size * self.block.element

    @property
    def sizes(self) -> Shape:
        return self.rows.size, self.columns.size, self.columns.target, self.rows.source, *self._walk_sizes()

    def emit(self, k: Kernel) -> None:
        rows, columns, block = k.size(0), k.size(1), self.block
        for target, source in self._walk(k, 4, rows * columns * block.element):
            if not self.may_be_short:
                self._move(k, target, source, block)
                continue
            is_short = (rows < block.rows) | (columns < block.columns)
            with k.when(~is_short):
                self._move(k, target, source, block)
            with k.when(is_short):
                self._move(k, target, source, Block(block.element, 1, 1, False, False))

    def _move(self, k: Kernel, target: Bytes, source: Bytes, block: Block) -> None:
        rows, columns, target_stride, source_stride = map(k.size, range(4))
        loops = [(rows, block.rows), (columns, block.columns)][:: 1 if self.rows_first else -1]

        def starts(size: Index, step: int) -> Iterator[Index]:
            return (start.minimum(size - step) for start in k.range(0, size, step))  # the last overlaps

        for outer in starts(*loops[0]):
            for inner in starts(*loops[1]):
                row, column = (outer, inner) if self.rows_first else (inner, outer)
                block.move(
                    target + (column * target_stride + row * block.element),
                    source + (row * source_stride + column * block.element),
                    target_stride,
                    source_stride,
                )


def copies(target: View, source: View, lanes: int) -> Iterator[Call]:
    """Yield the kernels that copy between views of one shape: none, if the planner has made them the same bytes."""
    if target.size == 0:
        return
    sizes, strides = merged_axes(target.shape, [target.strides, source.strides])
    axes, element = [Axis(size, *steps) for size, steps in zip(sizes, strides, strict=True)], target.itemsize
    shares_base = target.base is source.base or not any(isinstance(each.base, Buffer) for each in (target, source))
    if shares_base and target.address == source.address:
        return
    *outer, inner = axes

    def buffers(axis: Axis, start: Dim) -> list[View]:
        steps = (target, axis.target), (source, axis.source)
        return [attrs.evolve(view, offset=view.offset + start * step) for view, step in steps]

    columns = next((axis for axis in outer if axis.source == element), None)
    if inner.target == element and inner.source in (0, element):
        for start, strips, part in _strips(inner, TASK_BYTES // element):
            run = Run(part.size * element, 0 if inner.source else element)
            yield Copy(_walked([*outer, strips]), run), buffers(inner, start)
    elif inner.target == element and columns:
        outer.remove(columns)
        # A size with a name counts as the longer one.
        height, width = (size if isinstance(size, int) else TASK_BYTES for size in (inner.size, columns.size))
        block, rows_first = Block.of(element, inner, columns, lanes), height > width
        long, short = (inner, columns) if rows_first else (columns, inner)
        length = max(TASK_BYTES // element // min(height, width) // _LEAST_STRIP, 1) * _LEAST_STRIP
        for start, strips, part in _strips(long, length):
            sides = (part, short) if rows_first else (short, part)
            may_be_short = not all(isinstance(side.size, int) for side in sides)
            yield Transpose(_walked([*outer, strips]), *sides, block, rows_first, may_be_short), buffers(long, start)
    else:
        yield Copy(_walked(axes), Run(element)), buffers(inner, 0)


def _strips(axis: Axis, length: int) -> Iterator[tuple[Dim, Axis, Axis]]:
    """Cut a long axis into equal strips and a longer last one.

    For each of those two kinds it yields the start, the axis across the strips, and the axis along one.
    """
    is_even = isinstance(axis.size, int) and not axis.size % length
    count = dims.maximum(axis.size // length - (not is_even), 0)
    if count != 0:
        yield 0, Axis(count, axis.target * length, axis.source * length), axis._replace(size=length)
    if not is_even:
        yield count * length, _ONCE, axis._replace(size=axis.size - count * length)


def _walked(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis.size != 1) or (_ONCE,)
