"""Converts arithmetic, activations and logic on single elements."""

import functools
from collections.abc import Callable

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization, Rounding
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.schema import CLAMPS

_Builders = dict[str, Callable[..., OutputSlot]]

_POWER_OF_TWO_TOLERANCE = 1e-3  # LiteRT's, on the exponent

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
    "LOGICAL_AND": L.logical_and,
    "LOGICAL_NOT": L.logical_not,
    "LOGICAL_OR": L.logical_or,
    "RIGHT_SHIFT": L.shift_right,
}


@converts(*_UNARY)
def unary(node: Node) -> OutputSlot:
    return _UNARY[node.name](node.input(), requantize=node.requantization())


@converts(*_BINARY)
def binary(node: Node) -> OutputSlot:
    operands = _shifted_to_output(node) or [node.input(0), node.input(1)]
    return node.activated(_BINARY[node.name](*operands, requantize=node.requantization()))


def _shifted_to_output(node: Node) -> list[OutputSlot] | None:
    """Round int16 operands to the output's scale before they are added, or return None.

    LiteRT does so with `pot_scale_int16` and scales that are powers of two.
    """
    infos = [node.input(0).info, node.input(1).info, node.declared_output()]
    scales = [info.quantization.scale for info in infos if info.quantization and info.data_type is DataType.INT16]
    if not node.option("pot_scale_int16") or len(scales) < len(infos):
        return None
    exponents = np.rint(np.log2(scales))
    if np.abs(np.log2(scales) - exponents).max() >= _POWER_OF_TWO_TOLERANCE or exponents.max() > exponents[2]:
        return None

    def shifted(slot: OutputSlot, exponent: float) -> OutputSlot:
        finer = node.scope.relabelled(slot, Quantization(2.0**exponent))
        return L.quantize(finer, Quantization(1.0), DataType.INT16, rounding=Rounding.HALF_AWAY)

    shifts = zip(node.inputs, exponents[:2] - exponents[2], strict=True)
    return node.alike([shifted(slot, shift) if shift else slot for slot, shift in shifts])


@converts(*_EXACT)
def exact(node: Node) -> OutputSlot:
    return _EXACT[node.name](*node.inputs)


@converts("MAXIMUM", "MINIMUM")
def extreme(node: Node) -> OutputSlot:
    left, right = node.alike(node.inputs)
    return (L.maximum if node.name == "MAXIMUM" else L.minimum)(left, right, requantize=node.requantization(left))


@converts("ADD_N")
def add_n(node: Node) -> OutputSlot:
    if (result := node.requantization()) is None:
        return functools.reduce(L.add, node.inputs)
    total = functools.reduce(L.add, map(L.dequantize, node.inputs))
    return L.quantize(total, result.quantization, node.declared_output().data_type, rounding=Rounding.HALF_AWAY)


@converts(*CLAMPS)
def clamp(node: Node) -> OutputSlot:
    return L.bounded_relu(node.input(), *CLAMPS[node.name], requantize=node.requantization())


@converts("LEAKY_RELU")
def leaky_relu(node: Node) -> OutputSlot:
    return L.leaky_relu(node.input(), node.option("alpha"), requantize=node.requantization())


@converts("GELU")
def gelu(node: Node) -> OutputSlot:
    return L.gelu(node.input(), approximate=bool(node.option("approximate")), requantize=node.requantization())


@converts("BUCKETIZE")
def bucketize(node: Node) -> OutputSlot:
    input, boundaries = node.input(), np.array(node.option("boundaries", []), np.float32).astype(np.float64)
    if not input.info.data_type.is_float:
        input = L.cast(input, DataType.INT64)
        boundaries = np.ceil(boundaries).clip(-(2.0**63), np.nextafter(2.0**63, 0))
    passed = L.greater_equal(L.expand_dims(input, -1), boundaries.astype(input.info.data_type.numpy))
    return L.reduce_sum(L.cast(passed, DataType.INT32), -1)
