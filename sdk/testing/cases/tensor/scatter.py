"""Defines the cases for updating elements by index."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.testing.cases.case import Case, quantized
from netwright.testing.cases.definitions import floats, gives, rescaled

# 10 20 30, with the updates 2 and then 40 to the last element.
_LAST = {"update": 40, "add": 72, "subtract": -12, "multiply": 2400, "maximum": 40, "minimum": 2, "mean": 24}


def cases() -> Iterator[Case]:
    row, twice, updates = floats(10, 20, 30), np.array([2, -1]), floats(2, 40)
    for function, last in _LAST.items():
        for scatter, indices in ((L.scatter_nd, twice[:, None]), (L.scatter_elements, twice)):
            build = partial(scatter, function=function)
            yield Case(f"{scatter.__name__}_{function}", [row, indices, updates], build, gives([10, 20, last]))
    table = np.array([[1, 2, 3], [4, 5, 6]])
    yield Case("scatter_nd_row", [table], lambda x: L.scatter_nd(x, [1], [7, 8, 9]), gives([[1, 2, 3], [7, 8, 9]]))
    yield Case(
        "scatter_nd_into_zeros",
        [updates],
        lambda u: L.scatter_nd(np.zeros(3), [[1], [1]], u, function="add"),
        gives([0, 42, 0]),
    )
    yield Case(
        "scatter_elements_across",
        [table],
        lambda x: L.scatter_elements(x, [[2], [0]], [[7], [8]], -1),
        gives([[1, 2, 7], [8, 5, 6]]),
    )
    stored, halved = [quantized([4, 8], 0.5), quantized([3], 2)], rescaled(1, 1)
    yield Case("scatter_nd_quantized", stored, lambda x, u: L.scatter_nd(x, [[0]], u), gives([12, 8]))
    yield Case("scatter_nd_rescaled", stored, lambda x, u: L.scatter_nd(x, [[0]], u, requantize=halved), gives([7, 5]))
    yield Case(
        "scatter_elements_rescaled",
        stored,
        lambda x, u: L.scatter_elements(x, [0], u, requantize=halved),
        gives([7, 5]),
    )
