"""Builds NumPy's functions that join, split, repeat, pad and roll."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.layers.arrays.elementwise import chosen_type
from netwright.layers.arrays.indexing import take
from netwright.layers.arrays.promotion import as_slot, converted, promoted_slots
from netwright.layers.arrays.reshaping import along, as_sizes, at_least, broadcast_arrays, length, ravel, reshape
from netwright.layers.arrays.table import implements
from netwright.layers.builders import network_of
from netwright.layers.sizes import sizes_of
from netwright.layers.tensor.shorthands import positions


def _parts(arrays: Any, dtype: Any) -> list[OutputSlot]:
    """Make slots of one type. A number counts as an array here, as it does in NumPy."""
    parts = [np.asarray(each) if isinstance(each, int | float) else each for each in arrays]
    if dtype is None:
        return promoted_slots(*parts)
    network = network_of(parts)
    return [as_slot(converted(each, chosen_type(dtype), network), network) for each in parts]


@implements("concatenate")
def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> OutputSlot:
    parts = _parts(arrays, dtype)
    return L.concat([ravel(each) for each in parts], 0) if axis is None else L.concat(parts, axis)


@implements("stack")
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> OutputSlot:
    return L.stack(_parts(arrays, dtype), axis)


@implements("vstack")
def _vstack(tup: Any, *, dtype: Any = None) -> OutputSlot:
    return L.concat([at_least(2, each) for each in _parts(tup, dtype)], 0)


@implements("hstack")
def _hstack(tup: Any, *, dtype: Any = None) -> OutputSlot:
    parts = [at_least(1, each) for each in _parts(tup, dtype)]
    return L.concat(parts, min(parts[0].ndim - 1, 1))


@implements("dstack")
def _dstack(tup: Any) -> OutputSlot:
    return L.concat([each if each.ndim > 2 else at_least(2, each)[..., None] for each in _parts(tup, None)], 2)


@implements("column_stack")
def _column_stack(tup: Any) -> OutputSlot:
    return L.concat([each if each.ndim > 1 else at_least(1, each)[:, None] for each in _parts(tup, None)], 1)


implements("append")(lambda arr, values, axis=None: _concatenate([arr, values], axis))


@implements("array_split")
def _array_split(ary: OutputSlot, indices_or_sections: Any, axis: int = 0, *, is_even: bool = False) -> list[Any]:
    ary, axis = along(ary, axis)
    if np.iterable(indices_or_sections):
        cuts = itertools.pairwise([None, *indices_or_sections, None])
        return [ary[(*[slice(None)] * axis, slice(*cut))] for cut in cuts]
    count, size = indices_or_sections, sizes_of(ary)[axis]
    require(count > 0, f"there must be at least one part, not {count}")
    sizes = [size // count] * count if is_even else [(size + (count - 1 - n)) // count for n in range(count)]
    return list(L.split(ary, as_sizes(sizes, ary.network), axis))


@implements("split")
def _split(ary: OutputSlot, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    return _array_split(ary, indices_or_sections, axis, is_even=True)


implements("vsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
implements("hsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(ary.ndim - 1, 1)))
implements("dsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
implements("unstack")(lambda x, *, axis=0: L.unstack(x, axis))


@implements("tile")
def _tile(A: Any, reps: Any) -> OutputSlot:
    counts = list(reps) if np.iterable(reps) else [reps]
    A = at_least(len(counts), as_slot(A, network_of([A, *counts])))
    return L.tile(A, as_sizes([1] * (A.ndim - len(counts)) + counts, A.network)) if A.ndim else A


@implements("repeat")
def _repeat(a: OutputSlot, repeats: Any, axis: int | None = None) -> OutputSlot:
    a, axis = along(a, axis)
    require(not isinstance(repeats, OutputSlot), "the counts must be known beforehand; use `layers.gather`")
    if np.size(repeats) != 1:
        require(not dims.differ(a.shape[axis], len(repeats)), f"give one count, or one for each of {a.shape[axis]}")
        a = reshape(a, [len(repeats) if n == axis else size for n, size in enumerate(sizes_of(a))])
        return take(a, np.repeat(np.arange(len(repeats)), repeats), axis)
    count, sizes = dims.as_dim(np.ravel(repeats)[0]), sizes_of(a)
    repeated = L.broadcast_to(L.expand_dims(a, axis + 1), [count if n == axis + 1 else 1 for n in range(a.ndim + 1)])
    return reshape(repeated, [size * count if n == axis else size for n, size in enumerate(sizes)])


@implements("roll")
def _roll(a: OutputSlot, shift: Any, axis: Any = None) -> OutputSlot:
    if axis is None:
        return reshape(_roll(ravel(a), shift, 0), sizes_of(a))
    shifts, axes = (list(each) if np.iterable(each) else [each] for each in (shift, axis))
    count = max(len(shifts), len(axes))
    for step, each in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        size = a.shape[each]
        if not (isinstance(size, int) and isinstance(step, int | np.integer)):
            a = L.gather(a, (positions(a, each) - step) % np.maximum(length(a, each), 1), each)
        elif size and (moved := int(step) % size):
            a = L.concat(L.split(a, [size - moved, moved], each)[::-1], each)
    return a


@implements("pad")
def _pad(array: OutputSlot, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> OutputSlot:
    pads = np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))
    require(not any(dims.is_negative(dims.as_dim(each)) for each in pads.flat), "a width is negative; slice to crop")
    if np.ndim(constant_values) == 0:
        return _padded(array, pads, mode, constant_values)
    for place, value in np.ndenumerate(np.broadcast_to(constant_values, pads.shape)):
        one = np.zeros_like(pads)
        one[place] = pads[place]
        array = _padded(array, one, mode, value)
    return array


def _padded(array: OutputSlot, pads: Any, mode: str, value: Any) -> OutputSlot:
    if not array.info.quantization:
        value = converted(value, array.dtype, array.network)
    if not isinstance(value, OutputSlot):  # the layer's parameter is a float, which cannot hold every int64
        is_exact = array.info.data_type.is_float or abs(float(value)) < 2**53
        value = float(value) if is_exact else as_slot(value, array.network)
    return L.pad(array, pads.tolist(), mode=mode, value=value)


@implements("meshgrid")
def _meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> Sequence[OutputSlot]:
    require(indexing in ("xy", "ij"), f"`indexing` is 'xy' or 'ij', not {indexing!r:.80}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [ravel(as_slot(each, network_of(xi))) for each in xi]
    grids = [L.expand_dims(line, [n for n in axes if n != own]) for line, own in zip(lines, axes, strict=True)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)
