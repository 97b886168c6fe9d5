"""Defines the cases for weights in GGUF's block formats."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.layers import PackedFormat, dequantize_packed
from netwright.testing.cases.case import Case
from netwright.testing.cases.definitions import gives


def cases() -> Iterator[Case]:
    for format in PackedFormat:
        values, size = format.block
        decode = partial(dequantize_packed, format=format, shape=(2, values))
        # Every scale is zero, except in MXFP4, where every value is.
        yield Case(f"packed_{format}_zeros", [np.zeros(2 * size, np.uint8)], decode, gives(np.zeros((2, values))))
    low = np.arange(16, dtype=np.uint8)
    block = np.concatenate([np.array([0.5], "<f2").view(np.uint8), low + 16 * low[::-1]])
    decode = partial(dequantize_packed, format="q4_0", shape=32, data_type="float16")
    yield Case("packed_nibbles", [block], decode, gives(np.r_[low, low[::-1]] / 2 - 4))
