"""Builds NumPy's sums, extremes, statistics and norms, over axes and running along one."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.layers.arrays.elementwise import as_condition, chosen_type
from netwright.layers.arrays.indexing import diagonal, take
from netwright.layers.arrays.promotion import as_slot, cast, is_plain, promoted, result_type
from netwright.layers.arrays.reshaping import along, axes_of, length, moved
from netwright.layers.arrays.table import implements
from netwright.layers.builders import network_of
from netwright.layers.tensor.shorthands import typed_like, widened

_Builder = Callable[..., OutputSlot]


def _typed(a: OutputSlot, function: Callable[..., Any], dtype: Any = None) -> OutputSlot:
    """Convert a tensor to `dtype`, or else to the type that one of NumPy's functions gives for it."""
    if dtype is not None:
        return cast(a, chosen_type(dtype))
    return cast(a, result_type(a, of=function)) if is_plain(a) else a


def _totalling(function: Callable[..., Any], build: _Builder) -> _Builder:
    @implements(function.__name__)
    def total(a: OutputSlot, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> OutputSlot:
        return build(_typed(a, function, dtype), axis, keep_dims=keepdims)

    return total


_sum = _totalling(np.sum, L.reduce_sum)
_mean = _totalling(np.mean, L.reduce_mean)
_totalling(np.prod, L.reduce_product)


def _extreme(build: _Builder, a: OutputSlot, axis: Any = None, *, keepdims: bool = False) -> OutputSlot:
    if a.network.has_types:
        require(all(a.shape[each] != 0 for each in axes_of(a, axis)), f"an axis of {a.info} is empty")
    return build(a, axis, keep_dims=keepdims)


_max = implements("max", "amax")(functools.partial(_extreme, L.reduce_max))
_min = implements("min", "amin")(functools.partial(_extreme, L.reduce_min))
implements("ptp")(
    lambda a, axis=None, *, keepdims=False: _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)
)
implements("any")(lambda a, axis=None, *, keepdims=False: L.reduce_any(as_condition(a), axis, keep_dims=keepdims))
implements("all")(lambda a, axis=None, *, keepdims=False: L.reduce_all(as_condition(a), axis, keep_dims=keepdims))
implements("count_nonzero")(lambda a, axis=None, *, keepdims=False: _sum(as_condition(a), axis, keepdims=keepdims))
implements("trace")(lambda a, offset=0, axis1=0, axis2=1: _sum(diagonal(a, offset, axis1, axis2), -1))


def _running(function: Callable[..., Any], build: _Builder) -> None:
    @implements(function.__name__)
    def run(a: OutputSlot, axis: int | None = None, dtype: Any = None) -> OutputSlot:
        return build(*along(_typed(a, function, dtype), axis))


_running(np.cumsum, L.cumulative_sum)
_running(np.cumprod, L.cumulative_product)


@implements("var")
def _var(a: OutputSlot, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    a = _typed(a, np.var, dtype)
    wide = widened(a)
    squares = L.square(wide - _mean(wide, axis, keepdims=True))
    if not ddof:
        return typed_like(_mean(squares, axis, keepdims=keepdims), a)
    freedom = np.maximum(math.prod(length(a, each) for each in axes_of(a, axis)) - ddof, 0)
    return typed_like(_sum(squares, axis, keepdims=keepdims) / freedom, a)


@implements("std")
def _std(a: OutputSlot, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    a = _typed(a, np.std, dtype)
    return typed_like(L.sqrt(_var(widened(a), axis, ddof=ddof, keepdims=keepdims)), a)


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    network = network_of([a, weights])
    a, weights = (as_slot(each, network) for each in promoted(a, weights, 1.0)[:2])
    axes = axes_of(a, axis)
    if weights.ndim != a.ndim:
        require(weights.ndim == len(axes), f"the weights {weights.info} must have the shape of the tensor or its axes")
        weights = moved(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)
    return _sum(a * weights, axes, keepdims=keepdims) / _sum(weights, axes, keepdims=keepdims)


@implements("median")
def _median(a: OutputSlot, axis: int | None = None, *, keepdims: bool = False) -> Any:
    flat, own = along(_typed(a, np.median), axis)
    size = length(flat, own)
    ordered, _ = L.top_k(flat, size, own, largest=False)
    low, high, last = (take(ordered, place, own) for place in ((size - 1) // 2, size // 2, -1))
    middle = np.where(np.isnan(last), last, low / 2 + high / 2)
    return np.expand_dims(middle, axes_of(a, axis)) if keepdims else middle


def _without_nan(a: OutputSlot, value: float) -> Any:
    return np.where(np.isnan(a), value, a) if a.info.data_type.is_float else a


def _nan_extreme(build: _Builder, fill: float, a: OutputSlot, axis: Any = None, *, keepdims: bool = False) -> Any:
    found = _extreme(build, _without_nan(a, fill), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, found) if a.info.data_type.is_float else found


implements("nansum")(lambda a, axis=None, *, keepdims=False: _sum(_without_nan(a, 0), axis, keepdims=keepdims))
implements("nanmax")(functools.partial(_nan_extreme, L.reduce_max, -math.inf))
implements("nanmin")(functools.partial(_nan_extreme, L.reduce_min, math.inf))


@implements("nanmean")
def _nanmean(a: OutputSlot, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = _typed(a, np.mean)
    total = _sum(widened(_without_nan(a, 0)), axis, keepdims=keepdims)
    return typed_like(total / _sum(~L.is_nan(a), axis, keepdims=keepdims), a)


@implements("diff")
def _diff(a: OutputSlot, n: int = 1, axis: int = -1) -> Any:
    require(n >= 0, f"`n` must be 0 or more, not {n}")
    before = [slice(None)] * along(a, axis)[1]
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later ^ earlier if a.dtype == bool else later - earlier
    return a


@implements("linalg.vector_norm")
def _vector_norm(x: OutputSlot, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    x = _typed(x, np.linalg.norm)
    if ord == 2:
        return L.reduce_l2_norm(x, axis, keep_dims=keepdims)
    if ord in (math.inf, -math.inf):
        return (_max if ord > 0 else _min)(abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        return _sum(abs(x) if ord else as_condition(x), axis, x.dtype, keepdims=keepdims)
    return _sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@implements("linalg.norm")
def _norm(x: OutputSlot, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_frobenius = ord is None or (ord == "fro" and len(axes_of(x, axis)) == 2)
    require(is_frobenius or len(axes_of(x, axis)) == 1, "of matrices there is only the Frobenius norm")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if is_frobenius else ord)
