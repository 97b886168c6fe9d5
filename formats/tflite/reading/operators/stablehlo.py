"""Converts the StableHLO operators that map onto a layer or two. Their meaning is the StableHLO specification's."""

from collections.abc import Callable

import tflite

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.reading.node import Node, converts

_ELEMENTWISE: dict[str, Callable[..., OutputSlot]] = {
    "ABS": L.absolute,
    "ADD": L.add,
    "AND": L.bitwise_and,
    "CLAMP": lambda low, input, high: L.minimum(L.maximum(input, low), high),
    "COSINE": L.cos,
    "DIVIDE": L.divide,
    "EXPONENTIAL": L.exp,
    "FLOOR": L.floor,
    "LOG": L.log,
    "LOGISTIC": L.sigmoid,
    "MAXIMUM": L.maximum,
    "MINIMUM": L.minimum,
    "MULTIPLY": L.multiply,
    "NEGATE": L.negative,
    "OR": L.bitwise_or,
    "POWER": L.power,
    "REMAINDER": L.fmod,
    "RSQRT": L.rsqrt,
    "SELECT": L.where,
    "SHIFT_LEFT": L.shift_left,
    "SUBTRACT": L.subtract,
    "TANH": L.tanh,
}


def _plain_inputs(node: Node) -> list[OutputSlot]:
    if node.declared_output().quantization or any(slot.info.quantization for slot in node.inputs):
        node.refuse("quantized tensors")
    return node.inputs


@converts(*(f"STABLEHLO_{name}" for name in _ELEMENTWISE))
def elementwise(node: Node) -> OutputSlot:
    return _ELEMENTWISE[node.name.removeprefix("STABLEHLO_")](*_plain_inputs(node))


@converts("STABLEHLO_CONVERT")
def convert(node: Node) -> OutputSlot:
    return node.as_declared(_plain_inputs(node)[0])


@converts("STABLEHLO_COMPARE")
def compare(node: Node) -> OutputSlot:
    if node.option("compare_type") == tflite.StablehloComparisonType.STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER:
        node.refuse("a total order of floats")
    directions = (L.equal, L.not_equal, L.greater_equal, L.greater, L.less_equal, L.less)
    return node.choice("comparison_direction", directions)(node.input(0), node.input(1))


@converts("STABLEHLO_RESHAPE")
def reshape(node: Node) -> OutputSlot:
    return L.reshape(node.input(), node.declared_output().shape)


@converts("STABLEHLO_TRANSPOSE")
def transpose(node: Node) -> OutputSlot:
    return L.transpose(node.input(), node.option("permutation", []))


@converts("STABLEHLO_CONCATENATE")
def concatenate(node: Node) -> OutputSlot:
    return L.concat(node.inputs, node.option("dimension"))


@converts("STABLEHLO_SLICE")
def slice_(node: Node) -> OutputSlot:
    begin, end, strides = (node.option(name, []) for name in ("start_indices", "limit_indices", "strides"))
    return L.strided_slice(node.input(), begin, end, strides)


@converts("STABLEHLO_BROADCAST_IN_DIM")
def broadcast_in_dim(node: Node) -> OutputSlot:
    places, shape = node.option("broadcast_dimensions", []), node.declared_output().shape
    ordered = L.transpose(node.input(), [places.index(place) for place in sorted(places)])
    return L.broadcast_to(L.expand_dims(ordered, [axis for axis in range(len(shape)) if axis not in places]), shape)
