"""Builds NumPy's indexing, basic and advanced, and the functions that take elements by position."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, SymbolicDim, dims, require
from netwright.layers.arrays.elementwise import as_condition
from netwright.layers.arrays.promotion import as_slot, cast
from netwright.layers.arrays.reshaping import along, as_sizes, length, moved, reshape
from netwright.layers.arrays.table import FUNCTIONS, as_builder, implements
from netwright.layers.builders import network_of
from netwright.layers.sizes import sizes_of
from netwright.layers.tensor.shorthands import axis_size, positions

_ARRAY = OutputSlot | np.ndarray
_INT64 = np.dtype(np.int64)


def index(a: OutputSlot, key: Any) -> OutputSlot:
    """Build `a[key]`: a slice for the integers and slices, then new axes, and last a gather for the arrays."""
    given = [_entry(each) for each in (key if isinstance(key, tuple) else (key,))]
    basic: dict[int, Any] = {}
    new_axes: list[int] = []
    arrays: dict[int, Any] = {}  # by their axes in what the slice and the new axes give
    axis = place = 0
    for entry in _without_ellipsis(given, a.ndim):
        if entry is None:
            new_axes.append(place)
        elif isinstance(entry, _ARRAY):
            arrays[place] = entry
        else:
            basic[axis] = entry
        axis += _axes_taken(entry)
        place += 1 if entry is None else 0 if isinstance(entry, int | SymbolicDim) else _axes_taken(entry)
    a = _sliced(a, basic)
    a = L.expand_dims(a, new_axes) if new_axes else a
    if not arrays:
        return a
    # The arrays' axes stay in place if nothing stands between the arrays and integers, and otherwise come first.
    advanced = [n for n, entry in enumerate(given) if isinstance(entry, _ARRAY | int | SymbolicDim)]
    return _gathered(a, arrays, min(arrays) if advanced[-1] - advanced[0] < len(advanced) else 0)


FUNCTIONS["__getitem__"] = as_builder("indexing", index)


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice | SymbolicDim):
        return entry
    require(not isinstance(entry, bool), "an index is a Python bool; use `np.equal` for `==` on a slot")
    if isinstance(entry, int | np.integer):
        return operator.index(entry)
    if not isinstance(entry, _ARRAY):
        entry = np.asarray(entry, None if np.size(entry) else _INT64)
    kinds = "integers, slices, None, `...`, and arrays of integers or booleans"
    require(entry.dtype.kind in ("biu" if entry.ndim else "iu"), f"an index is {entry!r:.80}; use {kinds}")
    return entry


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, _ARRAY) and entry.dtype == bool:
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def _without_ellipsis(entries: list[Any], rank: int) -> list[Any]:
    taken, ellipses = sum(map(_axes_taken, entries)), [n for n, entry in enumerate(entries) if entry is ...]
    require(taken <= rank, f"the tensor has {rank} axes, but {taken} are indexed")
    require(len(ellipses) <= 1, "an index may have only one `...`")
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[slice(None)] * (rank - taken), *entries[at + 1 :]]


def _sliced(a: OutputSlot, entries: dict[int, Any]) -> OutputSlot:
    rows: dict[int, tuple[Any, ...]] = {}
    shrink = 0
    for axis, entry in entries.items():
        if not isinstance(entry, slice):
            shrink |= 1 << len(rows)
            entry = slice(entry, None)
        row = entry.start, entry.stop, 1 if entry.step is None else entry.step
        if any(isinstance(each, OutputSlot) for each in row):
            a = L.strided_slice(a, *(as_sizes([each], a.network) for each in row), axes=axis)
        elif row != (None, None, 1):
            rows[axis] = row
    if not rows:
        return a
    return L.strided_slice(a, *zip(*rows.values(), strict=True), axes=list(rows), shrink_axis_mask=shrink)


def _gathered(a: OutputSlot, arrays: dict[int, Any], destination: int) -> OutputSlot:
    """Take what the arrays index, and put the axes that they broadcast to at `destination`."""
    indices: dict[int, Any] = {}
    for axis, array in arrays.items():
        indices.update(enumerate(_true_positions(a, array, axis) if array.dtype == bool else [array], axis))
    for axis, array in indices.items():
        _check_range(array, a.shape[axis])
    if len(indices) == 1:
        ((start, array),) = indices.items()
        taken, rank = L.gather(a, array, start), array.ndim
    else:
        coordinates = _coordinates([cast(as_slot(each, a.network), _INT64) for each in indices.values()])
        start, rank = 0, coordinates.ndim - 1
        taken = L.gather_nd(moved(a, list(indices), range(len(indices))), coordinates)
    return moved(taken, range(start, start + rank), range(destination, destination + rank))


def _true_positions(a: OutputSlot, mask: Any, axis: int) -> Sequence[Any]:
    axes = slice(axis, axis + mask.ndim)
    shapes = dims.format_shape(mask.shape), dims.format_shape(a.shape[axes])
    require(not dims.shapes_differ(mask.shape, a.shape[axes]), "a mask of {} cannot index axes of {}".format(*shapes))
    if not dims.same_shape(mask.shape, a.shape[axes]):
        mask = reshape(as_slot(mask, a.network), sizes_of(a)[axes])  # so that a run checks it
    return np.nonzero(mask)


def _check_range(indices: Any, size: Any) -> None:
    if isinstance(indices, np.ndarray) and isinstance(size, int) and indices.size:
        for extreme in (int(indices.min()), int(indices.max())):
            require(-size <= extreme < size, f"the index {extreme} is out of range for an axis of size {size}")


def _coordinates(indices: list[OutputSlot]) -> OutputSlot:
    """Broadcast indices against each other, and stack them along a last axis."""
    if not all(dims.same_shape(each.shape, indices[0].shape) for each in indices):
        zeros = sum(indices[1:], indices[0]) * 0  # this works at unknown sizes too
        indices = [each + zeros for each in indices]
    return L.stack(indices, -1)


@implements("take")
def take(a: OutputSlot, indices: Any, axis: int | None = None, *, mode: str = "raise") -> OutputSlot:
    """Take slices along an axis."""
    require(mode in ("raise", "wrap", "clip"), f"`mode` is 'raise', 'wrap' or 'clip', not {mode!r:.80}")
    a, axis = along(a, axis)
    indices = _entry(indices)
    require(not _is_mask(indices), "the indices are booleans; use `np.compress`, or convert them with `astype`")
    if mode != "raise":
        indices, size = cast(as_slot(indices, a.network), _INT64), length(a, axis)
        indices = indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)
    return index(a, (*[slice(None)] * axis, indices))


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, _ARRAY) and entry.dtype == bool


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> OutputSlot:
    network = network_of([arr, indices])
    (arr, axis), indices = along(as_slot(arr, network), axis), as_slot(indices, network)
    require(arr.ndim == indices.ndim, f"the indices {indices.info} must have the rank of {arr.info}")

    def stretched(this: OutputSlot, other: OutputSlot) -> OutputSlot:
        if all(n == axis or dims.same_shape(this.shape[n : n + 1], other.shape[n : n + 1]) for n in range(this.ndim)):
            return this
        sizes = [1 if n == axis else size for n, size in enumerate(sizes_of(other))]
        return L.broadcast_to(this, as_sizes(sizes, network))

    return L.gather_elements(stretched(arr, indices), stretched(indices, arr), axis)


@implements("compress")
def _compress(condition: Any, a: Any, axis: int | None = None) -> OutputSlot:
    return L.compress(as_slot(a, network_of([condition, a])), as_condition(condition), axis)


@implements("delete")
def _delete(arr: OutputSlot, obj: Any, axis: int | None = None) -> OutputSlot:
    arr, axis = along(arr, axis)
    return take(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)


@implements("diagonal")
def diagonal(a: OutputSlot, offset: int = 0, axis1: int = 0, axis2: int = 1) -> OutputSlot:
    """Take a diagonal of two axes, as a last axis."""
    a = moved(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    steps = L.arange(0, L.minimum(axis_size(a, -2), axis_size(a, -1)))
    return a[..., steps, steps]


@implements("lib.stride_tricks.sliding_window_view")
def _sliding_windows(x: OutputSlot, window_shape: Any, axis: Any = None) -> OutputSlot:
    axes = range(x.ndim) if axis is None else [range(x.ndim)[each] for each in np.ravel(axis)]
    require(np.size(window_shape) == len(axes), "give a window's size for each axis")
    for each, size in zip(axes, np.ravel(window_shape).tolist(), strict=True):
        require(size > 0 and not dims.is_negative(x.shape[each] - size), f"axis {each} has no window of {size}")
        starts = positions(x, each)[size - 1 :] - (size - 1)
        x = moved(L.gather(x, starts[:, None] + np.arange(size), each), each + 1, -1)
    return x
