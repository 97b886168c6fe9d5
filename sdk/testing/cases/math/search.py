"""Defines the cases for finding elements by their values."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives


def cases() -> Iterator[Case]:
    x = [floats([1, 7, 7, 1], [3, 7, -2, 0])]
    yield Case("argmax", x, L.argmax, gives([1, 1]))
    yield Case("argmin", x, partial(L.argmin, axis=0, index_type="int32"), gives([0, 0, 1, 1]))
    yield Case("argmax_last", x, partial(L.argmax, select_last=True, keep_dims=True), gives([[2], [1]]))
    yield Case("argmin_last", x, partial(L.argmin, select_last=True), gives([3, 2]))
    yield Case("argmax_quantized", [quantized([-3, 90, 4], 0.1, 5)], L.argmax, gives(1))
    yield Case("hardmax", x, L.hardmax, gives([[0, 1, 0, 0], [0, 1, 0, 0]]))
    yield Case("hardmax_first_axis", x, partial(L.hardmax, axes=0), gives([[0, 1, 1, 1], [1, 0, 0, 0]]))
    yield Case("hardmax_two_axes", x, partial(L.hardmax, axes=(1, 0)), gives([[0, 1, 0, 0], [0, 0, 0, 0]]))
    yield Case("hardmax_empty", [normal(2, 0)], L.hardmax, gives(np.zeros((2, 0))))

    best_three = gives([[7, 7, 1], [7, 3, 0]], [[1, 2, 0], [1, 0, 3]])
    yield Case("top_k", x, partial(L.top_k, k=3), best_three)
    yield Case("top_k_computed", [*x, np.array([3])], L.top_k, best_three)
    for kind in OTHER_FLOATS:
        yield Case(f"top_k_{kind}", [x[0].astype(kind.numpy)], partial(L.top_k, k=3), best_three)
    smallest = partial(L.top_k, k=1, axis=0, largest=False, index_type="int32")
    yield Case("top_k_smallest", x, smallest, gives([[1, 7, -2, 0]], [[0, 0, 1, 1]]))
    yield Case("top_k_none", x, partial(L.top_k, k=0), gives(*[np.zeros((2, 0))] * 2))
    two = partial(L.top_k, k=2)
    yield Case("top_k_uint8", [np.array([0, 255, 3], np.uint8)], two, gives([255, 3], [1, 2]))
    yield Case("top_k_nan", [floats(1, math.nan, 2)], two, gives([math.nan, 2], [1, 2]))
    yield Case("top_k_quantized", [quantized([-128, 90, 4], 0.1, 5)], two, gives([90, 4], [1, 2]))

    yield Case("nonzero", [floats([0, 2, -0.0], [math.nan, 0, 1])], L.nonzero, gives([[0, 1, 1], [1, 0, 2]]))
    yield Case("nonzero_none", [np.zeros((2, 3), bool)], L.nonzero, gives(np.zeros((2, 0))))
    yield Case("nonzero_scalar", [np.array(5)], L.nonzero, gives(np.zeros((0, 1))))

    repeats = [np.array([[4, 1, 1], [3, 4, 1]])]
    yield Case("unique", repeats, L.unique, gives([1, 3, 4], [1, 3, 0], [2, 0, 0, 1, 2, 0], [3, 1, 2]))
    as_met = partial(L.unique, sorted=False, index_type="int32")
    yield Case("unique_unsorted", repeats, as_met, gives([4, 1, 3], [0, 1, 3], [0, 1, 1, 2, 0, 1], [2, 3, 1]))
    columns = [floats([2, -1, 2], [0, 5, 0])]
    yield Case(
        "unique_columns", columns, partial(L.unique, axis=-1), gives([[-1, 2], [5, 0]], [1, 0], [1, 0, 1], [1, 2])
    )
    yield Case("unique_empty", [normal(0)], as_met, gives([], [], [], []))

    mask = np.array([False, True, True])
    yield Case("compress", [*x, mask], partial(L.compress, axis=1), gives([[7, 7], [7, -2]]))
    yield Case("compress_flattened", [*repeats, mask], L.compress, gives([1, 1]))
