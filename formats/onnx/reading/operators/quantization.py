"""Converts the operators that quantize, dequantize or compute on quantized integers.

With constant scales, those from integers to integers become ordinary quantized layers.
"""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization, Rounding, require
from netwright.formats.onnx.reading.affine import Affine, along, as_type
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.convolution import convolution_for, is_depthwise, window_options
from netwright.formats.onnx.reading.operators.packed import dequantized_blocks
from netwright.formats.onnx.reading.operators.shape import stated_type
from netwright.formats.onnx.tensors import with_quantization
from netwright.layers.nn.integer_convolution import exact_steps

_MICROSOFT = "com.microsoft"
_Build = Callable[..., OutputSlot]
_Operands = Sequence[tuple[OutputSlot, Affine]]
_REAL = DataType.FLOAT32


def _affine(node: Node) -> Affine:
    return Affine.at(node, 1, node.integer("axis", 1), node.integer("block_size", 0))


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=_MICROSOFT)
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
@converts("DequantizeLinear", domain=_MICROSOFT)
def dequantize_linear(node: Node) -> OutputSlot:
    affine, input = _affine(node), node.input()
    data_type = stated_type(node, "output_dtype", affine.scale.info.data_type)
    is_narrow = not all(each is None or each.info.is_declared for each in node.sources)
    if is_narrow or (affine.block_size and input.constant is not None and input.info.data_type.numpy.itemsize == 1):
        return dequantized_blocks(node, data_type)
    if quantization := affine.quantization(input.info.rank):
        return L.dequantize(with_quantization(input, quantization), data_type)
    return as_type(affine.dequantized(input, DataType.FLOAT32), data_type)


@converts("DequantizePacked")
def dequantize_packed(node: Node) -> OutputSlot:
    format = node.choice("format", {f"gguf:{each}": each for each in L.PackedFormat if not each.is_plain})
    data_type = stated_type(node, "output_dtype", DataType.FLOAT32)
    return L.dequantize_packed(node.input(), format, node.integers("shape"), data_type)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> tuple[OutputSlot, ...]:
    return L.dynamic_quantize(node.input())


def _integer_product(
    left: OutputSlot, right: OutputSlot, left_zero_point: OutputSlot | None, right_zero_point: OutputSlot | None
) -> OutputSlot:
    """Multiply integer matrices or vectors as MatMul would.

    A vector of zero points has one for each row on the left, or column on the right.
    """
    if left.info.rank == 1:
        product = _integer_product(L.expand_dims(left, 0), right, left_zero_point, right_zero_point)
        return L.squeeze(product, -2 if right.info.rank > 1 else -1)
    if right.info.rank == 1:
        return L.squeeze(_integer_product(left, L.expand_dims(right, 1), left_zero_point, right_zero_point), -1)
    by_row = None if left_zero_point is None else along(left_zero_point, -2, 2)
    return L.integer_matmul(left, right, by_row, right_zero_point)


@converts("MatMulInteger")
def matmul_integer(node: Node) -> OutputSlot:
    return _integer_product(node.input(0), node.input(1), node.optional(2), node.optional(3))


def _scaled(
    product: OutputSlot, left_scale: OutputSlot, right_scale: OutputSlot, bias: OutputSlot | None
) -> OutputSlot:
    scale = L.multiply(as_type(along(left_scale, -2, 2), DataType.FLOAT32), as_type(right_scale, DataType.FLOAT32))
    result = as_type(L.multiply(L.cast(product, DataType.FLOAT32), scale), right_scale.info.data_type)
    return L.add(result, bias) if bias is not None else result


@converts("MatMulIntegerToFloat", domain=_MICROSOFT)
def matmul_integer_to_float(node: Node) -> OutputSlot:
    product = _integer_product(node.input(0), node.input(1), node.optional(4), node.optional(5))
    return _scaled(product, node.input(2), node.input(3), node.optional(6))


@converts("DynamicQuantizeMatMul", domain=_MICROSOFT)
def dynamic_quantize_matmul(node: Node) -> OutputSlot:
    left, scale, zero_point = L.dynamic_quantize(node.input())
    product = _integer_product(left, node.input(1), zero_point, node.optional(3))
    return _scaled(product, scale, node.input(2), node.optional(4))


