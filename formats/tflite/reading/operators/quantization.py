"""Converts the operators that quantize and dequantize."""

from netwright import layers as L
from netwright.core import DataType, OutputSlot, require
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.reading.packed import packed_floats
from netwright.formats.tflite.rounding import rounding_for
from netwright.formats.tflite.tensors import quantization_of


@converts("QUANTIZE")
def quantize(node: Node) -> OutputSlot:
    input, data_type = _with_stated_scale(node), node.declared_output().data_type
    quantization = quantization_of(node.operator.outputs[0])
    require(quantization, "its output has no scale")
    assert quantization
    return L.quantize(input, quantization, data_type, rounding=rounding_for(node.name, input.info.data_type))


@converts("DEQUANTIZE")
def dequantize(node: Node) -> OutputSlot:
    is_float32 = node.declared_output().data_type is DataType.FLOAT32
    if is_float32 and (packed := packed_floats(node, 0, symmetric=False)) is not None:
        return packed
    input = _with_stated_scale(node)
    return (L.cast if input.info.data_type.is_float else L.dequantize)(input, node.declared_output().data_type)


@converts("FAKE_QUANT")
def fake_quantize(node: Node) -> OutputSlot:
    low, high, narrow = node.option("min"), node.option("max"), bool(node.option("narrow_range"))
    return L.fake_quantize(node.input(), low, high, bits=node.option("num_bits"), narrow_range=narrow)


def _with_stated_scale(node: Node) -> OutputSlot:
    """Return the input with the scale that the file states. Only these operators heed the scale of a wide integer."""
    input, tensor = node.input(), node.operator.inputs[0]
    if tensor is None or input.info.quantization or not input.info.data_type.is_integer:
        return input
    return node.scope.relabelled(input, quantization_of(tensor))
