"""Defines the cases for changing a tensor's data type."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.testing.cases.case import Case, quantized
from netwright.testing.cases.definitions import floats, gives


def cases() -> Iterator[Case]:
    for kind in DataType:
        expected = gives([False, True, True] if kind is DataType.BOOL else [0, 1, 100])
        yield Case(f"cast_to_{kind}", [floats(0, 1, 100)], partial(L.cast, data_type=kind), expected)
        yield Case(
            f"cast_from_{kind}", [np.array([0, 1], kind.numpy)], partial(L.cast, data_type="int16"), gives([0, 1])
        )
    to_int8 = partial(L.cast, data_type=np.int8)
    yield Case("cast_truncates", [floats(-2.7, -0.5, 2.7)], to_int8, gives([-2, 0, 2]))
    yield Case("cast_wraps", [np.array([200, -129, 5])], to_int8, gives([-56, 127, 5]))
    yield Case(
        "cast_nan_is_true", [floats(math.nan, -0.0, 0.5)], partial(L.cast, data_type=bool), gives([True, False, True])
    )
    yield Case("cast_quantized", [quantized([4, -7], 0.5, 3)], partial(L.cast, data_type="float32"), gives([4, -7]))

    yield Case("bit_cast", [floats(1, -2)], partial(L.bit_cast, data_type="uint32"), gives([0x3F800000, 0xC0000000]))
    yield Case("bit_cast_narrower", [np.array(0x0102, np.int16)], partial(L.bit_cast, data_type="uint8"), gives([2, 1]))
    yield Case(
        "bit_cast_wider", [np.array([[2, 1]], np.uint8)], partial(L.bit_cast, data_type="int16"), gives([0x0102])
    )