def _operand(node: Node, index: int, axis: int = -1) -> tuple[OutputSlot, Affine]:
    return node.input(index), Affine.at(node, index + 1, axis)


def _applied(build: _Build, operands: _Operands, output: Affine) -> OutputSlot:
    """Call `build(*inputs, requantize=)` on quantized tensors if each has one constant scale, or else on reals."""
    found = [affine.quantization(slot.info.rank, per_axis=False) for slot, affine in operands]
    inputs = [(slot, each) for (slot, _), each in zip(operands, found, strict=True) if each]
    if len(inputs) == len(operands) and (requantize := output.requantization(operands[0][0].info.data_type)):
        return L.reinterpret(build(*(with_quantization(*each) for each in inputs), requantize=requantize))
    return _on_reals(build, operands, output)


def _on_reals(build: _Build, operands: _Operands, output: Affine) -> OutputSlot:
    real = build(*(affine.dequantized(slot, _REAL) for slot, affine in operands))
    return output.quantized(real, output.data_type(operands[0][0].info.data_type))


def _weighted(build: _Build, operands: _Operands, bias: OutputSlot | None, output: Affine) -> OutputSlot:
    """Do as `_applied` for an input and weights that may have a scale for each channel.

    `bias` is in steps of the sum.
    """
    (input, input_affine), (weights, weights_affine) = operands
    first, second = input_affine.quantization(0, per_axis=False), weights_affine.quantization(weights.info.rank)
    if first and second and (requantize := output.requantization(input.info.data_type)):
        scales = np.float32(first.scale) * np.array(second.scales, np.float32)
        if scales.all():
            if bias is not None:
                bias = with_quantization(bias, Quantization(scales, 0, None if second.axis is None else 0))
            inputs = with_quantization(input, first), with_quantization(weights, second)
            return L.reinterpret(build(*inputs, bias, requantize=requantize))
    if bias is not None:
        for scale in (input_affine.scale, weights_affine.scale):
            bias = L.multiply(as_type(bias, _REAL), as_type(scale, _REAL))
    return _on_reals(functools.partial(build, bias=bias), operands, output)


@converts("QLinearConv")
def qlinear_convolution(node: Node) -> OutputSlot:
    input, (weights, affine) = _operand(node, 0), _operand(node, 3, axis=0)
    build = convolution_for(node, weights)
    if is_depthwise(node, weights):
        build = functools.partial(L.depthwise_convolution2d, **window_options(node))
        weights, affine = node.transposed(weights, (1, 2, 3, 0)), attrs.evolve(affine, axis=3)
    return _weighted(build, [input, (weights, affine)], node.optional(8), Affine.at(node, 6))


@converts("ConvInteger")
def integer_convolution(node: Node) -> OutputSlot:
    input, weights, convolve = node.input(), node.input(1), convolution_for(node, node.input(1))
    zero_points = [None if each is None else along(each, 0, 1) for each in map(node.optional, (2, 3))]
    options = window_options(node)
    options["groups"] = node.integer("group")
    if input.info.rank == 4:
        return L.integer_convolution2d(input, weights, *zero_points, **options)
    if input.info.rank == 5:
        return L.cast(convolve(*map(exact_steps, (input, weights), zero_points)), DataType.INT32)
    # A sequence is an image of height 1.
    options |= {name: (1, *options[name]) for name in ("strides", "dilations")}
    if isinstance(options["padding"], list):
        options["padding"].insert(0, (0, 0))
    kernels = L.expand_dims(weights, 2) if weights.constant is None else weights.constant[:, :, None]
    return L.squeeze(L.integer_convolution2d(L.expand_dims(input, 2), kernels, *zero_points, **options), 2)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> OutputSlot:
    left, (right, affine), output = _operand(node, 0, axis=-2), _operand(node, 3), Affine.at(node, 6)
    if right.info.rank != 2 or affine.scale.info.rank > 1:
        return _applied(L.batch_matmul, [left, (right, affine)], output)
    weights = node.transposed(right, (1, 0)), attrs.evolve(affine, axis=0)
    return _weighted(L.fully_connected, [left, weights], None, output)


