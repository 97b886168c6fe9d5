"""Writes each elementwise formula once, for any backend that generates code.

A backend supplies a `Value` whose operators emit its instructions. NaN and infinity behave as in CpuRef.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

import attrs

from netwright import layers as L
from netwright.core import Array, BaseDescriptor
from netwright.layers import ActivationFunction as F
from netwright.layers import BinaryOperation as B
from netwright.layers import UnaryOperation as U


class Value(Protocol):
    """One or more floats in generated code: what a formula may use. `netwright.backends.cpu.Vector` explains each."""

    def __add__(self, other: Self | float, /) -> Self: ...
    def __sub__(self, other: Self | float, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __truediv__(self, other: Self | float, /) -> Self: ...
    def __rtruediv__(self, other: float, /) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def filled(self, other: float, /) -> Self: ...
    def multiply_add(self, factor: Self | float, addend: Self | float, /) -> Self: ...
    def floor(self) -> Self: ...
    def ceil(self) -> Self: ...
    def round_even(self) -> Self: ...
    def sqrt(self) -> Self: ...
    def log(self) -> Self: ...
    def expm1(self) -> Self: ...
    def sin(self) -> Self: ...
    def cos(self) -> Self: ...
    def tan(self) -> Self: ...
    def maximum(self, other: Self | float, /) -> Self: ...
    def minimum(self, other: Self | float, /) -> Self: ...

    def exp(self) -> Self:
        """The exponential. Results under 2e-38 may be zero."""

    def if_below(self, limit: float, then: Self | float, otherwise: Self | float, /) -> Self: ...
    def if_above(self, limit: float, then: Self | float, otherwise: Self | float, /) -> Self:
        """`then` where the value exceeds `limit`, which NaN does not."""


V = TypeVar("V", bound=Value)
ELEMENTWISE = L.ActivationDescriptor, L.ElementwiseUnaryDescriptor, L.ElementwiseBinaryDescriptor, L.PreluDescriptor
MOST_WHOLE_EXPONENT = 32
"""Each multiplication of `power` rounds."""

# Minimax fits. erf(x) is x * P(x * x) / Q(x * x) up to 4, and just over 1 there.
_ERF_P = 1.1283793, 0.19355063, 0.053102348, 0.0038835454, 0.00028456410, 1.9866552e-06
_ERF_Q = 1, 0.5048623, 0.115352154, 0.015207656, 0.0011856081, 3.741876e-05
# The normal distribution's tail beyond x is P(x) ** -16, in the form of Abramowitz and Stegun's 7.1.28.
_TAIL_P = 1.0442739, 0.05207292, 0.022088932, 0.0034006713, 5.7431316e-05, 4.4700857e-05, 6.4472956e-06
_GELU_SLOPE = math.sqrt(8 / math.pi)


def polynomial(x: V, coefficients: Sequence[float]) -> V:
    """Emit `c[0] + c[1] * x + c[2] * x**2 + ...`, by Horner's rule."""
    total = x.filled(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def log1p_series(x: V, terms: int) -> V:
    """Emit `log(1 + x)` as `2 * (r + r**3 / 3 + r**5 / 5 + ...)`, where `r = x / (x + 2)`.

    Float32 needs 4 terms from -0.3 to 0.42, and 7 up to 1.
    """
    ratio = x / (x + 2)
    return ratio * polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])


def power(x: V, exponent: float) -> V:
    """Emit `x ** exponent`. The exponent is finite, and within `MOST_WHOLE_EXPONENT` of 0 if it is whole."""
    if exponent % 1:
        base = x.if_above(-math.inf, x, -x)  # of the negative numbers, only infinity has such powers
        return power(base.sqrt(), 2 * exponent) if abs(exponent) in (0.5, 1.5) else _exp(base.log() * exponent)
    if exponent < 0:
        return power(1 / x, -exponent)
    if exponent < 2:
        return x if exponent else x.filled(1)
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _exp(x: V) -> V:
    """The exponential, right down to the least subnormal number."""
    root = (x * 0.5).exp()
    return root * root


def _log1p(x: Value) -> Value:
    total = x + 1
    lost = (x - (total - 1)) / total  # the rounding of the sum, times the logarithm's slope
    return total.log() + abs(x).if_below(1, lost, 0)


def _tanh(x: Value) -> Value:
    grown = (x + x).minimum(20).expm1()  # beyond that, the result is 1
    return grown / (grown + 2)


def _elu(x: Value, alpha: float) -> Value:
    return x.if_above(0, x, x.expm1() * alpha)


def _mish(x: Value) -> Value:
    grown = _exp(x.minimum(20))  # beyond that, the factor is 1
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


def _erf(x: Value) -> Value:
    x = x.maximum(-4).minimum(4)
    square = x * x
    return (x * polynomial(square, _ERF_P) / polynomial(square, _ERF_Q)).maximum(-1).minimum(1)


def _gelu(x: Value) -> Value:
    size = abs(x.minimum(10))  # from there on the result is x, infinity included
    return x.maximum(0) - size / power(polynomial(size, _TAIL_P), 16)


