"""From an assignment between NumPy views to the kernels that carry it out."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.backends.cpu.base import Call
from netwright.backends.cpu.kernels.copying import TASK_BYTES, Axis, Block, Copy, Run, Transpose
from netwright.core import Array

_ONCE = Axis(1, 0, 0)
_LEAST_STRIP = 32  # whole cache lines of the side that is cut, and at least one block


def copies(target: Array, source: Array, lanes: int) -> Iterator[Call]:
    """What `target[...] = source` does; nothing, if the memory planner has made them the same bytes."""
    if not target.size:
        return
    axes, element = _merged(target, np.broadcast_to(source, target.shape)), target.itemsize
    if target.ctypes.data == source.ctypes.data and all(axis.target == axis.source for axis in axes):
        return
    *outer, inner = axes or [_ONCE]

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
        for start, strips, part in _strips(
            long, max(TASK_BYTES // element // short.size // _LEAST_STRIP, 1) * _LEAST_STRIP
        ):
            sides = (part, short) if rows_first else (short, part)
            yield Transpose(_walked([*outer, strips]), *sides, block, rows_first), buffers(long, start)
    else:
        yield Copy(_walked(axes), Run(element)), buffers(inner, 0)


def _merged(target: Array, source: Array) -> list[Axis]:
    """Axes that both views walk as one are one."""
    axes: list[Axis] = []
    for size, to, of in zip(target.shape, target.strides, source.strides, strict=True):
        if size > 1:
            joins = axes and axes[-1][1:] == (to * size, of * size)
            axes.append(Axis(size * axes.pop().size if joins else size, to, of))
    return axes


def _strips(axis: Axis, length: int) -> Iterator[tuple[int, Axis, Axis]]:
    """A long axis as equal strips and a longer last one: the start, the axis across strips, and that along one."""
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