@converts("QGemm", domain=_MICROSOFT)
def quantized_gemm(node: Node) -> OutputSlot:
    (left, left_affine), (right, right_affine), bias = _operand(node, 0), _operand(node, 3, axis=0), node.optional(6)
    alpha, output = node.real("alpha", 1.0), Affine.at(node, 7) if node.optional(7) is not None else None
    require(left.info.rank == right.info.rank == 2, f"A and B are {left.info} and {right.info}, but must be matrices")
    left = node.transposed(left, (1, 0)) if node.flag("transA") else left
    is_transposed = node.flag("transB")
    if output and alpha == 1 and (bias is None or bias.info.shape == (right.info.shape[not is_transposed],)):
        weights = right if is_transposed else node.transposed(right, (1, 0))
        return _weighted(L.fully_connected, [(left, left_affine), (weights, right_affine)], bias, output)
    right = node.transposed(right, (1, 0)) if is_transposed else right
    sums = _integer_product(left, right, left_affine.zero_point, right_affine.zero_point)
    scale = L.multiply(L.multiply(left_affine.scale, alpha), right_affine.scale)
    real = L.multiply(L.cast(L.add(sums, bias) if bias is not None else sums, DataType.FLOAT32), scale)
    return output.quantized(real, output.data_type(left.info.data_type)) if output else real


@converts("QLinearAdd", "QLinearMul", domain=_MICROSOFT)
def qlinear_binary(node: Node) -> OutputSlot:
    build = L.add if node.op_type == "QLinearAdd" else L.multiply
    return _applied(build, [_operand(node, 0), _operand(node, 3)], Affine.at(node, 6))


def _unary(node: Node, build: _Build) -> OutputSlot:
    return _applied(build, [_operand(node, 0)], Affine.at(node, 3))


@converts("QLinearSigmoid", domain=_MICROSOFT)
def qlinear_sigmoid(node: Node) -> OutputSlot:
    return _unary(node, L.sigmoid)


@converts("QLinearLeakyRelu", domain=_MICROSOFT)
def qlinear_leaky_relu(node: Node) -> OutputSlot:
    return _unary(node, functools.partial(L.leaky_relu, alpha=node.real("alpha", 0.01)))


@converts("QLinearSoftmax", domain=_MICROSOFT)
def qlinear_softmax(node: Node) -> OutputSlot:
    (input, affine), axis = _operand(node, 0), node.integer("axis", -1)
    if node.integer("opset") >= 13 or axis in (-1, input.info.rank - 1):
        return _unary(node, functools.partial(L.softmax, axis=axis))
    rows = _applied(L.softmax, [(L.flatten(input, axis), affine)], Affine.at(node, 3))
    return L.reshape(rows, L.shape_of(input))


def _layout(node: Node) -> L.DataLayout:
    return L.DataLayout.NHWC if node.flag("channels_last") else L.DataLayout.NCHW


@converts("QLinearAveragePool", domain=_MICROSOFT)
def qlinear_average_pooling(node: Node) -> OutputSlot:
    builders: dict[int, _Build] = {1: L.pooling1d, 2: L.pooling2d, 3: L.pooling3d}
    if len(window := node.integers("kernel_shape")) not in builders:
        node.refuse(f"{len(window)} spatial axes")
    options = window_options(node) | {
        "layout": _layout(node),
        "ceil_mode": node.flag("ceil_mode"),
        "count_padding": node.flag("count_include_pad"),
    }
    return _unary(node, functools.partial(builders[len(window)], algorithm="average", window=window, **options))


@converts("QLinearGlobalAveragePool", domain=_MICROSOFT)
def qlinear_global_average_pooling(node: Node) -> OutputSlot:
    axes = _layout(node).spatial_axes(node.input().info.rank)
    return _unary(node, functools.partial(L.reduce_mean, axes=axes, keep_dims=True))


@converts("QLinearConcat", domain=_MICROSOFT)
def qlinear_concat(node: Node) -> OutputSlot:
    operands = [_operand(node, index) for index in range(2, node.input_count, 3)]
    require(operands, "it has nothing to join")
    return _applied(
        lambda *inputs, **options: L.concat(inputs, node.integer("axis"), **options), operands, Affine.at(node, 0)
    )
