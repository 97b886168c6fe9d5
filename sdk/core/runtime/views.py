"""Describes where a tensor's elements lie, by sizes that may be symbolic and with no address."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import DTypeLike

from netwright.core.types import dims
from netwright.core.types.data_type import Array
from netwright.core.types.dims import Dim, Shape
from netwright.core.types.expressions import Evaluator, evaluator

if TYPE_CHECKING:
    from netwright.core.runtime.binding import Binding


@attrs.frozen(eq=False)
class Buffer:
    """Bytes whose place is known only once sizes are bound: a slot of an arena, or a table that follows from sizes."""

    compute: Callable[[Binding], Array] | None = None
    """Makes the contents of a table."""


class Span(NamedTuple):
    """What a window takes from one axis: `length` elements, `step` apart, from `start` on."""

    start: Dim
    length: Dim
    step: int = 1


def dense_strides(shape: Sequence[Dim], itemsize: int = 1) -> Shape:
    """The strides of a row-major array without gaps."""
    strides: list[Dim] = [itemsize]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides))[: len(shape)]


def broadcast_strides(shape: Sequence[Dim], strides: Sequence[Dim], target: Sequence[Dim]) -> Shape:
    """The strides that read an array as if it had the shape `target`."""

    def stride_of(size: Dim, stride: Dim, full: Dim) -> Dim:
        if size != 1 and (size == full or isinstance(size, int)):
            return stride
        return stride * dims.minimum(size - 1, 1)  # a size of another name may turn out to be 1

    added = len(target) - len(shape)
    return (0,) * added + tuple(map(stride_of, shape, strides, target[added:]))


@attrs.frozen(eq=False, slots=False)
class View:
    """A strided array like NumPy's, whose `offset` from `base`, `shape` and `strides` may hold names.

    The offset and the strides count bytes. An array as the base stands for the address of its first element.
    """

    base: Buffer | Array
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def of(array: Array) -> View:
        """View an array as it is."""
        return View(array, array.dtype, array.shape, array.strides)

    @staticmethod
    def dense(base: Buffer | Array, shape: Iterable[Dim], dtype: DTypeLike, offset: Dim = 0) -> View:
        """View memory as a row-major array without gaps."""
        shape, dtype = tuple(shape), np.dtype(dtype)
        return View(base, dtype, shape, dense_strides(shape, dtype.itemsize), offset)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return dims.product(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements certainly lie in row-major order, without gaps."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape, self.itemsize), strict=True)
        return 0 in self.shape or all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def address(self) -> Dim:
        """Where the first element lies: in memory if the base is an array, and otherwise in its `Buffer`."""
        return self.offset if isinstance(self.base, Buffer) else self.offset + self.base.ctypes.data

    @functools.cached_property
    def evaluate(self) -> Evaluator:
        """The function that gives the offset, the sizes and the strides as numbers."""
        return evaluator((self.offset, *self.shape, *self.strides))

    def window(self, spans: Sequence[Span]) -> View:
        """Take these spans of the first axes."""
        pairs = list(zip(spans, self.strides, strict=False))
        return attrs.evolve(
            self,
            shape=(*(span.length for span in spans), *self.shape[len(spans) :]),
            strides=(*(span.step * stride for span, stride in pairs), *self.strides[len(spans) :]),
            offset=sum((span.start * stride for span, stride in pairs), self.offset),
        )

    def along(self, axis: int, span: Span) -> View:
        """Take this span of one axis."""
        return self.window([*(Span(0, size) for size in self.shape[:axis]), span])

    def reshape(self, shape: Iterable[Dim], dtype: DTypeLike | None = None) -> View:
        """View the same bytes, which must be dense, under another shape, and perhaps as another type."""
        return View.dense(self.base, shape, self.dtype if dtype is None else dtype, self.offset)

    def transpose(self, permutation: Sequence[int]) -> View:
        """Reorder the axes, as NumPy does."""
        shape, strides = (tuple(each[axis] for axis in permutation) for each in (self.shape, self.strides))
        return attrs.evolve(self, shape=shape, strides=strides)

    def broadcast_to(self, shape: Sequence[Dim]) -> View:
        """Repeat the axes of size 1, as NumPy does."""
        return attrs.evolve(self, shape=tuple(shape), strides=broadcast_strides(self.shape, self.strides, shape))
