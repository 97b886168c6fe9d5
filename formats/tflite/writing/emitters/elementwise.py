"""Writes unary and binary arithmetic, and activations."""

import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, dims
from netwright.formats.tflite.schema import CLAMPS
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import (
    Kernel,
    check_alike,
    check_kernel,
    check_rank,
    check_type,
    refuse_unless,
)
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES, MOVABLE, NARROW, SIGNED
from netwright.formats.tflite.writing.operands import real_constant, rescaled
from netwright.formats.tflite.writing.registry import emits
from netwright.formats.tflite.writing.rounding import before_shift
from netwright.strategies.decompositions.registry import behind_taps

_B, _U, _F = L.BinaryOperation, L.UnaryOperation, L.ActivationFunction
_INT32 = (*FLOAT, DataType.INT32)
_WIDE = (*FLOAT, *INDICES)


_BINARY = {
    _B.ADD: Kernel("ADD", _WIDE, NARROW, 6),
    _B.SUBTRACT: Kernel("SUB", _WIDE, NARROW, 6),
    _B.MULTIPLY: Kernel("MUL", _WIDE, NARROW, 6),
    _B.DIVIDE: Kernel("DIV", _INT32, BYTES, 5),
    _B.FLOOR_DIVIDE: Kernel("FLOOR_DIV", (*_INT32, *SIGNED)),
    _B.MAXIMUM: Kernel("MAXIMUM", MOVABLE, NARROW, 5),
    _B.MINIMUM: Kernel("MINIMUM", MOVABLE, NARROW, 5),
    _B.SQUARED_DIFFERENCE: Kernel("SQUARED_DIFFERENCE", _INT32, (DataType.INT8,)),
    _B.POWER: Kernel("POW", _INT32),
    _B.MOD: Kernel("FLOOR_MOD", (*_WIDE, *SIGNED)),
    _B.ATAN2: Kernel("ATAN2", (*FLOAT, DataType.FLOAT64), (), 0),
}
_UNARY = {
    _U.ABSOLUTE: Kernel("ABS", _INT32, SIGNED),
    _U.NEGATIVE: Kernel("NEG", _WIDE),
    _U.SQUARE: Kernel("SQUARE"),
    _U.SQRT: Kernel("SQRT", FLOAT, SIGNED),
    _U.RSQRT: Kernel("RSQRT", FLOAT, SIGNED),
    _U.EXP: Kernel("EXP", FLOAT, SIGNED),
    _U.LOG: Kernel("LOG", FLOAT, SIGNED),
    _U.SIGN: Kernel("SIGN", (*_INT32, DataType.FLOAT64)),
    _U.FLOOR: Kernel("FLOOR"),
    _U.CEIL: Kernel("CEIL"),
    _U.ROUND_EVEN: Kernel("ROUND"),
    _U.SIN: Kernel("SIN"),
    _U.COS: Kernel("COS"),
    _U.LOGICAL_NOT: Kernel("LOGICAL_NOT", (DataType.BOOL,)),
}
_ACTIVATIONS = {
    _F.LEAKY_RELU: Kernel("LEAKY_RELU", FLOAT, NARROW),
    _F.SIGMOID: Kernel("LOGISTIC", FLOAT, NARROW),
    _F.TANH: Kernel("TANH", FLOAT, NARROW),
    _F.ELU: Kernel("ELU", FLOAT, (DataType.INT8,)),
    _F.HARD_SWISH: Kernel("HARD_SWISH", FLOAT, BYTES),
    _F.GELU: Kernel("GELU", FLOAT, NARROW),
    _F.GELU_TANH: Kernel("GELU", FLOAT, NARROW),
}
_CLAMPS = {bounds: name for name, bounds in CLAMPS.items()} | {(0.0, math.inf): "RELU"}


