"""Defines the cases for padding and cropping, in each mode."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import DataType
from netwright.layers import pad
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives

# 1 2 3 with two before and five after, and then with the 1 cropped and two after.
_PADDED = {
    "constant": ([0, 0, 1, 2, 3, 0, 0, 0, 0, 0], [2, 3, 0, 0]),
    "reflect": ([3, 2, 1, 2, 3, 2, 1, 2, 3, 2], [2, 3, 2, 3]),
    "symmetric": ([2, 1, 1, 2, 3, 3, 2, 1, 1, 2], [2, 3, 3, 2]),
    "edge": ([1, 1, 1, 2, 3, 3, 3, 3, 3, 3], [2, 3, 3, 3]),
    "wrap": ([2, 3, 1, 2, 3, 1, 2, 3, 1, 2], [2, 3, 2, 3]),
}


def cases() -> Iterator[Case]:
    row, square = floats(1, 2, 3), floats([1, 2], [3, 4])
    for mode, (grown, shifted) in _PADDED.items():
        yield Case(f"pad_{mode}", [row], partial(pad, pads=[(2, 5)], mode=mode), gives(grown))
        yield Case(f"pad_{mode}_after_crop", [row], partial(pad, pads=[(-1, 2)], mode=mode), gives(shifted))
    corner, framed = [(1, 0), (0, 1)], gives([[7, 7, 7], [1, 2, 7], [3, 4, 7]])
    for kind in map(DataType, ("float32", "int64", "uint8", *OTHER_FLOATS)):
        yield Case(f"pad_value_{kind}", [square.astype(kind.numpy)], partial(pad, pads=corner, value=7), framed)
    fed = [square, np.array(corner), floats(7)]
    yield Case("pad_fed_pads_and_value", fed, lambda x, pads, value: pad(x, pads, value=value), framed)
    yield Case("pad_fed_crop", [square, np.array([(0, -1), (-1, 1)], np.int32)], pad, gives([[2, 0]]))
    reflect = partial(pad, pads=corner, mode="reflect")
    yield Case("pad_reflect_corner", [square], reflect, gives([[3, 4, 3], [1, 2, 1], [3, 4, 3]]))
    yield Case("pad_crop_to_nothing", [row], partial(pad, pads=[(-1, -2)], mode="edge"), gives([]))
    yield Case("pad_empty", [normal(0, 1)], partial(pad, pads=corner, value=-math.inf), gives([[-math.inf] * 2]))
    yield Case("pad_scalar", [np.array(3, np.float32)], partial(pad, pads=[]), gives(3))
    ends = partial(pad, pads=[(1, 1)])
    yield Case("pad_nan", [row], partial(ends, value=math.nan), gives([math.nan, 1, 2, 3, math.nan]))
    yield Case("pad_bool", [np.array([False])], partial(ends, value=1), gives([True, False, True]))
    yield Case("pad_quantized", [quantized([5, -7], 0.5, 3)], ends, gives([3, 5, -7, 3]))
    yield Case("pad_quantized_value", [quantized([5, -7], 0.5, 3)], partial(ends, value=2), gives([7, 5, -7, 7]))
    fed_value = [quantized([5, -7], 0.5, 3), quantized(4, 0.25)]
    yield Case("pad_quantized_fed_value", fed_value, lambda x, value: ends(x, value=value), gives([5, 5, -7, 5]))
    wide = quantized([2**30 + 1], 0.1, dtype=np.int32)  # more digits than float32 has
    yield Case("pad_quantized_int32", [wide], ends, gives([0, 2**30 + 1, 0]))
