"""Declares mathematical functions of each element."""

import operator
from collections.abc import Callable
from enum import auto
from typing import Any

import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    Choice,
    DataType,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder, builder_for
from netwright.layers.checks import require_boolean, require_indices, require_numeric, require_real
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "ElementwiseUnaryDescriptor",
    "UnaryOperation",
    "absolute",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitwise_not",
    "ceil",
    "cos",
    "cosh",
    "elementwise_unary",
    "erf",
    "exp",
    "expm1",
    "floor",
    "is_inf",
    "is_nan",
    "log",
    "log1p",
    "logical_not",
    "negative",
    "round_even",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
]


class UnaryOperation(Choice):
    """A function of `elementwise_unary`. Each member computes what the builder of its name does."""

    ABSOLUTE = auto()
    NEGATIVE = auto()
    SQUARE = auto()
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    LOG = auto()
    LOG1P = auto()
    EXPM1 = auto()
    SIGN = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND_EVEN = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    IS_NAN = auto()
    IS_INF = auto()
    LOGICAL_NOT = auto()
    BITWISE_NOT = auto()


def each_known(function: Callable[..., Any] | None, *inputs: Array) -> Array | None:
    """Apply a function of single integers and dimensions with broadcasting, for `propagate`. None gives None."""
    return function and np.asarray(np.frompyfunc(function, len(inputs), 1)(*inputs), object)


_U = UnaryOperation
_TRAITS = Trait.ELEMENTWISE | Trait.TOLERATES_FLOAT16
_STEPS = _U.FLOOR, _U.CEIL, _U.ROUND_EVEN, _U.SIGN
_INPUT_CHECKS = {
    **dict.fromkeys((_U.ABSOLUTE, _U.NEGATIVE, _U.SQUARE, _U.SIGN), require_numeric),
    _U.LOGICAL_NOT: require_boolean,
    _U.BITWISE_NOT: require_indices,
}
_ON_DIMS: dict[UnaryOperation, Callable[[Any], Any]] = {
    _U.ABSOLUTE: lambda x: dims.maximum(x, -x),
    _U.NEGATIVE: operator.neg,
    _U.SQUARE: lambda x: x * x,
    _U.SIGN: lambda x: dims.maximum(dims.minimum(x, 1), -1),
    _U.LOGICAL_NOT: lambda x: not x if isinstance(x, int) else UNKNOWN,
}


@layer_type("ElementwiseUnary")
class ElementwiseUnaryDescriptor(RequantizingDescriptor):
    """One `UnaryOperation` of each element."""

    family = Family.ARITHMETIC
    operation: UnaryOperation

    @property
    def traits(self) -> Trait:
        return _TRAITS | Trait.DISCONTINUOUS if self.operation in _STEPS else _TRAITS

    def default_name(self) -> str:
        return self.operation.value

    def infer(self, input: TensorInfo) -> TensorInfo:
        _INPUT_CHECKS.get(self.operation, require_real)("input", input)
        if self.operation in (_U.IS_NAN, _U.IS_INF):
            require(not self.requantize, "the output holds booleans; leave out `requantize`")
            return input.with_type(DataType.BOOL)
        return self.result(input.shape, input)

    def propagate(self, input: Array) -> Array | None:
        return each_known(_ON_DIMS.get(self.operation), input)


@builder
def elementwise_unary(
    input: Operand,
    operation: UnaryOperation | str,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `UnaryOperation` to each element.

    Args:
        input: A tensor, whose shape the output has.
        operation: A `UnaryOperation`, such as "exp".
    """
    descriptor = ElementwiseUnaryDescriptor(operation=UnaryOperation(operation), requantize=requantize)
    return apply(descriptor, input, name=name)


def _unary(
    kind: UnaryOperation, input: Operand, *, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    return apply(ElementwiseUnaryDescriptor(operation=kind, requantize=requantize), input, name=name)


absolute = builder_for(_U.ABSOLUTE, "absolute", _unary, "Take `|x|` of each element, as `abs(slot)` does.")
negative = builder_for(_U.NEGATIVE, "negative", _unary, "Negate each element, as `-slot` does.")
square = builder_for(_U.SQUARE, "square", _unary, "Square each element.")
sqrt = builder_for(_U.SQRT, "sqrt", _unary, "Take the square root of each element.")
rsqrt = builder_for(_U.RSQRT, "rsqrt", _unary, "Compute `1 / sqrt(x)` of each element.")
exp = builder_for(_U.EXP, "exp", _unary, "Compute `e ** x` of each element.")
log = builder_for(_U.LOG, "log", _unary, "Take the natural logarithm of each element.")
log1p = builder_for(_U.LOG1P, "log1p", _unary, "Compute `log(1 + x)`, accurately for small x too.")
expm1 = builder_for(_U.EXPM1, "expm1", _unary, "Compute `e ** x - 1`, accurately for small x too.")
sign = builder_for(_U.SIGN, "sign", _unary, "Give each element's sign as -1, 0 or 1. NaN stays NaN.")
floor = builder_for(_U.FLOOR, "floor", _unary, "Round each element down to a whole number.")
ceil = builder_for(_U.CEIL, "ceil", _unary, "Round each element up to a whole number.")
round_even = builder_for(
    _U.ROUND_EVEN, "round_even", _unary, "Round to the nearest whole number; of two, the even one."
)
sin = builder_for(_U.SIN, "sin", _unary, "Take the sine of each element, in radians.")
cos = builder_for(_U.COS, "cos", _unary, "Take the cosine of each element, in radians.")
tan = builder_for(_U.TAN, "tan", _unary, "Take the tangent of each element, in radians.")
asin = builder_for(_U.ASIN, "asin", _unary, "Take the inverse sine of each element.")
acos = builder_for(_U.ACOS, "acos", _unary, "Take the inverse cosine of each element.")
atan = builder_for(_U.ATAN, "atan", _unary, "Take the inverse tangent of each element.")
sinh = builder_for(_U.SINH, "sinh", _unary, "Take the hyperbolic sine of each element.")
cosh = builder_for(_U.COSH, "cosh", _unary, "Take the hyperbolic cosine of each element.")
asinh = builder_for(_U.ASINH, "asinh", _unary, "Take the inverse hyperbolic sine of each element.")
acosh = builder_for(_U.ACOSH, "acosh", _unary, "Take the inverse hyperbolic cosine of each element.")
atanh = builder_for(_U.ATANH, "atanh", _unary, "Take the inverse hyperbolic tangent of each element.")
erf = builder_for(_U.ERF, "erf", _unary, "Compute the error function of each element.")
is_nan = builder_for(_U.IS_NAN, "is_nan", _unary, "Test whether each element is NaN.")
is_inf = builder_for(_U.IS_INF, "is_inf", _unary, "Test whether each element is infinite, of either sign.")
logical_not = builder_for(_U.LOGICAL_NOT, "logical_not", _unary, "Negate each boolean, as `~slot` does.")


def is_boolean(*operands: Operand) -> bool:
    """Whether any of the operands is a slot of booleans."""
    return any(isinstance(each, OutputSlot) and each.info.data_type is DataType.BOOL for each in operands)


@builder
def bitwise_not(input: Operand, *, name: str | None = None) -> OutputSlot:
    """Flip every bit of each integer, or negate each boolean, as `~slot` does."""
    return elementwise_unary(input, _U.LOGICAL_NOT if is_boolean(input) else _U.BITWISE_NOT, name=name)
