"""Defines the cases for quantizing, dequantizing and each kind of rounding."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, Quantization, Requantization
from netwright.testing.cases.case import Case, integers, quantized
from netwright.testing.cases.definitions import floats, gives


def cases() -> Iterator[Case]:
    ties, halves = floats(0.25, 0.75, -1.25, 1e9, -math.inf, math.nan), Quantization(0.5, 10)
    yield Case("quantize", [ties], partial(L.quantize, quantization=halves), gives([11, 12, 7, 127, -128, 10]))
    even = partial(L.quantize, quantization=halves, data_type="uint8", rounding="half_even")
    yield Case("quantize_half_even", [ties], even, gives([10, 12, 8, 255, 0, 10]))
    rows, stored = Quantization([0.5, 2], [0, 1], axis=0), np.array([[2, -4], [3, -2]], np.int16)
    real = floats([1, -2], [4, -6])
    yield Case("quantize_per_axis", [real], partial(L.quantize, quantization=rows, data_type="int16"), gives(stored))
    yield Case("dequantize_per_axis", [ConstTensor(stored, rows)], L.dequantize, gives(real))
    yield Case("quantize_again", [quantized([3, 9], 1, 3)], partial(L.quantize, quantization=halves), gives([10, 22]))
    yield Case("dequantize_to_float16", [quantized(7, 0.5, 3)], partial(L.dequantize, data_type="float16"), gives(2))
    yield Case("dequantize_float16", [real.astype(np.float16)], L.dequantize, gives(real))
    yield Case("reinterpret", [stored], lambda x: L.dequantize(L.reinterpret(x, rows)), gives(real))
    yield Case("reinterpret_as_plain", [ConstTensor(stored, rows)], L.reinterpret, gives(stored))
    # Four points 1 apart from -0.75 move to -1, 0, 1, 2, and three points 1.5 apart to -1.5, 0, 1.5.
    values, grid = floats(-5, -0.4, 0.6, 1.7, 5), partial(L.fake_quantize, minimum=-0.75, maximum=2.25, bits=2)
    yield Case("fake_quantize", [values], grid, gives([-1, 0, 1, 2, 2]))
    yield Case(
        "fake_quantize_bytes", [values], partial(L.fake_quantize, minimum=0, maximum=255), gives([0, 0, 1, 2, 5])
    )
    yield Case("fake_quantize_narrow", [values], partial(grid, narrow_range=True), gives([-1.5, 0, 0, 1.5, 1.5]))
    yield from _roundings()
    yield from _computed_scales()


def _roundings() -> Iterator[Case]:
    """Take a quarter of each sum in each rounding. Rounding twice takes 5 to 2.5, then 3, then 1.5, then 2."""
    sums, weights = quantized([[2], [5], [-2], [-6], [10]], 1), quantized([[1]], 1)
    for rounding, steps in {
        "half_away": [1, 1, -1, -2, 3],
        "half_even": [0, 1, 0, -2, 2],
        "fixed_point": [1, 2, -1, -2, 3],
        "fixed_point_once": [1, 1, 0, -1, 3],
    }.items():
        layer = partial(L.fully_connected, weights=weights, requantize=Requantization(Quantization(4), None, rounding))
        yield Case(f"sums_{rounding}", [sums], layer, gives(np.reshape(steps, (5, 1))))


def _computed_scales() -> Iterator[Case]:
    spanning = [np.array([0, 52, 255]), np.array(2), np.array(50)]
    yield Case("dynamic_quantize", [floats(-100, 5, 410)], L.dynamic_quantize, lambda _: spanning)
    zeros = [np.zeros(2), np.array(1), np.array(0)]
    yield Case("dynamic_quantize_zeros", [floats(0, 0)], L.dynamic_quantize, lambda _: zeros)
    for depth in (5, 2000):  # the longer sums have more digits than float32
        left = integers(2, 3, depth, low=200, high=255, dtype=np.uint8)
        right = integers(depth, 4, low=100, high=127, dtype=np.int8)
        yield Case(
            f"integer_matmul_{depth}",
            [left, right, np.array(3, np.uint8), integers(4, dtype=np.int8)],
            L.integer_matmul,
            lambda a, b, a_zero, b_zero: (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero),
        )
    # The steps are [[0, 1], [2, 252]], with a column of padding on the left, and [[1, 2]] and [[-228, 27]].
    image, kernels = np.array([3, 4, 5, 255], np.uint8), np.array([1, 2, -128, 127], np.int8)
    sums = np.array([[[[0, 0], [2, 27]], [[4, 54], [506, 6348]]]], np.int32)
    for layout, order in ("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2)):
        convolve = partial(
            L.integer_convolution2d,
            weights=kernels.reshape(2, 1, 2, 1).transpose(order),
            input_zero_point=np.uint8(3),
            weights_zero_point=np.array([0, 100], np.int8),
            padding=((0, 0), (1, 0)),
            layout=layout,
        )
        inputs = [image.reshape(1, 2, 2, 1).transpose(order)]
        yield Case(f"integer_convolution2d_{layout}", inputs, convolve, gives(sums.transpose(order)))
    # Each channel is a group, whose two taps meet columns 0 and 2, and then 2 and 4.
    taps = np.array([1, 2, 3, -4], np.int8).reshape(2, 1, 2, 1)
    spread = partial(L.integer_convolution2d, weights=taps, strides=2, dilations=(1, 2), groups=2)
    row = np.arange(10, dtype=np.int8).reshape(1, 1, 5, 2)
    yield Case("integer_convolution2d_groups", [row], spread, gives(np.array([[[[8, -17], [20, -21]]]], np.int32)))
