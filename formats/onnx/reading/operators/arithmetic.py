"""Elementwise arithmetic."""

import functools
from collections.abc import Callable

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.registry import converts

_UNARY = {
    "Abs": L.absolute,
    "Acos": L.acos,
    "Acosh": L.acosh,
    "Asin": L.asin,
    "Asinh": L.asinh,
    "Atan": L.atan,
    "Atanh": L.atanh,
    "Ceil": L.ceil,
    "Cos": L.cos,
    "Cosh": L.cosh,
    "Exp": L.exp,
    "Expm1": L.expm1,
    "Floor": L.floor,
    "Log": L.log,
    "Log1p": L.log1p,
    "Neg": L.negative,
    "Round": L.round_even,
    "Sign": L.sign,
    "Sin": L.sin,
    "Sinh": L.sinh,
    "Sqrt": L.sqrt,
    "Tan": L.tan,
}
_BINARY = {"Add": L.add, "Div": L.divide, "Mul": L.multiply, "Sub": L.subtract}
_VARIADIC = {"Max": L.maximum, "Min": L.minimum, "Sum": L.add}


def operands(node: Node) -> tuple[OutputSlot, OutputSlot]:
    """Two inputs that broadcast as in NumPy. Before opset 7, an `axis` could say where the second lies."""
    left, right = node.inputs
    if node.opset < 7 and node.has("axis") and node.flag("broadcast"):
        trailing = left.info.rank - right.info.rank - node.integer("axis") % left.info.rank
        right = L.expand_dims(right, range(-trailing, 0))
    return left, right


def on_reals(function: Callable[[OutputSlot], OutputSlot], input: OutputSlot) -> OutputSlot:
    """A function of real numbers that ONNX allows integers too. Their results round towards zero."""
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
    return _BINARY[node.op_type](*operands(node))


@converts("Mod")
def mod(node: Node) -> OutputSlot:
    return (L.fmod if node.flag("fmod") else L.mod)(*node.inputs)


@converts("Pow")
def power(node: Node) -> OutputSlot:
    base, exponent = operands(node)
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
