"""Builds NumPy's functions that make a new tensor: in the shape of a slot, or with `like=slot` at sizes that vary."""

import functools
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, SymbolicDim, require
from netwright.layers.arrays.elementwise import chosen_type
from netwright.layers.arrays.promotion import Type, as_slot, cast, converted, result_type
from netwright.layers.arrays.reshaping import broadcast_to
from netwright.layers.arrays.table import implements
from netwright.layers.sizes import sizes_of

TAKE_LIKE = frozenset({"arange", "array", "asarray", "empty", "eye", "full", "identity", "ones", "tri", "zeros"})


def _made(value: Any, dtype: Any, like: OutputSlot) -> OutputSlot:
    """Make a slot of a value, by default in the type that it has alone."""
    dtype = result_type(value) if dtype is None else chosen_type(dtype)
    return as_slot(converted(value, dtype, like.network), like.network)


@implements("array", "asarray")
def _array(object: Any, dtype: Any = None, *, like: OutputSlot) -> OutputSlot:
    if isinstance(object, list | tuple) and any(map(_is_computed, object)):
        object = np.stack([_array(each, like=like) for each in object])
    return _made(object, dtype, like)


def _is_computed(value: Any) -> bool:
    return (
        any(map(_is_computed, value))
        if isinstance(value, list | tuple)
        else isinstance(value, OutputSlot | SymbolicDim)
    )


@implements("full")
def _full(shape: Any, fill_value: Any, dtype: Any = None, *, like: OutputSlot) -> OutputSlot:
    return broadcast_to(_made(fill_value, dtype, like), shape)


@implements("full_like")
def _full_like(a: OutputSlot, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> OutputSlot:
    require(dtype is not None or not a.info.quantization, f"{a.info} is quantized; give a `dtype`")
    return _full(sizes_of(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, like=a)


def _filled(value: float, shape: Any, dtype: Any = None, *, like: OutputSlot) -> OutputSlot:
    return _full(shape, value, dtype, like=like)


def _filled_like(value: int, a: OutputSlot, dtype: Any = None, *, shape: Any = None) -> OutputSlot:
    return _full_like(a, value, dtype, shape=shape)


implements("zeros", "empty")(functools.partial(_filled, 0.0))
implements("ones")(functools.partial(_filled, 1.0))
implements("zeros_like", "empty_like")(functools.partial(_filled_like, 0))
implements("ones_like")(functools.partial(_filled_like, 1))


@implements("arange")
def _arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, like: OutputSlot) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = 0 if start is None else start, stop, 1 if step is None else step
    if not _is_computed(bounds):
        return _made(np.arange(*bounds, dtype=dtype), dtype, like)
    common = result_type(*bounds, np.int64(0))
    steps = L.arange(*(_made(each, common, like) for each in bounds))
    return steps if dtype is None else cast(steps, chosen_type(dtype))


def _offsets(rows: Any, columns: Any, like: OutputSlot) -> Any:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return _arange(rows if columns is None else columns, like=like) - _arange(rows, like=like)[:, None]


@implements("tri")
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: OutputSlot) -> OutputSlot:
    return cast(_offsets(N, M, like) <= k, _default_type(dtype))


@implements("eye")
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: OutputSlot) -> OutputSlot:
    return cast(L.equal(_offsets(N, M, like) - k, 0), _default_type(dtype))


implements("identity")(lambda n, dtype=None, *, like: _eye(n, dtype=dtype, like=like))


def _default_type(dtype: Any) -> Type:
    """NumPy passes its own default, Python's float, as if it had been asked for."""
    return chosen_type(np.float32 if dtype is float or dtype is None else dtype)


def _triangle(upper: bool, m: OutputSlot, k: Any = 0) -> OutputSlot:
    matrices = broadcast_to(m, sizes_of(m) * 2) if m.ndim == 1 else m
    return L.trilu(matrices, as_slot(k, m.network) if isinstance(k, SymbolicDim) else k, upper=upper)


implements("triu")(functools.partial(_triangle, True))
implements("tril")(functools.partial(_triangle, False))
