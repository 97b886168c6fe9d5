"""Prepares the operands of hybrid operators, which have float inputs and integer weights.

LiteRT rounds such an operator's input to 8 bits on each run. Layers do the same here, and then compute in floats.
"""

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization, Requantization
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.rounding import rounded


def weighted_operands(
    node: Node,
    input: OutputSlot,
    axes: tuple[int, ...],
    *,
    asymmetric: bool,
    bias: int = 2,
    packed: OutputSlot | None = None,
) -> tuple[OutputSlot, OutputSlot, OutputSlot | None, Requantization | None]:
    """Return the input, weights, bias and requantization of a layer. Along `axes`, a hybrid input shares one scale.

    `packed` is the floats of the weights, if those stay packed.
    """
    if packed is None:
        input, weights = hybrid_operands(input, node.input(1), axes, asymmetric=asymmetric)
    else:
        input, weights = rounded(input, axes, asymmetric), packed
    offsets = node.bias(bias, input, weights)
    if offsets is not None and input.info.data_type.is_float and offsets.info.data_type != input.info.data_type:
        node.refuse(f"a float input and a bias of {offsets.info.data_type}")
    return input, weights, offsets, node.requantization(input)


def hybrid_operands(
    input: OutputSlot, weights: OutputSlot, axes: tuple[int, ...], *, asymmetric: bool
) -> tuple[OutputSlot, OutputSlot]:
    """Return the input and the weights as floats if the input is one, or else both as they are."""
    if not input.info.data_type.is_float:
        return input, weights
    operand = rounded(input, axes, asymmetric) if weights.info.quantization else input
    return operand, real_weights(weights, input.info.data_type)


def real_weights(weights: OutputSlot, data_type: DataType = DataType.FLOAT32) -> OutputSlot:
    """Convert weights to floats. Hybrid kernels take them to be symmetric, and read those of old converters as int8."""
    if (stated := weights.info.quantization) is None:
        return weights if weights.info.data_type == data_type else L.cast(weights, data_type)
    if weights.info.data_type is DataType.UINT8:
        weights = L.bit_cast(weights, DataType.INT8)
    if weights.info.quantization != (symmetric := Quantization(stated.scales, axis=stated.axis)):
        weights = L.reinterpret(weights, symmetric)
    return L.dequantize(weights, data_type)
