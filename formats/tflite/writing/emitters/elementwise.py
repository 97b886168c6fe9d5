"""Arithmetic and activations on single elements."""

import math
from typing import Any, NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, Quantization, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.schema import CLAMPS
from netwright.formats.tflite.writing.arguments import check_alike, real_constant
from netwright.formats.tflite.writing.graph import Graph, Value
from netwright.formats.tflite.writing.limits import (
    BYTES,
    FLOAT,
    INDICES,
    MOVABLE,
    NARROW,
    SIGNED,
    check_rank,
    check_type,
    refuse_unless,
)
from netwright.formats.tflite.writing.recognition import before_shift
from netwright.formats.tflite.writing.registry import emits
from netwright.strategies.decompositions.registry import behind_taps

_B, _U, _F = L.BinaryOperation, L.UnaryOperation, L.ActivationFunction
_INT32 = (*FLOAT, DataType.INT32)
_WIDE = (*FLOAT, *INDICES)


class _Kernel(NamedTuple):
    name: str
    plain: tuple[DataType, ...] = FLOAT
    quantized: tuple[DataType, ...] = ()
    broadcast_rank: int = 4


_BINARY = {
    _B.ADD: _Kernel("ADD", _WIDE, NARROW, 6),
    _B.SUBTRACT: _Kernel("SUB", _WIDE, NARROW, 6),
    _B.MULTIPLY: _Kernel("MUL", _WIDE, NARROW, 6),
    _B.DIVIDE: _Kernel("DIV", _INT32, BYTES, 5),
    _B.FLOOR_DIVIDE: _Kernel("FLOOR_DIV", (*_INT32, *SIGNED)),
    _B.MAXIMUM: _Kernel("MAXIMUM", MOVABLE, NARROW, 5),
    _B.MINIMUM: _Kernel("MINIMUM", MOVABLE, NARROW, 5),
    _B.SQUARED_DIFFERENCE: _Kernel("SQUARED_DIFFERENCE", _INT32, (DataType.INT8,)),
    _B.POWER: _Kernel("POW", _INT32),
    _B.MOD: _Kernel("FLOOR_MOD", (*_WIDE, *SIGNED)),
    _B.ATAN2: _Kernel("ATAN2", (*FLOAT, DataType.FLOAT64), (), 0),
}
_UNARY = {
    _U.ABSOLUTE: _Kernel("ABS", _INT32, SIGNED),
    _U.NEGATIVE: _Kernel("NEG", _WIDE),
    _U.SQUARE: _Kernel("SQUARE"),
    _U.SQRT: _Kernel("SQRT", FLOAT, SIGNED),
    _U.RSQRT: _Kernel("RSQRT", FLOAT, SIGNED),
    _U.EXP: _Kernel("EXP", FLOAT, SIGNED),
    _U.LOG: _Kernel("LOG", FLOAT, SIGNED),
    _U.SIGN: _Kernel("SIGN", (*_INT32, DataType.FLOAT64)),
    _U.FLOOR: _Kernel("FLOOR"),
    _U.CEIL: _Kernel("CEIL"),
    _U.ROUND_EVEN: _Kernel("ROUND"),
    _U.SIN: _Kernel("SIN"),
    _U.COS: _Kernel("COS"),
    _U.LOGICAL_NOT: _Kernel("LOGICAL_NOT", (DataType.BOOL,)),
}
_ACTIVATIONS = {
    _F.LEAKY_RELU: _Kernel("LEAKY_RELU", FLOAT, NARROW),
    _F.SIGMOID: _Kernel("LOGISTIC", FLOAT, NARROW),
    _F.TANH: _Kernel("TANH", FLOAT, NARROW),
    _F.ELU: _Kernel("ELU", FLOAT, (DataType.INT8,)),
    _F.HARD_SWISH: _Kernel("HARD_SWISH", FLOAT, BYTES),
    _F.GELU: _Kernel("GELU", FLOAT, NARROW),
    _F.GELU_TANH: _Kernel("GELU", FLOAT, NARROW),
}
_CLAMPS = {bounds: name for name, bounds in CLAMPS.items()} | {(0.0, math.inf): "RELU"}
# The only results that the integer kernels give.
_RESULTS = {
    ("LOGISTIC", DataType.UINT8): Quantization(2**-8),
    ("LOGISTIC", DataType.INT8): Quantization(2**-8, -128),
    ("LOGISTIC", DataType.INT16): Quantization(2**-15),
    ("TANH", DataType.UINT8): Quantization(2**-7, 128),
    ("TANH", DataType.INT8): Quantization(2**-7),
    ("TANH", DataType.INT16): Quantization(2**-15),
}


