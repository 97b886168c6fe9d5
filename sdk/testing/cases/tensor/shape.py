"""Defines the cases for measuring shapes, and for filled, counting and one-hot tensors."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, gives


def cases() -> Iterator[Case]:
    x = normal(2, 3, 4)
    for kind in ("int32", "int64"):
        yield Case(f"shape_of_{kind}", [x], partial(L.shape_of, data_type=kind), gives([2, 3, 4]))
        yield Case(f"rank_of_{kind}", [x], partial(L.rank_of, data_type=kind), gives(3))
        yield Case(f"size_of_{kind}", [x], partial(L.size_of, data_type=kind), gives(24))
    yield Case("shape_of_part", [x], partial(L.shape_of, start=1, end=-1), gives([3]))
    yield Case("shape_of_scalar", [normal()], L.shape_of, gives([]))
    yield Case("shape_of_quantized", [quantized([1, 2], 0.5)], L.shape_of, gives([2]))

    yield Case("fill_like", [x], lambda x: L.fill(L.shape_of(x), 1.5), gives(np.full((2, 3, 4), 1.5)))
    yield Case(
        "fill_fed",
        [np.array(True), np.array([2, 1], np.int32)],
        lambda value, shape: L.fill(shape, value),
        gives([[True], [True]]),
    )
    yield Case("fill_quantized", [quantized(7, 0.5, 3)], lambda value: L.fill([2], value), gives([7, 7]))
    yield Case("fill_scalar", [np.array([2**60 + 1])], lambda value: L.fill([], value), gives(2**60 + 1))

    yield Case("arange_to_a_size", [x], lambda x: L.arange(1, L.size_of(x), 10), gives([1, 11, 21]))
    yield Case("arange_down_from_a_size", [x], lambda x: L.arange(L.size_of(x), 4, -10), gives([24, 14]))
    yield Case("arange_empty", [np.array(5)], lambda start: L.arange(start, 2), gives([]))
    for real in map(DataType, ("float32", *OTHER_FLOATS)):
        bounds = [np.array(value, real.numpy) for value in (1, -0.25, -0.5)]
        yield Case(f"arange_{real}", bounds, L.arange, gives([1, 0.5, 0]))

    indices = np.array([2, -1, 3])
    yield Case("one_hot", [indices], partial(L.one_hot, depth=3), gives([[0, 0, 1], [0, 0, 0], [0, 0, 0]]))
    wrapping = partial(L.one_hot, on_value=5, off_value=-1, axis=0, wrap_negative=True)
    yield Case("one_hot_wrapping", [indices, np.array(3)], wrapping, gives([[-1] * 3, [-1] * 3, [5, 5, -1]]))
