"""LiteRT's interpolated tables for functions of 16-bit integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.quantized import rounded, saturate
from netwright.core import Array, DataType, Rounding


def _sigmoid_table() -> Array:
    """sigmoid(i / 24) in steps of 2 ** -16, each moved by half the error of interpolating after it."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 65535).astype(np.int64)


_SIGMOID = _sigmoid_table()


def make_table(
    function: Callable[[Array], Array], scale: np.floating[Any], zero_point: int, step: np.floating[Any]
) -> Array:
    """513 samples over the range of int16, in output steps of `step`, each moved by half the error after it.

    The arithmetic has the precision of `scale`.
    """
    real = type(scale)
    low, high = scale * (-32768 - zero_point), scale * (32767 - zero_point)
    spacing, inverse = (high - low) / 512, 65536 / (step * 32767 - step * -32768)
    points = low + np.arange(513, dtype=real) * spacing
    values = function(points) * inverse
    samples = _round(values[:-1]).astype(real)
    errors = _round((values[1:] + samples) / 2) - _round(function(points[:-1] + spacing / 2) * inverse)
    last = _round(function(np.array([high])) * inverse)
    return saturate(np.nan_to_num(np.append(samples - _round(errors / 2), last)), DataType.INT16).astype(np.int64)


def look_up(table: Array, x: Array) -> Array:
    """The upper 9 bits of a saturated `x` pick a sample, and the lower 7 interpolate."""
    x = fp.clamp(x, 16)
    index = 256 + (x >> 7)
    slope = (table[index + 1] - table[index]).astype(np.int16)
    return np.asarray(table[index] + ((slope * (x & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)


def sigmoid(x: Array, scale: float) -> Array:
    """In steps of 2 ** -15."""
    x = _in_table_steps(x, scale)
    upper = _interpolated(np.abs(x), 9, 0x7FFF << 10)
    return np.asarray(np.where(x >= 0, upper + 512, (1 << 25) - upper + 511) >> 10)


def tanh(x: Array, scale: float) -> Array:
    """In steps of 2 ** -15, as 2 * sigmoid(2 * x) - 1."""
    x = _in_table_steps(x, scale)
    upper = _interpolated(np.abs(x), 8, 0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(x >= 0, upper + 128, 127 - upper) >> 8)


def _in_table_steps(x: Array, scale: float) -> Array:
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return np.asarray((x * int(multiplier) + (1 << shift >> 1)) >> shift)


def _interpolated(x: Array, fraction_bits: int, beyond: int) -> Array:
    index = np.minimum(x >> fraction_bits, 254)
    low, high = _SIGMOID[index], _SIGMOID[index + 1]
    between = (low << fraction_bits) + (x & ((1 << fraction_bits) - 1)) * (high - low)
    return np.where(x >> fraction_bits > index, beyond, between)


def _round(x: Array) -> Array:
    return rounded(x, Rounding.HALF_AWAY)
