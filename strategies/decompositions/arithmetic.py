"""Builds unary and binary operations from simpler ones, in forms that stay accurate near zero and at infinity."""

import math
from collections.abc import Callable

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.layers.tensor.shorthands import typed_like
from netwright.strategies.decompositions.helpers import clipped, in_floats, is_quantized
from netwright.strategies.decompositions.registry import Results, decomposes

_U, _B = L.UnaryOperation, L.BinaryOperation
_Pair = Callable[[OutputSlot, OutputSlot], OutputSlot]
_HUGE = 2.0**30
"""From here on, x * x + 1 is x * x even in float64."""
_ERF_SERIES_END = 0.25
_ERF_IS_ONE = 6.0


def _log1p(x: OutputSlot) -> OutputSlot:
    small = clipped(x, -0.5, 1)
    rounded = small + 1
    return L.log(x + 1) - (rounded - 1 - small) / rounded  # less what the sum's rounding added


def _cosh(x: OutputSlot) -> OutputSlot:
    root = L.exp(abs(x) * 0.5)  # exp(x) overflows before cosh(x) does
    return root * 0.5 * root + 0.5 / root / root


def _log_of_the_excess(x: OutputSlot) -> OutputSlot:
    """Compute log(x) - log(_HUGE) where that is positive: what capping `x` takes from asinh and acosh."""
    return L.log(L.maximum(x, _HUGE) / _HUGE)


def _asinh(x: OutputSlot) -> OutputSlot:
    size = abs(x)
    capped = L.minimum(size, _HUGE)
    square = capped * capped
    return L.sign(x) * (L.log1p(capped + square / (L.sqrt(square + 1) + 1)) + _log_of_the_excess(size))


def _acosh(x: OutputSlot) -> OutputSlot:
    above = L.minimum(x, _HUGE) - 1
    return L.log1p(above + L.sqrt(above) * L.sqrt(above + 2)) + _log_of_the_excess(x)


def _other_leg(x: OutputSlot) -> OutputSlot:
    """Compute sqrt(1 - x * x), without cancelling near 1."""
    return L.sqrt((1 - x) * (1 + x))


def _round_even(x: OutputSlot) -> OutputSlot:
    below = L.floor(x)
    rest, half = x - below, below * 0.5
    return below + typed_like((rest > 0.5) | (L.equal(rest, 0.5) & (half > L.floor(half))), x)


def _erf(x: OutputSlot) -> OutputSlot:
    """Compute erf from Gelu. Small values, where that would cancel, take the Taylor series."""
    size, terms = abs(x), 9 if x.info.data_type is DataType.FLOAT64 else 5
    far = clipped(size, _ERF_SERIES_END, _ERF_IS_ONE) * math.sqrt(2)
    *factors, last = [(-1) ** n / math.factorial(n) / (2 * n + 1) * 2 / math.sqrt(math.pi) for n in range(terms)]
    square = x * x
    series = square * last
    for factor in reversed(factors[1:]):
        series = (series + factor) * square
    return L.where(size >= _ERF_SERIES_END, L.sign(x) * (L.gelu(far) / far * 2 - 1), (series + factors[0]) * x)


_OF_A_FLOAT: dict[L.UnaryOperation, Callable[[OutputSlot], OutputSlot]] = {
    _U.ABSOLUTE: lambda x: L.maximum(x, -x),
    _U.NEGATIVE: lambda x: x * -1,
    _U.SQUARE: lambda x: x * x,
    _U.RSQRT: lambda x: 1 / L.sqrt(x),
    _U.LOG1P: _log1p,
    _U.EXPM1: lambda x: L.tanh(x * 0.5) * (L.exp(x) + 1),
    _U.SIGN: lambda x: L.where(L.not_equal(x, x), x, typed_like(x > 0, x) - typed_like(x < 0, x)),
    _U.CEIL: lambda x: -L.floor(-x),
    _U.ROUND_EVEN: _round_even,
    _U.COS: lambda x: 1 - L.square(L.sin(x * 0.5)) * 2,
    _U.TAN: lambda x: L.sin(x) / L.cos(x),
    _U.ASIN: lambda x: L.atan2(x, _other_leg(x)),
    _U.ACOS: lambda x: L.atan2(_other_leg(x), x),
    _U.ATAN: lambda x: L.atan2(x, 1),
    _U.SINH: lambda x: L.tanh(x) * L.cosh(x),
    _U.COSH: _cosh,
    _U.ASINH: _asinh,
    _U.ACOSH: _acosh,
    _U.ATANH: lambda x: (L.log1p(x) - L.log1p(-x)) * 0.5,
    _U.ERF: _erf,
    _U.IS_NAN: lambda x: L.not_equal(x, x),
    _U.IS_INF: lambda x: L.equal(abs(x), math.inf),
}


def _is_signed(x: OutputSlot) -> bool:
    return x.info.data_type.integer_range[0] < 0