@emits(L.ElementwiseBinaryDescriptor)
def binary(graph: Graph, layer: Layer, descriptor: L.ElementwiseBinaryDescriptor) -> None:
    left, right = layer.source(0), layer.source(1)
    name = check_kernel(_BINARY.get(descriptor.operation), layer, left, right)
    if name == "POW" and left.info.data_type.is_integer:
        refuse_unless(right.constant is not None and np.all(right.constant >= 0), "an exponent may be negative")
    if name not in ("ADD", "SUB"):
        graph.add(name, layer.sources, layer.outputs)
        return
    unshifted = [before_shift(graph, slot, layer) for slot in (left, right)]
    operands = [unshifted[0] or left, unshifted[1] or right]
    graph.add(name, operands, layer.outputs, pot_scale_int16=any(unshifted))


@emits(L.ElementwiseUnaryDescriptor)
def unary(graph: Graph, layer: Layer, descriptor: L.ElementwiseUnaryDescriptor) -> None:
    input = layer.source()
    name = check_kernel(_UNARY.get(descriptor.operation), layer, input)
    if name == "RSQRT" and input.info.data_type in FLOAT:
        refuse_unless(_has_an_epsilon(input), "LiteRT's default kernel gives NaN for zero")
    graph.add(name, layer.sources, layer.outputs)


def _has_an_epsilon(slot: OutputSlot) -> bool:
    """Tell whether a positive constant keeps a tensor away from zero, as it does the variance in a normalization."""
    layer = behind_taps(slot).layer
    if not isinstance(layer.descriptor, L.ElementwiseBinaryDescriptor):
        return False
    constants = [source.constant for source in layer.connected_sources if source.constant is not None]
    return layer.descriptor.operation in (_B.ADD, _B.MAXIMUM) and any(np.all(each > 0) for each in constants)


@emits(L.PreluDescriptor)
def prelu(graph: Graph, layer: Layer, descriptor: L.PreluDescriptor) -> None:
    input, alpha = layer.source(0), layer.source(1)
    is_wide = input.info.data_type is DataType.INT16
    check_kernel(Kernel("PRELU", FLOAT, NARROW), layer, input, *([] if is_wide else [alpha]))
    if is_wide:
        check_type(alpha, quantized=(DataType.INT8,))
        check_rank(layer.output, 4)
    refuse_unless(not dims.shapes_differ(input.info.shape, layer.output.info.shape), "the slopes outgrow the input")
    graph.add("PRELU", layer.sources, layer.outputs)


@emits(L.ActivationDescriptor)
def activation(graph: Graph, layer: Layer, descriptor: L.ActivationDescriptor) -> None:
    if descriptor.bounds:
        _clamp(graph, layer, *descriptor.bounds)
        return
    function, options = descriptor.function, dict[str, Any]()
    name = check_kernel(_ACTIVATIONS.get(function), layer, layer.source())
    is_scaled = (name in ("TANH", "ELU") and descriptor.alpha != 1) or (name == "TANH" and descriptor.beta != 1)
    refuse_unless(not is_scaled, f"{name} has no factors")
    if name == "LEAKY_RELU":
        options["alpha"] = descriptor.alpha
    elif name == "GELU":
        options["approximate"] = function is _F.GELU_TANH
    graph.add(name, layer.sources, layer.outputs, **options)


def _clamp(graph: Graph, layer: Layer, low: float, high: float) -> None:
    """Write a clamp as one of LiteRT's ReLUs, or else as MAXIMUM and MINIMUM."""
    input, result = layer.source(), layer.output.info
    check_type(input, *MOVABLE)
    check_alike(layer, input)
    name = _CLAMPS.get((low, high))
    if graph.is_micro and name != "RELU" and (name != "RELU6" or input.info.quantization != result.quantization):
        name = None  # it lacks the others, and its RELU6 does not rescale
    has_integer_kernel = result.quantization and (result.data_type in BYTES or name in ("RELU", "RELU6"))
    if name and (result.data_type in FLOAT or has_integer_kernel):
        graph.add(name, layer.sources, layer.outputs)
        return
    check_rank(input, 5)
    value = rescaled(graph, input, result)
    if low > -math.inf and high < math.inf:
        value = graph.compute("MAXIMUM", [value, real_constant(low, result)], result)
    name, bound = ("MINIMUM", high) if high < math.inf else ("MAXIMUM", low)
    graph.add(name, [value, real_constant(bound, result)], layer.outputs)
