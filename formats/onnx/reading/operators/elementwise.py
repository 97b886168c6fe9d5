"""Converts arithmetic, comparisons, logic and bit operations on single elements."""

import functools
import math
from collections.abc import Callable

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.onnx.reading.node import Node, converts

_UNARY: dict[str, Callable[..., OutputSlot]] = {
    "Abs": L.absolute,
    "Acos": L.acos,
    "Acosh": L.acosh,
    "Asin": L.asin,
    "Asinh": L.asinh,
    "Atan": L.atan,
    "Atanh": L.atanh,
    "BitwiseNot": L.bitwise_not,
    "Ceil": L.ceil,
    "Cos": L.cos,
    "Cosh": L.cosh,
    "Exp": L.exp,
    "Expm1": L.expm1,
    "Floor": L.floor,
    "IsNaN": L.is_nan,
    "Log": L.log,
    "Log1p": L.log1p,
    "Neg": L.negative,
    "Not": L.logical_not,
    "Round": L.round_even,
    "Sign": L.sign,
    "Sin": L.sin,
    "Sinh": L.sinh,
    "Sqrt": L.sqrt,
    "Tan": L.tan,
}
_BINARY: dict[str, Callable[..., OutputSlot]] = {
    "Add": L.add,
    "Div": L.divide,
    "Mul": L.multiply,
    "Sub": L.subtract,
    "And": L.logical_and,
    "BitwiseAnd": L.bitwise_and,
    "BitwiseOr": L.bitwise_or,
    "BitwiseXor": L.bitwise_xor,
    "Equal": L.equal,
    "Greater": L.greater,
    "GreaterOrEqual": L.greater_equal,
    "Less": L.less,
    "LessOrEqual": L.less_equal,
    "Or": L.logical_or,
    "Xor": L.logical_xor,
}
_VARIADIC = {"Max": L.maximum, "Min": L.minimum, "Sum": L.add}


def _operands(node: Node) -> tuple[OutputSlot, OutputSlot]:
    """Return two inputs that broadcast as in NumPy. Before opset 7, an `axis` could say where the second lies."""
    left, right = node.inputs
    if node.opset < 7 and node.has("axis") and node.flag("broadcast"):
        trailing = left.info.rank - right.info.rank - node.integer("axis") % left.info.rank
        right = L.expand_dims(right, range(-trailing, 0))
    return left, right


def on_reals(function: Callable[[OutputSlot], OutputSlot], input: OutputSlot) -> OutputSlot:
    """Apply a function of real numbers that ONNX allows for integers too. Their results round towards zero."""
    data_type = input.info.data_type
    return L.cast(function(L.cast(input, DataType.FLOAT64)), data_type) if data_type.is_integer else function(input)


@converts("Erf")
def erf(node: Node) -> OutputSlot:
    return on_reals(L.erf, node.input())


@converts(*_UNARY)
def unary(node: Node) -> OutputSlot:
    return _UNARY[node.op_type](node.input())


@converts("Reciprocal")
def reciprocal(node: Node) -> OutputSlot:
    return L.divide(1, node.input())


@converts(*_BINARY)
def binary(node: Node) -> OutputSlot:
    return _BINARY[node.op_type](*_operands(node))


@converts("Mod")
def mod(node: Node) -> OutputSlot:
    return (L.fmod if node.flag("fmod") else L.mod)(*node.inputs)


@converts("Pow")
def power(node: Node) -> OutputSlot:
    base, exponent = _operands(node)
    data_type = base.info.data_type
    if exponent.info.data_type is data_type:
        return L.power(base, exponent)
    values = node.constant(1)
    with np.errstate(all="ignore"):
        if values is not None and np.array_equal(converted := values.astype(data_type.numpy), values):
            return L.power(base, node.add_constant(converted))
    wide = DataType.INT64 if data_type.is_integer and exponent.info.data_type.is_integer else DataType.FLOAT64
    return L.cast(L.power(L.cast(base, wide), L.cast(exponent, wide)), data_type)


@converts(*_VARIADIC)
def variadic(node: Node) -> OutputSlot:
    return functools.reduce(_VARIADIC[node.op_type], node.inputs)


@converts("Mean")
def mean(node: Node) -> OutputSlot:
    return L.divide(functools.reduce(L.add, node.inputs), len(node.inputs))


@converts("BitShift")
def bit_shift(node: Node) -> OutputSlot:
    shifted: OutputSlot = node.choice("direction", {"LEFT": L.shift_left, "RIGHT": L.shift_right})(*node.inputs)
    return shifted


@converts("IsInf")
def is_inf(node: Node) -> OutputSlot:
    positive, negative = node.flag("detect_positive"), node.flag("detect_negative")
    if positive and negative:
        return L.is_inf(node.input())
    return L.equal(node.input(), math.inf if positive else -math.inf if negative else math.nan)  # nothing equals NaN


@converts("Where")
def where(node: Node) -> OutputSlot:
    return L.where(*node.inputs)
