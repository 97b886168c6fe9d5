"""Arithmetic, activations and logic on single elements."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.node import CLAMPS, Node
from netwright.formats.tflite.registry import converts

_Builders = dict[str, Callable[..., OutputSlot]]

_UNARY: _Builders = {
    "ABS": L.absolute,
    "CEIL": L.ceil,
    "COS": L.cos,
    "ELU": L.elu,
    "EXP": L.exp,
    "FLOOR": L.floor,
    "HARD_SWISH": L.hard_swish,
    "LOG": L.log,
    "LOGISTIC": L.sigmoid,
    "NEG": L.negative,
    "RELU": L.relu,
    "ROUND": L.round_even,
    "RSQRT": L.rsqrt,
    "SIGN": L.sign,
    "SIN": L.sin,
    "SQRT": L.sqrt,
    "SQUARE": L.square,
    "TANH": L.tanh,
}
_BINARY: _Builders = {
    "ADD": L.add,
    "ATAN2": L.atan2,
    "DIV": L.divide,
    "FLOOR_DIV": L.floor_divide,
    "FLOOR_MOD": L.mod,
    "MUL": L.multiply,
    "POW": L.power,
    "PRELU": L.prelu,
    "SQUARED_DIFFERENCE": L.squared_difference,
    "SUB": L.subtract,
}
_EXACT: _Builders = {
    "BITWISE_XOR": L.bitwise_xor,
    "EQUAL": L.equal,
    "GREATER": L.greater,
    "GREATER_EQUAL": L.greater_equal,
    "LESS": L.less,
    "LESS_EQUAL": L.less_equal,
    "LOGICAL_AND": L.logical_and,
    "LOGICAL_NOT": L.logical_not,
    "LOGICAL_OR": L.logical_or,
    "NOT_EQUAL": L.not_equal,
    "RIGHT_SHIFT": L.shift_right,
}


@converts(*_UNARY)
def unary(node: Node) -> OutputSlot:
    return _UNARY[node.name](node.input(), requantize=node.requantization())


@converts(*_BINARY)
def binary(node: Node) -> OutputSlot:
    return node.activated(_BINARY[node.name](node.input(0), node.input(1), requantize=node.requantization()))


@converts(*_EXACT)
def exact(node: Node) -> OutputSlot:
    return _EXACT[node.name](*node.inputs)


@converts("MAXIMUM", "MINIMUM")
def extreme(node: Node) -> OutputSlot:
    left, right = node.alike(node.inputs)
    return (L.maximum if node.name == "MAXIMUM" else L.minimum)(left, right, requantize=node.requantization(left))


@converts("ADD_N")
def add_n(node: Node) -> OutputSlot:
    if node.input().info.quantization:
        node.refuse("quantized inputs")
    return functools.reduce(L.add, node.inputs)


@converts(*CLAMPS)
def clamp(node: Node) -> OutputSlot:
    return L.bounded_relu(node.input(), *CLAMPS[node.name], requantize=node.requantization())


@converts("LEAKY_RELU")
def leaky_relu(node: Node) -> OutputSlot:
    return L.leaky_relu(node.input(), node.option("alpha"), requantize=node.requantization())


@converts("GELU")
def gelu(node: Node) -> OutputSlot:
    return L.gelu(node.input(), approximate=bool(node.option("approximate")), requantize=node.requantization())


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> OutputSlot:
    condition, (if_true, if_false) = node.input(), node.alike(node.inputs[1:])
    # The older operator applies a vector of conditions to the first axis.
    if node.name == "SELECT" and condition.info.rank == 1 and if_true.info.rank > 1:
        condition = L.expand_dims(condition, range(1, if_true.info.rank))
    return L.where(condition, if_true, if_false)


@converts("BUCKETIZE")
def bucketize(node: Node) -> OutputSlot:
    boundaries: Any = np.array(node.option("boundaries", []), np.float32).astype(np.float64)
    passed = L.greater_equal(L.expand_dims(L.cast(node.input(), DataType.FLOAT64), -1), boundaries)
    return L.reduce_sum(L.cast(passed, DataType.INT32), -1)