def _gelu_tanh(x: Value) -> Value:
    return x / ((x * polynomial(x * x, (-_GELU_SLOPE, -_GELU_SLOPE * 0.044715))).exp() + 1)


_ACTIVATIONS: dict[F, Callable[[Value, float, float], Value]] = {
    F.RELU: lambda x, a, b: x.maximum(0),
    F.BOUNDED_RELU: lambda x, a, b: x.maximum(a).minimum(b),
    F.LEAKY_RELU: lambda x, a, b: x.if_above(0, x, x * a),
    F.THRESHOLDED_RELU: lambda x, a, b: x.if_above(a, x, 0),
    F.LINEAR: lambda x, a, b: x * a + b,
    F.SOFT_RELU: lambda x, a, b: x.maximum(0) + log1p_series((-abs(x)).exp(), 7),
    F.SIGMOID: lambda x, a, b: 1 / ((-x).exp() + 1),
    F.HARD_SIGMOID: lambda x, a, b: (x * a + b).maximum(0).minimum(1),
    F.TANH: lambda x, a, b: _tanh(x * b) * a,
    F.SOFTSIGN: lambda x, a, b: x / (abs(x) + 1),
    F.ELU: lambda x, a, b: _elu(x, a),
    F.SELU: lambda x, a, b: _elu(x, a) * b,
    F.CELU: lambda x, a, b: x.maximum(0) + ((x / a).expm1() * a).minimum(0),
    F.SWISH: lambda x, a, b: x / ((x * -a).exp() + 1),
    F.HARD_SWISH: lambda x, a, b: x * ((x + 3).maximum(0).minimum(6) * (1 / 6)),
    F.MISH: lambda x, a, b: _mish(x),
    F.GELU: lambda x, a, b: _gelu(x),
    F.GELU_TANH: lambda x, a, b: _gelu_tanh(x),
}
_UNARY: dict[U, Callable[[Value], Value]] = {
    U.ABSOLUTE: abs,
    U.NEGATIVE: lambda x: -x,
    U.SQUARE: lambda x: x * x,
    U.SQRT: lambda x: x.sqrt(),
    U.RSQRT: lambda x: 1 / x.sqrt(),
    U.EXP: _exp,
    U.EXPM1: lambda x: x.expm1(),
    U.LOG: lambda x: x.log(),
    U.LOG1P: _log1p,
    U.ERF: _erf,
    U.SIN: lambda x: x.sin(),
    U.COS: lambda x: x.cos(),
    U.TAN: lambda x: x.tan(),
    U.SIGN: lambda x: x.if_above(0, 1, x.if_below(0, -1, abs(x))),
    U.FLOOR: lambda x: x.floor(),
    U.CEIL: lambda x: x.ceil(),
    U.ROUND_EVEN: lambda x: x.round_even(),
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
        case L.PreluDescriptor():
            return lambda x, alpha: x.if_below(0, x * alpha, x)
    return None


Formulas = Callable[[BaseDescriptor], Callable[..., Value] | None]
"""`formula`, or a backend's extension of it."""


def evaluate(descriptor: BaseDescriptor, *inputs: V, formulas: Formulas = formula) -> V:
    """Emit a layer that has a formula."""
    function: Callable[..., V] | None = formulas(descriptor)  # type: ignore[assignment]
    assert function is not None
    return function(*inputs)


def is_power(descriptor: BaseDescriptor) -> bool:
    """Whether the layer raises one input to the power of the other."""
    return isinstance(descriptor, L.ElementwiseBinaryDescriptor) and descriptor.operation is B.POWER


@attrs.frozen
class Link:
    """One layer of a chain. A chain's values are numbered: first its inputs, and then each link's result."""

    descriptor: BaseDescriptor
    operands: tuple[int, ...]
    exponent: float | None = None
    """That of a power, which is part of its formula."""

    @staticmethod
    def of(descriptor: BaseDescriptor, constants: Sequence[Array | None], formulas: Formulas = formula) -> Link | None:
        """The layer as a chain of its own, if it can be one. `constants` has an entry for each input."""
        if is_power(descriptor) and constants[1] is not None and constants[1].size == 1:
            exponent = float(constants[1].item())
            if exponent % 1 > 0 or abs(exponent) <= MOST_WHOLE_EXPONENT:
                return Link(descriptor, (0,), exponent)
        return Link(descriptor, tuple(range(len(constants)))) if formulas(descriptor) else None


def evaluate_chain(links: Sequence[Link], inputs: Sequence[V | Callable[[], V]], formulas: Formulas = formula) -> V:
    """Emit a chain, and return its last value.

    An input may be a function that loads it. That is called where a link reads it, so it takes no register before.
    """
    values = list(inputs)

    def read(number: int) -> V:
        return value() if callable(value := values[number]) else value

    for link in links:
        operands = list(map(read, link.operands))
        if link.exponent is None:
            values.append(evaluate(link.descriptor, *operands, formulas=formulas))
        else:
            values.append(power(operands[0], link.exponent))
    return read(-1)
