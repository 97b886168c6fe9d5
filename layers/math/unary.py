"""Mathematical functions of each element."""

import operator
from collections.abc import Callable
from enum import auto
from typing import Any, Protocol

import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    Choice,
    DataType,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder, named_builder
from netwright.layers.checks import require_indices, require_numeric, require_real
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


def require_boolean(slot: str, info: TensorInfo) -> None:
    if info.data_type is not DataType.BOOL:
        raise InvalidArgumentError(f"{slot!r} is {info}, but must hold booleans; compare or cast it first")


def each_known(function: Callable[..., Any] | None, *inputs: Array) -> Array | None:
    """For `propagate`: a function of single integers and dimensions, applied with broadcasting."""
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
    """Apply any `UnaryOperation`."""
    descriptor = ElementwiseUnaryDescriptor(operation=UnaryOperation(operation), requantize=requantize)
    return apply(descriptor, input, name=name)


class UnaryBuilder(Protocol):
    def __call__(
        self, input: Operand, *, requantize: Requantization | None = None, name: str | None = None
    ) -> OutputSlot: ...


def _unary(operation: UnaryOperation, doc: str) -> UnaryBuilder:
    def build(input: Operand, *, requantize: Requantization | None = None, name: str | None = None) -> OutputSlot:
        return apply(ElementwiseUnaryDescriptor(operation=operation, requantize=requantize), input, name=name)

    return named_builder(operation.value, doc, build)


absolute = _unary(UnaryOperation.ABSOLUTE, "|x|, also `abs(slot)`.")
negative = _unary(UnaryOperation.NEGATIVE, "-x, also `-slot`.")
square = _unary(UnaryOperation.SQUARE, "x * x.")
sqrt = _unary(UnaryOperation.SQRT, "The square root.")
rsqrt = _unary(UnaryOperation.RSQRT, "1 / sqrt(x).")
exp = _unary(UnaryOperation.EXP, "e ** x.")
log = _unary(UnaryOperation.LOG, "The natural logarithm.")
log1p = _unary(UnaryOperation.LOG1P, "log(1 + x), accurate for small x.")
expm1 = _unary(UnaryOperation.EXPM1, "e ** x - 1, accurate for small x.")
sign = _unary(UnaryOperation.SIGN, "-1, 0 or 1; NaN stays NaN.")
floor = _unary(UnaryOperation.FLOOR, "The nearest whole number that is not above x.")
ceil = _unary(UnaryOperation.CEIL, "The nearest whole number that is not below x.")
round_even = _unary(UnaryOperation.ROUND_EVEN, "The nearest whole number; of two, the even one.")
sin = _unary(UnaryOperation.SIN, "The sine of x radians.")
cos = _unary(UnaryOperation.COS, "The cosine of x radians.")
tan = _unary(UnaryOperation.TAN, "The tangent of x radians.")
asin = _unary(UnaryOperation.ASIN, "The inverse sine.")
acos = _unary(UnaryOperation.ACOS, "The inverse cosine.")
atan = _unary(UnaryOperation.ATAN, "The inverse tangent.")
sinh = _unary(UnaryOperation.SINH, "The hyperbolic sine.")
cosh = _unary(UnaryOperation.COSH, "The hyperbolic cosine.")
asinh = _unary(UnaryOperation.ASINH, "The inverse hyperbolic sine.")
acosh = _unary(UnaryOperation.ACOSH, "The inverse hyperbolic cosine.")
atanh = _unary(UnaryOperation.ATANH, "The inverse hyperbolic tangent.")
erf = _unary(UnaryOperation.ERF, "The error function.")
is_nan = _unary(UnaryOperation.IS_NAN, "Whether x is NaN.")
is_inf = _unary(UnaryOperation.IS_INF, "Whether x is infinite, of either sign.")
logical_not = _unary(UnaryOperation.LOGICAL_NOT, "The opposite of each boolean, also `~slot`.")


def is_boolean(*operands: Operand) -> bool:
    return any(isinstance(each, OutputSlot) and each.info.data_type is DataType.BOOL for each in operands)


@builder
def bitwise_not(input: Operand, *, name: str | None = None) -> OutputSlot:
    """Every bit of an integer or a boolean flipped, also `~slot`."""
    return elementwise_unary(input, _U.LOGICAL_NOT if is_boolean(input) else _U.BITWISE_NOT, name=name)
