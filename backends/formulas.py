"""Each elementwise formula, written once for any backend that generates code.

A backend supplies a `Value` whose operators emit its instructions. NaN and infinity behave as in CpuRef.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

from netwright import layers as L
from netwright.core import BaseDescriptor
from netwright.layers import ActivationFunction as F
from netwright.layers import BinaryOperation as B
from netwright.layers import UnaryOperation as U


class Value(Protocol):
    """One or more floats in generated code."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __truediv__(self, other: Self | float, /) -> Self: ...
    def __rtruediv__(self, other: float, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def sqrt(self) -> Self: ...
    def exp(self) -> Self: ...
    def expm1(self) -> Self: ...
    def maximum(self, other: Self | float, /) -> Self: ...
    def minimum(self, other: Self | float, /) -> Self: ...

    def if_above(self, limit: float, then: Self | float, otherwise: Self | float, /) -> Self:
        """`then` where the value exceeds `limit`, which NaN does not."""


V = TypeVar("V", bound=Value)
ELEMENTWISE = L.ActivationDescriptor, L.ElementwiseUnaryDescriptor, L.ElementwiseBinaryDescriptor


def polynomial(x: V, coefficients: Sequence[float]) -> V:
    """`c[0] * x + c[1] * x**2 + ...`"""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = (total + coefficient) * x
    return total


def _sigmoid(x: Value) -> Value:
    small = (-abs(x)).exp()  # cannot overflow
    return x.if_above(0, 1, small) / (small + 1)


def _tanh(x: Value) -> Value:
    shrunk = (abs(x) * -2).expm1()
    return x.if_above(0, -shrunk, shrunk) / (shrunk + 2)


def _elu(x: Value, alpha: float) -> Value:
    return x.if_above(0, x, x.expm1() * alpha)


def _mish(x: Value) -> Value:
    grown = x.minimum(20).exp()  # beyond that, the factor is 1
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


def _gelu(x: Value) -> Value:
    """With erfc from Abramowitz and Stegun's 7.1.26, which is good to 1.5e-7."""
    t = 1 / (abs(x) * (0.3275911 / math.sqrt(2)) + 1)
    series = polynomial(t, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429))
    tail = series * (x * x * -0.5).exp() * 0.5
    return x * x.if_above(0, -tail + 1, tail)


_ACTIVATIONS: dict[F, Callable[[Value, float, float], Value]] = {
    F.RELU: lambda x, a, b: x.maximum(0),
    F.BOUNDED_RELU: lambda x, a, b: x.maximum(a).minimum(b),
    F.LEAKY_RELU: lambda x, a, b: x.if_above(0, x, x * a),
    F.THRESHOLDED_RELU: lambda x, a, b: x.if_above(a, x, 0),
    F.LINEAR: lambda x, a, b: x * a + b,
    F.SIGMOID: lambda x, a, b: _sigmoid(x),
    F.HARD_SIGMOID: lambda x, a, b: (x * a + b).maximum(0).minimum(1),
    F.TANH: lambda x, a, b: _tanh(x * b) * a,
    F.SOFTSIGN: lambda x, a, b: x / (abs(x) + 1),
    F.ELU: lambda x, a, b: _elu(x, a),
    F.SELU: lambda x, a, b: _elu(x, a) * b,
    F.CELU: lambda x, a, b: x.maximum(0) + ((x / a).expm1() * a).minimum(0),
    F.SWISH: lambda x, a, b: x * _sigmoid(x * a),
    F.HARD_SWISH: lambda x, a, b: x * (x + 3).maximum(0).minimum(6) / 6,
    F.MISH: lambda x, a, b: _mish(x),
    F.GELU: lambda x, a, b: _gelu(x),
    F.GELU_TANH: lambda x, a, b: x * _sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)),
}
_UNARY: dict[U, Callable[[Value], Value]] = {
    U.ABSOLUTE: abs,
    U.NEGATIVE: lambda x: -x,
    U.SQUARE: lambda x: x * x,
    U.SQRT: lambda x: x.sqrt(),
    U.RSQRT: lambda x: 1 / x.sqrt(),
    U.EXP: lambda x: x.exp(),
}
_BINARY: dict[B, Callable[[Value, Value], Value]] = {
    B.ADD: lambda x, y: x + y,
    B.SUBTRACT: lambda x, y: x - y,
    B.MULTIPLY: lambda x, y: x * y,
    B.DIVIDE: lambda x, y: x / y,
    B.MAXIMUM: lambda x, y: x.maximum(y),
    B.MINIMUM: lambda x, y: x.minimum(y),
    B.SQUARED_DIFFERENCE: lambda x, y: (x - y) * (x - y),
}


def formula(descriptor: BaseDescriptor) -> Callable[..., Value] | None:
    """The layer as a function of one `Value` for each input, or None if there is no formula for it."""
    match descriptor:
        case L.ActivationDescriptor(function=function, alpha=alpha, beta=beta) if function in _ACTIVATIONS:
            return lambda x: _ACTIVATIONS[function](x, alpha, beta)
        case L.ElementwiseUnaryDescriptor():
            return _UNARY.get(descriptor.operation)
        case L.ElementwiseBinaryDescriptor():
            return _BINARY.get(descriptor.operation)
    return None


def evaluate(descriptor: BaseDescriptor, *inputs: V) -> V:
    """Emit a layer that has a `formula`."""
    function: Callable[..., V] | None = formula(descriptor)  # type: ignore[assignment]
    assert function is not None
    return function(*inputs)