def _checked(kernel: _Kernel | None, layer: Layer, *inputs: OutputSlot) -> str:
    if kernel is None:
        raise Refusal(f"no operator computes {layer.descriptor.default_name()}")
    for input in inputs:
        check_type(input, *kernel.plain, quantized=kernel.quantized)
    check_alike(layer, *inputs, scales=kernel.name in ("MAXIMUM", "MINIMUM"))
    if not dims.same_shape(inputs[0].info.shape, inputs[-1].info.shape):
        check_rank(layer.output, kernel.broadcast_rank)
    result = layer.output.info
    wanted = _RESULTS.get((kernel.name, result.data_type), result.quantization)
    refuse_unless(result.quantization == wanted, f"LiteRT's kernel gives only {wanted}")
    return kernel.name


@emits(L.ElementwiseBinaryDescriptor)
def binary(graph: Graph, layer: Layer, descriptor: L.ElementwiseBinaryDescriptor) -> None:
    left, right = layer.source(0), layer.source(1)
    name = _checked(_BINARY.get(descriptor.operation), layer, left, right)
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
    name = _checked(_UNARY.get(descriptor.operation), layer, input)
    if name == "RSQRT" and input.info.data_type in FLOAT:
        refuse_unless(_has_an_epsilon(input), "LiteRT's default kernel gives NaN for zero")
    graph.add(name, layer.sources, layer.outputs)


def _has_an_epsilon(slot: OutputSlot) -> bool:
    """Whether it is kept away from zero, as the variance in a normalization is."""
    layer = behind_taps(slot).layer
    if not isinstance(layer.descriptor, L.ElementwiseBinaryDescriptor):
        return False
    constants = [source.constant for source in layer.connected_sources if source.constant is not None]
    return layer.descriptor.operation in (_B.ADD, _B.MAXIMUM) and any(np.all(each > 0) for each in constants)


@emits(L.PreluDescriptor)
def prelu(graph: Graph, layer: Layer, descriptor: L.PreluDescriptor) -> None:
    input, alpha = layer.source(0), layer.source(1)
    is_wide = input.info.data_type is DataType.INT16
    _checked(_Kernel("PRELU", FLOAT, NARROW), layer, input, *([] if is_wide else [alpha]))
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
    name = _checked(_ACTIVATIONS.get(function), layer, layer.source())
    is_scaled = (name in ("TANH", "ELU") and descriptor.alpha != 1) or (name == "TANH" and descriptor.beta != 1)
    refuse_unless(not is_scaled, f"{name} has no factors")
    if name == "LEAKY_RELU":
        options["alpha"] = descriptor.alpha
    elif name == "GELU":
        options["approximate"] = function is _F.GELU_TANH
    graph.add(name, layer.sources, layer.outputs, **options)


def _clamp(graph: Graph, layer: Layer, low: float, high: float) -> None:
    input, result = layer.source(), layer.output.info
    check_type(input, *MOVABLE)
    check_alike(layer, input)
    name = _CLAMPS.get((low, high))
    has_kernel = result.data_type in FLOAT or (
        result.quantization and (result.data_type in BYTES or name in ("RELU", "RELU6"))
    )
    if name and has_kernel:
        graph.add(name, layer.sources, layer.outputs)
        return
    check_rank(input, 5)
    value: Value = (
        input if input.info.quantization == result.quantization else graph.compute("QUANTIZE", [input], result)
    )
    if low > -math.inf and high < math.inf:
        value = graph.compute("MAXIMUM", [value, real_constant(low, result)], result)
    name, bound = ("MINIMUM", high) if high < math.inf else ("MAXIMUM", low)
    graph.add(name, [value, real_constant(bound, result)], layer.outputs)
