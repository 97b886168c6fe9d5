"""The fixed-point arithmetic of LiteRT and gemmlowp, bit for bit, on int64 arrays.

A number of `bits` bits with `integer_bits` before the point stands for `raw / 2 ** (bits - 1 - integer_bits)`.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.core import Array

Integers: TypeAlias = Array | int


class Multiplier(NamedTuple):
    """A real factor held in integers, `significand * 2 ** (shift - 31)`, for a tensor or for each channel."""

    significand: Integers
    shift: Integers

    def shifted(self, exponent: Integers) -> "Multiplier":
        """This multiplier times `2 ** exponent`."""
        return Multiplier(self.significand, self.shift + exponent)

    def narrowed(self) -> tuple[Array, Integers]:
        """The significand in 16 bits, and the shift."""
        return np.minimum(_shift_half_up(self.significand, 16), _largest(16)), self.shift


def quantize_multiplier(real: ArrayLike) -> Multiplier:
    """The nearest multiplier with a significand from 2 ** 30 to 2 ** 31 - 1. Below 2 ** -32 it is zero."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    significand = np.trunc(fraction * 2.0**31 + np.copysign(0.5, fraction)).astype(np.int64)
    carries = significand == 2**31
    significand, shift = significand >> carries, shift.astype(np.int64) + carries
    return Multiplier(np.where(shift < -31, 0, significand), np.where(shift < -31, 0, shift))


def multiply(x: Integers, multiplier: Multiplier) -> Array:
    """`x * multiplier`, rounded twice: in the high multiply, and in the shift."""
    significand, shift = multiplier
    raised = clamp(_wide(x) << np.clip(shift, 0, 31), 32)
    return rounding_shift_right(high_multiply(raised, significand), np.maximum(-shift, 0))


def multiply_ties_up(x: Integers, multiplier: Multiplier) -> Array:
    """`multiply` as LiteRT's matrix library does it, whose last shift rounds ties upwards."""
    significand, shift = multiplier
    return _shift_half_up(high_multiply(_wide(x) << np.maximum(shift, 0), significand), np.maximum(-shift, 0))


def multiply_once(x: Integers, multiplier: Multiplier) -> Array:
    """`x * multiplier`, rounded once with ties upwards."""
    return _shift_half_up(_wide(x) * multiplier.significand, 31 - multiplier.shift)


def multiply_wide(x: Integers, multiplier: Multiplier) -> Array:
    """`multiply_once` for sums of up to 48 bits, which leave room for only 16 bits of the significand."""
    significand, shift = multiplier.narrowed()
    return _shift_half_up(_wide(x) * significand, 15 - shift)


def rescale(x: Integers, real: ArrayLike) -> Array:
    """`multiply` by the multiplier nearest to `real`."""
    return multiply(x, quantize_multiplier(real))


def high_multiply(a: Integers, b: Integers, bits: int = 32) -> Array:
    """The saturating, rounding, doubling high multiply: the product of two fixed-point numbers."""
    return np.asarray(np.minimum(_shift_half_up(_wide(a) * b, bits - 1), _largest(bits)))


def rounding_shift_right(x: Integers, exponent: Integers) -> Array:
    """`x / 2 ** exponent`, with ties away from zero."""
    half = (1 << _wide(exponent)) >> 1
    return np.asarray((x + half - ((_wide(x) < 0) & (half > 0))) >> exponent)


def saturating_shift_left(x: Integers, exponent: Integers, bits: int = 32) -> Array:
    """`x * 2 ** exponent`. A negative exponent rounds as `rounding_shift_right` does."""
    return clamp(rounding_shift_right(_wide(x) << np.maximum(exponent, 0), np.maximum(-exponent, 0)), bits)


def clamp(x: Integers, bits: int) -> Array:
    """Saturate to a signed integer of `bits` bits."""
    return np.asarray(np.clip(x, -_largest(bits) - 1, _largest(bits)))


def bit_length(x: Integers) -> Array:
    """How many bits each positive integer needs, like `int.bit_length`."""
    return _wide(np.frexp(x)[1])


def constant(value: float, integer_bits: int = 0, bits: int = 32) -> int:
    """A real number in fixed point. Narrow constants are rounded from the 32-bit ones."""
    return int(rounding_shift_right(round(value * 2 ** (31 - integer_bits)), 32 - bits))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """exp(x) for x <= 0, with no integer bits: a polynomial within a quarter, times a factor for each higher bit."""
    fraction_bits, x = bits - 1 - integer_bits, _wide(x)
    quarter = 1 << (fraction_bits - 2)
    within = (x & (quarter - 1)) - quarter
    result = _exp_within_quarter(saturating_shift_left(within, integer_bits, bits), bits)
    for exponent in range(-2, min(integer_bits, 5)):
        scaled = high_multiply(result, constant(math.exp(-(2.0**exponent)), 0, bits), bits)
        result = np.where((within - x) >> (fraction_bits + exponent) & 1, scaled, result)
    return np.where(x == 0, _largest(bits), np.where(x < -(32 << fraction_bits), 0, result))


