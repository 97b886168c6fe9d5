"""Elementwise arithmetic."""

import functools

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts

_UNARY = {"Abs": L.absolute, "Exp": L.exp, "Log": L.log, "Neg": L.negative, "Sqrt": L.sqrt}
_BINARY = {"Add": L.add, "Div": L.divide, "Mul": L.multiply, "Sub": L.subtract}
_VARIADIC = {"Max": L.maximum, "Min": L.minimum, "Sum": L.add}


def operands(node: Node) -> tuple[OutputSlot, OutputSlot]:
    """Two inputs that broadcast as in NumPy. Before opset 7, an `axis` could say where the second lies."""
    left, right = node.inputs
    if node.opset < 7 and node.has("axis") and node.flag("broadcast"):
        trailing = left.info.rank - right.info.rank - node.integer("axis") % left.info.rank
        right = L.expand_dims(right, range(-trailing, 0))
    return left, right


@converts(*_UNARY)
def unary(node: Node) -> OutputSlot:
    return _UNARY[node.op_type](node.input())


@converts("Reciprocal")
def reciprocal(node: Node) -> OutputSlot:
    return L.divide(1, node.input())


@converts(*_BINARY)
def binary(node: Node) -> OutputSlot:
    return _BINARY[node.op_type](*operands(node))


@converts("Pow")
def power(node: Node) -> OutputSlot:
    base, exponent = operands(node)
    data_type = base.info.data_type
    if exponent.info.data_type is data_type:
        return L.power(base, exponent)
    values = node.constant(1)
    with np.errstate(all="ignore"):
        if values is None or not np.array_equal(converted := values.astype(data_type.numpy), values):
            node.refuse("an exponent of another type than the base")
    return L.power(base, node.add_constant(converted))


@converts(*_VARIADIC)
def variadic(node: Node) -> OutputSlot:
    return functools.reduce(_VARIADIC[node.op_type], node.inputs)


@converts("Mean")
def mean(node: Node) -> OutputSlot:
    return L.divide(functools.reduce(L.add, node.inputs), len(node.inputs))
