"""Defines the cases for weights that are quantized in blocks."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright.core import Array, OutputSlot
from netwright.layers import PackedFormat, dequantize_packed, packed_weights
from netwright.testing.cases.case import Case
from netwright.testing.cases.definitions import gives


def cases() -> Iterator[Case]:
    for format in (each for each in PackedFormat if not each.is_plain):
        values, size = format.block
        decode = partial(dequantize_packed, format=format, shape=(2, values))
        # Every scale is zero, except in MXFP4, where every value is.
        yield Case(f"packed_{format}_zeros", [np.zeros(2 * size, np.uint8)], decode, gives(np.zeros((2, values))))
    low = np.arange(16, dtype=np.uint8)
    block = np.concatenate([np.array([0.5], "<f2").view(np.uint8), low + 16 * low[::-1]])
    decode = partial(dequantize_packed, format="q4_0", shape=32, data_type="float16")
    yield Case("packed_nibbles", [block], decode, gives(np.r_[low, low[::-1]] / 2 - 4))
    for bits in (2, 4, 8):
        for is_signed in (True, False):
            # Rows of five start in the middle of a byte, and their second block is short.
            integers = (np.arange(15).reshape(3, 5) * 37 % 2**bits - 2 ** (bits - 1) * is_signed).astype(
                np.int8 if is_signed else np.uint8
            )
            scales, points = np.array([[0.5, 2], [-1, 0.25], [4, 1]], np.float32), np.array([[1, 0], [0, 1], [1, 1]])
            expected = (integers - points[:, [0, 0, 0, 0, 1]]) * scales[:, [0, 0, 0, 0, 1]]
            build = partial(_scaled, integers=integers, scales=scales, points=points, bits=bits)
            name = f"blocks_of_{'int' if is_signed else 'uint'}{bits}"
            yield Case(name, [np.full((3, 5), 2, np.float32)], build, gives(2 * expected))


def _scaled(x: OutputSlot, integers: Array, scales: Array, points: Array, bits: int) -> OutputSlot:
    return x * packed_weights(x.network, integers, scales, points, bits=bits, block_shape=(1, 4))
