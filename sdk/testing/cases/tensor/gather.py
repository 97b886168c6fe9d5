"""Defines the cases for picking elements by index."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import floats, gives


def cases() -> Iterator[Case]:
    table = floats([1, 2, 3], [4, 5, 6])
    yield Case("gather_rows", [table, np.array([[1], [-2]])], L.gather, gives([[[4, 5, 6]], [[1, 2, 3]]]))
    yield Case("gather_one_column", [table], partial(L.gather, indices=-1, axis=-1), gives([3, 6]))
    yield Case("gather_nothing", [table], partial(L.gather, indices=[]), gives(np.zeros((0, 3))))
    yield Case("gather_quantized", [quantized([4, -7], 0.5, 3)], partial(L.gather, indices=[1, 1]), gives([-7, -7]))
    yield Case(
        "gather_from_constant", [np.array([1, 0], np.uint8)], lambda i: L.gather([0.5, 1.5], i), gives([1.5, 0.5])
    )
    yield Case("gather_a_size", [table], lambda x: L.gather(L.shape_of(x), 1), gives(3))
    yield Case(
        "gather_batched",
        [normal(2, 3, 4, 5), integers(2, 6, 7, low=-4, high=3)],
        partial(L.gather, axis=2, batch_dims=1),
        lambda x, indices: np.stack([item[:, picks] for item, picks in zip(x, indices, strict=True)]),
    )
    batched = partial(L.gather, axis=1, batch_dims=1)
    yield Case("gather_one_for_each_item", [table, np.array([2, 0])], batched, gives([3, 4]))

    yield Case("gather_nd_elements", [table, np.array([[1, 0], [0, -1]])], L.gather_nd, gives([4, 3]))
    yield Case("gather_nd_row", [table, np.array([1], np.int32)], L.gather_nd, gives([4, 5, 6]))
    yield Case("gather_nd_whole", [table, np.zeros((2, 0), np.int64)], L.gather_nd, gives([table, table]))
    yield Case("gather_nd_batched", [table, np.array([[2], [0]])], partial(L.gather_nd, batch_dims=1), gives([3, 4]))

    yield Case("gather_elements_down", [table, np.array([[1, 0]])], L.gather_elements, gives([[4, 2]]))
    yield Case(
        "gather_elements_across", [table, np.array([[-1], [1]])], partial(L.gather_elements, axis=1), gives([[3], [5]])
    )