def one_over_one_plus(x: Array, bits: int = 32) -> Array:
    """1 / (1 + x) for x from 0 to 1. Neither has integer bits."""
    return saturating_shift_left(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """For a positive 32-bit x: r without integer bits and n, such that 1 / x is `r / 2 ** n`."""
    headroom = 32 - bit_length(x)
    return one_over_one_plus((_wide(x) << headroom) - 2**31), integer_bits - headroom


def logarithm(x: Array, integer_bits: int, result_bits: int) -> Array:
    """log(x) for a 32-bit x >= 1: a multiple of log(2), plus a Pade approximant about the fourth root of 1/2."""
    root_half, centre, bits = constant(0.5**0.5), constant(0.5**0.25), result_bits + 1
    length, lowered_length = bit_length(x), bit_length(high_multiply(x, root_half))
    raised = saturating_shift_left(high_multiply(x << (31 - length), root_half), 1)
    r = np.minimum(raised, saturating_shift_left(x, 31 - lowered_length))
    quarters = np.maximum(4 * length - 3, 4 * lowered_length - 1) + 4 * (integer_bits - 31)
    p, q = _shift_half_up(r + centre, 1), 2 * (r - centre)
    square = high_multiply(q, q)
    numerator = high_multiply(q, r) + high_multiply(high_multiply(q, square), 117049297)
    denominator = high_multiply(p, 1057819769 + q + high_multiply(square, 127690142)) + high_multiply(q, 638450708)
    fraction = high_multiply(rounding_shift_right(numerator, bits), one_over_one_plus(denominator))
    return saturating_shift_left(high_multiply(quarters << (29 - bits), constant(math.log(2))) + fraction, 1)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """1 / (1 + exp(-x)), with no integer bits."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(_wide(x)), integer_bits, bits), bits)
    return np.where(x == 0, 1 << (bits - 2), np.where(x > 0, upper, _largest(bits) - upper))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """tanh(x), with no integer bits."""
    power = exp_of_negative(-np.abs(_wide(x)), integer_bits + 1, bits)
    return np.asarray(np.sign(x) * saturating_shift_left(_two_over_one_plus(power, bits) - (1 << (bits - 3)), 2, bits))


def inverse_sqrt(x: Integers) -> Multiplier:
    """1 / sqrt(x) for a 32-bit integer, by five steps of Newton's method. Zero counts as one."""
    given = _wide(x)
    x = np.maximum(given, 2)
    pairs = (29 - bit_length(x)) // 2
    x = np.where(pairs < 0, x >> np.maximum(-2 * pairs, 0), x << np.maximum(2 * pairs, 0))
    half, root = rounding_shift_right(x >> 1, 1), np.full_like(x, constant(1, 3))
    for _ in range(5):
        cube = saturating_shift_left(high_multiply(high_multiply(root, root), root), 6)
        root = saturating_shift_left(high_multiply(constant(1.5, 3), root) - high_multiply(half, cube), 3)
    root, shift = high_multiply(root, constant(math.sqrt(0.5))), pairs - 11
    return Multiplier(
        np.where(given <= 1, _largest(32), root << np.maximum(shift, 0)), np.where(given <= 1, 0, np.minimum(shift, 0))
    )


def _exp_within_quarter(x: Array, bits: int) -> Array:
    """exp(x) for x from -1/4 to 0, by Taylor's series about -1/8."""
    centre, x = constant(math.exp(-1 / 8), 0, bits), x + (1 << (bits - 4))
    square = high_multiply(x, x, bits)
    higher = rounding_shift_right(high_multiply(square, square, bits), 2) + high_multiply(square, x, bits)
    series = x + rounding_shift_right(high_multiply(higher, constant(1 / 3, 0, bits), bits) + square, 1)
    return clamp(centre + high_multiply(centre, series, bits), bits)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """2 / (1 + x) with two integer bits, by three steps of Newton's method."""
    half = _shift_half_up(_wide(x) + _largest(bits), 1)
    result = constant(48 / 17, 2, bits) + high_multiply(half, constant(-32 / 17, 2, bits), bits)
    for _ in range(3):
        error = (1 << (bits - 3)) - high_multiply(half, result, bits)
        result = result + saturating_shift_left(high_multiply(result, error, bits), 2, bits)
    return result


def _shift_half_up(x: Integers, exponent: Integers) -> Array:
    """`x / 2 ** exponent`, with ties upwards."""
    return np.asarray((x + ((1 << _wide(exponent)) >> 1)) >> exponent)


def _largest(bits: int) -> int:
    return (1 << (bits - 1)) - 1


def _wide(x: ArrayLike) -> Array:
    return np.asarray(x, np.int64)
