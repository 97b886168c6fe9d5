"""Operators from integers to integers. With constant scales they become ordinary quantized layers."""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization, require
from netwright.formats.onnx.reading.affine import Affine, along, as_type
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.operators.quantize import MICROSOFT, integer_product
from netwright.formats.onnx.reading.operators.windows import convolution_for, window_options
from netwright.formats.onnx.reading.registry import converts
from netwright.formats.onnx.tensors import with_quantization

Build = Callable[..., OutputSlot]
Operands = Sequence[tuple[OutputSlot, Affine]]

_REAL = DataType.FLOAT32
_EXACT = DataType.FLOAT64
"""Holds sums of products of integers exactly."""


def _operand(node: Node, index: int, axis: int = -1) -> tuple[OutputSlot, Affine]:
    return node.input(index), Affine.at(node, index + 1, axis)


def _applied(build: Build, operands: Operands, output: Affine) -> OutputSlot:
    """`build(*inputs, requantize=)` on quantized tensors if each has one constant scale, or else on real numbers."""
    found = [affine.quantization(slot.info.rank, per_axis=False) for slot, affine in operands]
    inputs = [(slot, each) for (slot, _), each in zip(operands, found, strict=True) if each]
    if len(inputs) == len(operands) and (requantize := output.requantization(operands[0][0].info.data_type)):
        return L.reinterpret(build(*(with_quantization(*each) for each in inputs), requantize=requantize))
    return _on_reals(build, operands, output)


def _on_reals(build: Build, operands: Operands, output: Affine) -> OutputSlot:
    real = build(*(affine.dequantized(slot, _REAL) for slot, affine in operands))
    return output.quantized(real, output.data_type(operands[0][0].info.data_type))


def _weighted(build: Build, operands: Operands, bias: OutputSlot | None, output: Affine) -> OutputSlot:
    """As `_applied`, for an input and weights that may have a scale for each channel. `bias` is in steps of the sum."""
    (input, input_affine), (weights, weights_affine) = operands
    first, second = input_affine.quantization(0, per_axis=False), weights_affine.quantization(weights.info.rank)
    if first and second and (requantize := output.requantization(input.info.data_type)):
        scales = np.float32(first.scale) * np.array(second.scales, np.float32)
        if scales.all():
            bias = (
                None
                if bias is None
                else with_quantization(bias, Quantization(scales, 0, None if second.axis is None else 0))
            )
            inputs = with_quantization(input, first), with_quantization(weights, second)
            return L.reinterpret(build(*inputs, bias, requantize=requantize))
    for scale in (input_affine.scale, weights_affine.scale):
        bias = None if bias is None else L.multiply(as_type(bias, _REAL), as_type(scale, _REAL))
    return _on_reals(functools.partial(build, bias=bias), operands, output)


@converts("QLinearConv")
def qlinear_convolution(node: Node) -> OutputSlot:
    input, (weights, affine), groups = _operand(node, 0), _operand(node, 3, axis=0), node.integer("group")
    build = convolution_for(node, weights)
    if (
        groups > 1
        and weights.const_tensor
        and weights.info.rank == 4
        and input[0].info.shape[1] == groups
        and weights.info.shape[1] == 1
    ):
        build = functools.partial(L.depthwise_convolution2d, **window_options(node))
        weights, affine = node.transposed(weights, (1, 2, 3, 0)), attrs.evolve(affine, axis=3)
    return _weighted(build, [input, (weights, affine)], node.optional(8), Affine.at(node, 6))


@converts("ConvInteger")
def integer_convolution(node: Node) -> OutputSlot:
    def steps(index: int) -> OutputSlot:
        stored, zero_point = L.cast(node.input(index), _EXACT), node.optional(index + 2)
        return (
            L.subtract(stored, along(L.cast(zero_point, _EXACT), 0, stored.info.rank))
            if zero_point is not None
            else stored
        )

    return L.cast(convolution_for(node, node.input(1))(steps(0), steps(1)), DataType.INT32)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> OutputSlot:
    left, (right, affine), output = _operand(node, 0, axis=-2), _operand(node, 3), Affine.at(node, 6)
    if right.info.rank != 2 or affine.scale.info.rank > 1:
        return _applied(L.batch_matmul, [left, (right, affine)], output)
    weights = node.transposed(right, (1, 0)), attrs.evolve(affine, axis=0)
    return _weighted(L.fully_connected, [left, weights], None, output)


@converts("QGemm", domain=MICROSOFT)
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
    sums = integer_product(left, right, left_affine.zero_point, right_affine.zero_point)
    scale = L.multiply(L.multiply(left_affine.scale, alpha), right_affine.scale)
    real = L.multiply(L.cast(L.add(sums, bias) if bias is not None else sums, DataType.FLOAT32), scale)
    return output.quantized(real, output.data_type(left.info.data_type)) if output else real


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(node: Node) -> OutputSlot:
    build = L.add if node.op_type == "QLinearAdd" else L.multiply
    return _applied(build, [_operand(node, 0), _operand(node, 3)], Affine.at(node, 6))


def _unary(node: Node, build: Build) -> OutputSlot:
    return _applied(build, [_operand(node, 0)], Affine.at(node, 3))


@converts("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(node: Node) -> OutputSlot:
    return _unary(node, L.sigmoid)


@converts("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(node: Node) -> OutputSlot:
    return _unary(node, functools.partial(L.leaky_relu, alpha=node.real("alpha", 0.01)))


@converts("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(node: Node) -> OutputSlot:
    (input, affine), axis = _operand(node, 0), node.integer("axis", -1)
    if node.integer("opset") >= 13 or axis in (-1, input.info.rank - 1):
        return _unary(node, functools.partial(L.softmax, axis=axis))
    rows = _applied(L.softmax, [(L.flatten(input, axis), affine)], Affine.at(node, 3))
    return L.reshape(rows, L.shape_of(input))


def _layout(node: Node) -> L.DataLayout:
    return L.DataLayout.NHWC if node.flag("channels_last") else L.DataLayout.NCHW


@converts("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pooling(node: Node) -> OutputSlot:
    builders: dict[int, Build] = {1: L.pooling1d, 2: L.pooling2d, 3: L.pooling3d}
    if len(window := node.integers("kernel_shape")) not in builders:
        node.refuse(f"{len(window)} spatial axes")
    options = window_options(node) | {
        "layout": _layout(node),
        "ceil_mode": node.flag("ceil_mode"),
        "count_padding": node.flag("count_include_pad"),
    }
    return _unary(node, functools.partial(builders[len(window)], algorithm="average", window=window, **options))


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pooling(node: Node) -> OutputSlot:
    axes = _layout(node).spatial_axes(node.input().info.rank)
    return _unary(node, functools.partial(L.reduce_mean, axes=axes, keep_dims=True))


@converts("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Node) -> OutputSlot:
    operands = [_operand(node, index) for index in range(2, len(node.proto.input), 3)]
    require(operands, "it has nothing to join")
    return _applied(
        lambda *inputs, **options: L.concat(inputs, node.integer("axis"), **options), operands, Affine.at(node, 0)
    )
