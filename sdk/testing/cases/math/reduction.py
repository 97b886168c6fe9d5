"""Defines the cases for reductions over axes and segments."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives, rescaled

_Fold = Callable[[list[float]], float]
# The definition, and the result for no elements.
_DEFINITIONS: dict[Callable[..., Any], tuple[_Fold, float]] = {
    L.reduce_sum: (math.fsum, 0),
    L.reduce_mean: (lambda values: math.fsum(values) / len(values), math.nan),
    L.reduce_max: (max, -math.inf),
    L.reduce_min: (min, math.inf),
    L.reduce_product: (math.prod, 1),
    L.reduce_l2_norm: (lambda values: math.hypot(*values), 0),
    L.reduce_log_sum_exp: (lambda values: math.log(math.fsum(map(math.exp, values))), -math.inf),
}


def _reduced(x: Array, fold: _Fold, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    groups: dict[tuple[int, ...], list[float]] = {}
    for index, value in np.ndenumerate(x):
        groups.setdefault(tuple(i for axis, i in enumerate(index) if axis not in axes), []).append(float(value))
    return np.reshape(list(map(fold, groups.values())), shape)


def cases() -> Iterator[Case]:
    x, nan = normal(2, 3, 4), math.nan
    for build, (fold, of_nothing) in _DEFINITIONS.items():
        name, reduced = build.__name__, partial(_reduced, fold=fold)
        yield Case(name, [x], build, partial(reduced, axes=(0, 1, 2), shape=()))
        yield Case(f"{name}_middle", [x], partial(build, axes=1), partial(reduced, axes=(1,), shape=(2, 4)))
        ends = partial(build, axes=(-1, 0), keep_dims=True)
        yield Case(f"{name}_ends", [x], ends, partial(reduced, axes=(0, 2), shape=(1, 3, 1)))
        yield Case(f"{name}_empty", [normal(2, 0)], partial(build, axes=1), gives([of_nothing] * 2))
        yield Case(f"{name}_nan", [floats(1, nan, 2)], build, gives(nan))
    for kind in OTHER_FLOATS:
        yield Case(f"reduce_sum_{kind}", [np.ones((3000, 2), kind.numpy)], L.reduce_sum, gives(6000))
    yield Case("reduce_no_axes", [x], partial(L.reduce, operation="sum", axes=()), lambda x: x)
    yield Case("reduce_scalar", [np.array(3, np.float32)], L.reduce_mean, gives(3))

    rows = np.array([[-7, 2], [100, 127]], np.int8)
    yield Case("reduce_mean_int8", [rows], partial(L.reduce_mean, axes=1), gives([-2, 113]))
    yield Case("reduce_sum_int32", [rows.astype(np.int32)], partial(L.reduce_sum, axes=0), gives([93, 129]))
    yield Case("reduce_product_int64", [rows.astype(np.int64)], L.reduce_product, gives(-177800))
    yield Case("reduce_max_empty_int8", [rows[:0]], L.reduce_max, gives(-128))
    flags = np.array([[True, False], [True, True], [False, False]])
    yield Case("reduce_max_bool", [flags], partial(L.reduce_any, axes=1), gives([True, True, False]))
    yield Case("reduce_min_bool", [flags], partial(L.reduce_all, axes=1), gives([False, True, False]))
    stored = [quantized([3, 5, 10], 0.5, 2)]
    yield Case("reduce_mean_quantized", stored, L.reduce_mean, gives(6))
    yield Case("reduce_sum_quantized", stored, partial(L.reduce_sum, requantize=rescaled(2, -1)), gives(2))

    inf, rows_of = math.inf, partial(L.reduce_log_sum_exp, axes=1)
    large = floats([1000, 1000], [-1000, -inf], [-inf, -inf], [inf, 1])
    yield Case("reduce_log_sum_exp_extremes", [large], rows_of, gives([1000 + math.log(2), -1000, -inf, inf]))
    yield Case("reduce_l2_norm_float16", [np.array([3000, 4000], np.float16)], L.reduce_l2_norm, gives(5000))

    table = [np.array([[1, 2], [3, 4], [5, -6], [7, 8]], np.int8), np.array([2, 0, 2, -1])]
    for operation, empty, last in (
        ("sum", 0, [6, -4]),
        ("product", 1, [5, -12]),
        ("max", -128, [5, 2]),
        ("min", 127, [1, -6]),
    ):
        segments = partial(L.segment_reduce, operation=operation)
        yield Case(f"segment_{operation}", table, segments, gives([[3, 4], [empty] * 2, last]))
    counted = partial(L.segment_reduce, count=3, requantize=rescaled(1))
    yield Case("segment_sum_counted", [quantized([2, 4, 8], 0.5), np.array([1, 1, 0])], counted, gives([4, 3, 0]))