_OF_AN_INTEGER: dict[L.UnaryOperation, Callable[[OutputSlot], OutputSlot]] = {
    _U.ABSOLUTE: lambda x: L.maximum(x, -x) if _is_signed(x) else x,
    _U.NEGATIVE: lambda x: 0 - x,
    _U.SQUARE: lambda x: x * x,
    _U.SIGN: lambda x: clipped(x, -1 if _is_signed(x) else -math.inf, 1),
    _U.BITWISE_NOT: lambda x: sum(x.info.data_type.integer_range) - x,
}


def _holds_integers(x: OutputSlot) -> bool:
    return x.info.data_type.is_integer and not is_quantized(x)


@decomposes(L.ElementwiseUnaryDescriptor)
@in_floats
def function_of_floats(descriptor: L.ElementwiseUnaryDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Build a unary function of floats from others."""
    formula = _OF_A_FLOAT.get(descriptor.operation)
    return formula and formula(x)


@decomposes(L.ElementwiseUnaryDescriptor)
def function_of_integers(descriptor: L.ElementwiseUnaryDescriptor, x: OutputSlot) -> Results | None:
    """Build a unary function of plain integers from arithmetic."""
    formula = _OF_AN_INTEGER.get(descriptor.operation)
    return formula(x) if formula and _holds_integers(x) else None


def _has_a_minus(x: OutputSlot) -> OutputSlot:
    """Test the sign bit, which -0 has too."""
    return x + 1 / x < 0


def _atan2(y: OutputSlot, x: OutputSlot) -> OutputSlot:
    rise, run = abs(y), abs(x)
    angle = L.atan(L.where(L.equal(rise, run), L.sign(rise), rise / run))  # two zeros, or two infinities
    angle = L.where(_has_a_minus(x), math.pi - angle, angle)
    return L.where(_has_a_minus(y), -angle, angle)


def _crosses_zero(remainder: OutputSlot, divisor: OutputSlot) -> OutputSlot:
    return ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))


def _mod(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    remainder = L.fmod(a, b)
    return L.where(_crosses_zero(remainder, b), remainder + b, remainder)


def _floor_divide_floats(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    """Floor the quotient in float64, since a narrower one could round up to a whole number."""
    wide = [x if x.info.data_type is DataType.FLOAT64 else L.cast(x, DataType.FLOAT64) for x in (a, b)]
    return L.floor(L.divide(*wide))


def _floor_divide_integers(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    quotient = L.divide(a, b)
    return quotient - typed_like(_crosses_zero(a - quotient * b, b), a) if _is_signed(a) else quotient


def _divide_integers(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    floor = a // b
    return floor + typed_like((floor < 0) & L.not_equal(floor * b, a), a)


_OF_TWO_FLOATS: dict[L.BinaryOperation, _Pair] = {
    _B.SQUARED_DIFFERENCE: lambda a, b: L.square(a - b),
    _B.FLOOR_DIVIDE: _floor_divide_floats,
    _B.MOD: _mod,
    _B.FMOD: lambda a, b: L.sign(a) * (abs(a) % abs(b)),
    _B.ATAN2: _atan2,
}
_OF_TWO_INTEGERS: dict[L.BinaryOperation, _Pair] = {
    _B.SQUARED_DIFFERENCE: lambda a, b: L.square(a - b),
    _B.DIVIDE: _divide_integers,
    _B.FLOOR_DIVIDE: _floor_divide_integers,
    _B.MOD: lambda a, b: a - a // b * b,
    _B.FMOD: lambda a, b: a - L.divide(a, b) * b,
    _B.MAXIMUM: lambda a, b: L.where(a > b, a, b),
    _B.MINIMUM: lambda a, b: L.where(a > b, b, a),
}


@decomposes(L.ElementwiseBinaryDescriptor)
@in_floats
def operation_on_floats(descriptor: L.ElementwiseBinaryDescriptor, a: OutputSlot, b: OutputSlot) -> OutputSlot | None:
    """Build a binary operation on floats from others."""
    formula = _OF_TWO_FLOATS.get(descriptor.operation)
    return formula and formula(a, b)


@decomposes(L.ElementwiseBinaryDescriptor)
def operation_on_integers(descriptor: L.ElementwiseBinaryDescriptor, a: OutputSlot, b: OutputSlot) -> Results | None:
    """Build a binary operation on plain integers from others."""
    formula = _OF_TWO_INTEGERS.get(descriptor.operation)
    return formula(a, b) if formula and _holds_integers(a) else None


@decomposes(L.FakeQuantizationDescriptor)
@in_floats
def rounding_to_the_grid(grid: L.FakeQuantizationDescriptor, x: OutputSlot) -> OutputSlot:
    """Spell out fake quantization: clamp, count the steps from the low end, round, and scale back."""
    real, first, last = x.info.data_type.numpy.type, int(grid.narrow_range), 2**grid.bits - 1
    scale = (real(grid.maximum) - real(grid.minimum)) / real(last - first)
    zero_point = min(max(math.floor(float(first - real(grid.minimum) / scale) + 0.5), first), last)
    low, high = (float(real(end - zero_point) * scale) for end in (first, last))
    steps = (clipped(x, low, high) - low) * float(1 / scale)
    below = L.floor(steps)
    return (below + L.floor((steps - below) * 2)) * float(scale) + low  # halves go up; adding 0.5 would round
