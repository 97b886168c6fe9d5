"""Computes functions of quantized elements by table, as LiteRT does. Tables for 16 bits are interpolated."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call
from netwright.backends.reference.quantized import rounded, saturate
from netwright.core import Array, DataType, Rounding


def _sigmoid_table() -> Array:
    """sigmoid(i / 24) in steps of 2 ** -16, each moved by half the error of interpolating after it."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(start + (middle - (start + end) / 2) / 2), 65535).astype(np.int64)


_SIGMOID = _sigmoid_table()


def apply(call: Call[Any], function: Callable[[Array], Array], x: Array) -> Array | None:
    """Apply a real `function` as LiteRT's table of it does, or return None for types that have no table.

    For 8 bits a table has an entry for every input, so the function is simply computed and rounded.
    """
    if call.bits == 8:
        steps = function(x.astype(np.float32) * call.scale()) * (1 / call.output_scale)
        return rounded(np.nan_to_num(steps), Rounding.HALF_AWAY)
    if call.output.data_type is not DataType.INT16 or call.output_zero_point or call.quantization().zero_point:
        return None
    return look_up(make_table(function, call.scale(), 0, call.output_scale), x)


def make_table(
    function: Callable[[Array], Array], scale: np.floating[Any], zero_point: int, step: np.floating[Any]
) -> Array:
    """Sample `function` 513 times over the range of int16, in output steps of `step`.

    Each sample is moved by half the error of interpolating after it. The arithmetic has the precision of `scale`.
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
    """Interpolate in a `make_table`. The upper 9 bits of a saturated `x` pick a sample, and the lower 7 blend."""
    x = fp.clamp(x, 16)
    index = 256 + (x >> 7)
    slope = (table[index + 1] - table[index]).astype(np.int16)
    return np.asarray(table[index] + ((slope * (x & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)


def sigmoid(x: Array, scale: float) -> Array:
    """Compute `sigmoid(x * scale)` in steps of 2 ** -15."""
    x = _in_table_steps(x, scale)
    upper = _interpolated(np.abs(x), 9, 0x7FFF << 10)
    return np.asarray(np.where(x >= 0, upper + 512, (1 << 25) - upper + 511) >> 10)


def tanh(x: Array, scale: float) -> Array:
    """Compute `tanh(x * scale)` in steps of 2 ** -15, as 2 * sigmoid(2 * x) - 1."""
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
