"""Builds NumPy's functions that give the same elements another shape or order, and has what others need of shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from netwright import layers as L
from netwright.core import UNKNOWN, INetwork, OutputSlot, dims, require
from netwright.layers.arrays.promotion import as_slot, cast, result_type
from netwright.layers.arrays.table import implements
from netwright.layers.builders import network_of
from netwright.layers.checks import broadcast_shapes, require_broadcasts_to
from netwright.layers.sizes import size_vector
from netwright.layers.tensor.shorthands import axis_size

implements("shape")(lambda a: a.shape)
implements("ndim")(lambda a: a.ndim)
implements("size")(lambda a, axis=None: a.size if axis is None else a.shape[axis])
implements("result_type")(lambda *each: result_type(*(np.ones(1, x) if _is_type(x) else x for x in each)))


def _is_type(value: Any) -> bool:
    return isinstance(value, np.dtype | type | str)


def length(a: OutputSlot, axis: int) -> Any:
    """The size of an axis as an operand: an int if it is fixed, and otherwise an int64 scalar."""
    return a.shape[axis] if isinstance(a.shape[axis], int) else axis_size(a, axis)


def along(a: OutputSlot, axis: int | None) -> tuple[OutputSlot, int]:
    """Return a tensor and an axis that is counted from the front. With None, the tensor is flattened."""
    return (ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def axes_of(a: OutputSlot, axis: Any) -> tuple[int, ...]:
    """The axes that an `axis` argument names, counted from the front. None names them all."""
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def as_sizes(shape: Any, network: INetwork) -> Any:
    """Convert a shape for a builder: to a list, or to a slot with a vector if the network computes a size."""
    if isinstance(shape, OutputSlot) and shape.ndim:
        return shape
    sizes = list(shape) if np.iterable(shape) else [shape]
    remedy = "give that dimension of the input a name, or use `layers.shape_of`"
    require(not any(size is UNKNOWN for size in sizes), f"a size is unknown until the network runs; {remedy}")
    if not any(isinstance(size, OutputSlot) for size in sizes):
        return sizes
    return size_vector(network, [_as_vector(n) if isinstance(n, OutputSlot) else dims.as_dim(n) for n in sizes])


def _as_vector(size: OutputSlot) -> OutputSlot:
    require(size.dtype.kind in "iu", f"a size is {size.info}, but must be an integer")
    return reshape(cast(size, np.dtype(np.int64)), 1)


@implements("reshape")
def reshape(a: OutputSlot, shape: Any) -> OutputSlot:
    """Give the same elements another shape."""
    if isinstance(shape, list | tuple) and shape.count(UNKNOWN) == 1 and -1 not in shape:
        shape = [-1 if size is UNKNOWN else size for size in shape]
    sizes = as_sizes(shape, a.network)
    is_same = a.network.has_types and isinstance(sizes, list) and dims.same_shape(tuple(sizes), a.shape)
    return a if is_same else L.reshape(a, sizes)


@implements("ravel")
def ravel(a: OutputSlot) -> OutputSlot:
    """Flatten to a vector."""
    return a if a.ndim == 1 else L.reshape(a, -1)


@implements("squeeze")
def _squeeze(a: OutputSlot, axis: Any = None) -> OutputSlot:
    if axis is None:
        require(a.info.is_static, f"{a.info} has a size that may or may not be 1; say which axes are to go")
        axis = [n for n, size in enumerate(a.shape) if size == 1]
    return L.squeeze(a, axes) if (axes := axes_of(a, axis)) else a


implements("expand_dims")(lambda a, axis: L.expand_dims(a, axis))


def at_least(rank: int, a: OutputSlot) -> OutputSlot:
    """Add leading axes of size 1, up to `rank`."""
    return L.expand_dims(a, range(rank - a.ndim)) if a.ndim < rank else a


implements("atleast_1d")(lambda a: at_least(1, a))
implements("atleast_2d")(lambda a: at_least(2, a))


def _transposed(function: Callable[..., Any], a: OutputSlot, *args: Any, **kwargs: Any) -> OutputSlot:
    """Reorder the axes as a function of NumPy's does, to an array whose sizes are the numbers of its axes."""
    permutation = function(np.empty(range(a.ndim)), *args, **kwargs).shape
    return a if permutation == tuple(range(a.ndim)) else L.transpose(a, permutation)


for _function in (np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis):
    implements(_function.__name__)(functools.partial(_transposed, _function))


def moved(a: OutputSlot, source: Any, destination: Any) -> OutputSlot:
    """Move axes to other places, as `np.moveaxis` does."""
    return _transposed(np.moveaxis, a, source, destination)


@implements("flip")
def _flip(m: OutputSlot, axis: Any = None) -> OutputSlot:
    return L.reverse(m, axes) if (axes := axes_of(m, axis)) else m


implements("flipud")(lambda m: _flip(m, 0))
implements("fliplr")(lambda m: _flip(m, 1))


@implements("rot90")
def _rot90(m: OutputSlot, k: int = 1, axes: Sequence[int] = (0, 1)) -> OutputSlot:
    first, second = axes_of(m, axes)
    flipped = _flip(m, [(), second, (first, second), first][k % 4])
    return flipped.swapaxes(first, second) if k % 2 else flipped


@implements("broadcast_to")
def broadcast_to(array: OutputSlot, shape: Any) -> OutputSlot:
    """Repeat axes of size 1, to fit a shape."""
    sizes = as_sizes(shape, array.network)
    if isinstance(sizes, list):
        require_broadcasts_to("array", array.info, tuple(map(dims.as_dim, sizes)))
        if dims.same_shape(array.shape, tuple(sizes)):
            return array
    return L.broadcast_to(array, sizes)


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[OutputSlot, ...]:
    """Repeat axes of size 1, until all have one shape."""
    slots = [as_slot(each, network_of(args)) for each in args]
    shape = broadcast_shapes(*(each.shape for each in slots))
    return tuple(broadcast_to(each, shape) for each in slots)
