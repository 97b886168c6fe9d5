"""Quantizing and dequantizing, and the operators on integers that leave the scaling to others."""

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Rounding
from netwright.formats.onnx.reading.affine import Affine, along, as_type
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.operators.shape import stated_type
from netwright.formats.onnx.reading.registry import converts
from netwright.formats.onnx.tensors import with_quantization

MICROSOFT = "com.microsoft"


def _affine(node: Node) -> Affine:
    return Affine.at(node, 1, node.integer("axis", 1), node.integer("block_size", 0))


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: Node) -> OutputSlot:
    affine, input = _affine(node), node.input()
    data_type = stated_type(node, "output_dtype", affine.data_type(DataType.UINT8))
    scale_type = affine.scale.info.data_type
    precision = stated_type(node, "precision", scale_type if scale_type.is_float else DataType.FLOAT64)
    input = as_type(input, precision)
    if precision is DataType.FLOAT32 and (quantization := affine.quantization(input.info.rank)):
        return L.reinterpret(L.quantize(input, quantization, data_type, rounding=Rounding.HALF_EVEN))
    return affine.quantized(input, data_type)


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: Node) -> OutputSlot:
    affine, input = _affine(node), node.input()
    data_type = stated_type(node, "output_dtype", affine.scale.info.data_type)
    if quantization := affine.quantization(input.info.rank):
        return L.dequantize(with_quantization(input, quantization), data_type)
    return as_type(affine.dequantized(input, DataType.FLOAT32), data_type)


@converts("DequantizePacked")
def dequantize_packed(node: Node) -> OutputSlot:
    format = node.choice("format", {f"gguf:{each}": each for each in L.PackedFormat})
    data_type = stated_type(node, "output_dtype", DataType.FLOAT32)
    return L.dequantize_packed(node.input(), format, node.integers("shape"), data_type)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> tuple[OutputSlot, ...]:
    return L.dynamic_quantize(node.input())


def integer_product(
    left: OutputSlot, right: OutputSlot, left_zero_point: OutputSlot | None, right_zero_point: OutputSlot | None
) -> OutputSlot:
    """As MatMul takes them. A vector of zero points has one for each row on the left, or column on the right."""
    if left.info.rank == 1:
        return L.squeeze(
            integer_product(L.expand_dims(left, 0), right, left_zero_point, right_zero_point),
            -1 - (right.info.rank > 1),
        )
    if right.info.rank == 1:
        return L.squeeze(integer_product(left, L.expand_dims(right, 1), left_zero_point, right_zero_point), -1)
    return L.integer_matmul(
        left, right, None if left_zero_point is None else along(left_zero_point, -2, 2), right_zero_point
    )


@converts("MatMulInteger")
def matmul_integer(node: Node) -> OutputSlot:
    return integer_product(node.input(0), node.input(1), node.optional(2), node.optional(3))


def _scaled(
    product: OutputSlot, left_scale: OutputSlot, right_scale: OutputSlot, bias: OutputSlot | None
) -> OutputSlot:
    scale = L.multiply(as_type(along(left_scale, -2, 2), DataType.FLOAT32), as_type(right_scale, DataType.FLOAT32))
    result = as_type(L.multiply(L.cast(product, DataType.FLOAT32), scale), right_scale.info.data_type)
    return L.add(result, bias) if bias is not None else result


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(node: Node) -> OutputSlot:
    product = integer_product(node.input(0), node.input(1), node.optional(4), node.optional(5))
    return _scaled(product, node.input(2), node.input(3), node.optional(6))


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(node: Node) -> OutputSlot:
    left, scale, zero_point = L.dynamic_quantize(node.input())
    product = integer_product(left, node.input(1), zero_point, node.optional(3))
    return _scaled(product, scale, node.input(2), node.optional(4))
