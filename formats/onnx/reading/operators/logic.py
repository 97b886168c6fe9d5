"""Comparisons, logic, bit operations and selection."""

import math

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.operators.arithmetic import operands
from netwright.formats.onnx.reading.registry import converts

_UNARY = {"BitwiseNot": "bitwise_not", "IsNaN": "is_nan", "Not": "logical_not"}
_BINARY = {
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


@converts(*_UNARY)
def unary(node: Node) -> OutputSlot:
    return L.elementwise_unary(node.input(), _UNARY[node.op_type])


@converts(*_BINARY)
def binary(node: Node) -> OutputSlot:
    return _BINARY[node.op_type](*operands(node))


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
