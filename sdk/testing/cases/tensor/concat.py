"""Defines the cases for joining and splitting."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import DataType, OutputSlot
from netwright.layers import concat, split, splitter
from netwright.testing.cases.case import Case, integers, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, floats, gives, rescaled


def _joined(*inputs: OutputSlot, **options: Any) -> OutputSlot:
    return concat(inputs, **options)


def cases() -> Iterator[Case]:
    x = normal(3, 4, 5)
    for axis in (0, 1, -1):
        yield Case(f"concat_axis{axis}", np.split(x, [1, 3], axis), partial(_joined, axis=axis), gives(x))
    rows = partial(_joined, axis=0)
    for kind in (DataType.INT64, DataType.BOOL, *OTHER_FLOATS):
        whole = integers(5, 2, dtype=kind.numpy)
        yield Case(f"concat_{kind}", [whole[:2], whole[2:]], rows, gives(whole))
    yield Case("concat_one", [x], rows, gives(x))
    yield Case("concat_empty", [x[:0], x], rows, gives(x))
    yield Case("concat_repeats", [floats(1, 2)], lambda x: concat([x, [7], -x, x], 0), gives([1, 2, 7, -1, -2, 1, 2]))
    backwards = partial(_joined, origins=[(0, 1, 0), (0, 0, 0)])
    yield Case("concat_origins", [x[:, 1:], x[:, :1]], backwards, gives(x), symbolic=False)
    tiles = partial(_joined, origins=[(0, 0, 0), (0, 1, 2), (0, 0, 2)])
    yield Case("concat_tiles", [x[..., :2], x[:, 1:, 2:], x[:, :1, 2:]], tiles, gives(x), symbolic=False)
    first = quantized([1, 5], 0.5, 1)
    yield Case("concat_quantized", [first, quantized([-9], 0.5, 1)], rows, gives([1, 5, -9]))
    requantized = partial(rows, requantize=rescaled(0.25, -1))
    yield Case("concat_requantized", [first, quantized([3, 99], 1)], requantized, gives([-1, 7, 11, 127]))
    yield from _splitter_cases()


def _splitter_cases() -> Iterator[Case]:
    x = normal(4, 7)
    yield Case("split_equal", [x], partial(split, parts=2, axis=0), gives(x[:2], x[2:]))
    yield Case("split_last_smaller", [x], partial(split, parts=3, axis=-1), gives(x[:, :3], x[:, 3:6], x[:, 6:]))
    pieces = gives(x[:, :2], x[:, :0], x[:, 2:])
    yield Case("split_sizes", [x], partial(split, parts=[2, 0, 5], axis=1), pieces)
    yield Case("split_fed_sizes", [x, np.array([2, 0, 5])], partial(split, axis=1), pieces)
    yield Case("split_one_part", [integers(3)], partial(split, parts=1, axis=0), gives(integers(3)))
    yield Case("split_quantized", [quantized([1, -2, 3], 0.1, 5)], partial(split, parts=2, axis=0), gives([1, -2], [3]))
    yield Case("split_and_swap", [x], lambda x: concat(split(x, 2, 0)[::-1], 0), gives(x[[2, 3, 0, 1]]))
    yield Case("split_one_used", [x], lambda x: -split(x, 2, 0)[1], gives(-x[2:]))
    overlapping = partial(splitter, origins=[(0, 0), (1, 2)], shapes=[(3, 4), (3, 3)])
    yield Case("splitter_overlapping", [x], overlapping, gives(x[:3, :4], x[1:, 2:5]))
