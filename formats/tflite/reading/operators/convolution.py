"""Converts convolutions and pooling."""

import struct
from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.tflite.reading.hybrid import weighted_operands
from netwright.formats.tflite.reading.node import Node, converts

_POOLS = {"AVERAGE_POOL_2D": "average", "MAX_POOL_2D": "max", "L2_POOL_2D": "l2"}
_IMAGE_AXES = (1, 2, 3)


def _window(node: Node, axes: str = "hw") -> dict[str, Any]:
    return {
        "strides": [node.option(f"stride_{axis}") for axis in axes],
        "dilations": [node.option(f"dilation_{axis}_factor", 1) for axis in axes],
        "padding": node.choice("padding", ("same", "valid")),
    }


@converts("CONV_2D")
def convolution2d(node: Node) -> OutputSlot:
    scales = node.input(1).info.quantization
    per_channel = scales is not None and len(set(scales.scales)) > 1
    input, weights, bias, requantize = weighted_operands(node, node.input(), _IMAGE_AXES, asymmetric=per_channel)
    channels, per_group = input.info.shape[-1], weights.info.shape[-1]
    groups = channels // per_group if isinstance(channels, int) and isinstance(per_group, int) else 1
    return node.activated(L.convolution2d(input, weights, bias, groups=groups, requantize=requantize, **_window(node)))


@converts("DEPTHWISE_CONV_2D")
def depthwise_convolution2d(node: Node) -> OutputSlot:
    """Take the depth multiplier from the shapes. The option is wrong in some files, and LiteRT ignores it."""
    input, weights, bias, requantize = weighted_operands(node, node.input(), _IMAGE_AXES, asymmetric=True)
    return node.activated(L.depthwise_convolution2d(input, weights, bias, requantize=requantize, **_window(node)))


@converts("CONV_3D")
def convolution3d(node: Node) -> OutputSlot:
    input, weights = node.input(), L.transpose(node.input(1), (4, 0, 1, 2, 3))
    bias, requantize = node.bias(2, input, weights), node.requantization()
    return node.activated(L.convolution3d(input, weights, bias, requantize=requantize, **_window(node, "dhw")))


@converts(*_POOLS)
def pooling2d(node: Node) -> OutputSlot:
    input, size = node.input(), (node.option("filter_height"), node.option("filter_width"))
    # The kernels work on stored values, whatever scale the input states.
    (input,) = node.alike([input])
    return node.activated(
        L.pooling2d(input, _POOLS[node.name], size, requantize=node.requantization(input), **_window(node))
    )


@converts("TRANSPOSE_CONV")
def transpose_convolution2d(node: Node) -> OutputSlot:
    input, weights, bias, requantize = weighted_operands(node, node.input(2), _IMAGE_AXES, asymmetric=True, bias=3)
    options = {"output_shape": _spatial_sizes(node), "requantize": requantize, **_window(node)}
    return node.activated(L.transpose_convolution2d(input, weights, bias, **options))


@converts("Convolution2DTransposeBias")
def mediapipe_transpose_convolution2d(node: Node) -> OutputSlot:
    """Read MediaPipe's custom operator, whose options are the bytes of a C struct.

    As in LiteRT, the output has the size that the file states.
    """
    options, input = bytes(node.operator.custom_options), node.input()
    require(len(options) >= 12, "its custom options must hold the padding and two strides")
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    if padding not in (1, 2):
        node.refuse(f"padding={padding}")
    if any(options[12:]):
        node.refuse("options after the strides")
    if not input.info.data_type.is_float:
        node.refuse(f"an input of {input.info.data_type}")
    operands = input, node.input(1), node.input(2)
    window: dict[str, Any] = {"strides": (stride_h, stride_w), "padding": "same" if padding == 1 else "valid"}
    result, stated = L.transpose_convolution2d(*operands, **window), node.declared_output().shape[1:3]
    stored = node.operator.inputs[0]
    if stored and tuple(stored.shape[1:3]) == input.info.shape[1:3] and result.info.shape[1:3] != stated:
        node.network.remove_layer(result.layer)
        return L.transpose_convolution2d(*operands, output_shape=stated, **window)
    return result


@converts("CONV_3D_TRANSPOSE")
def transpose_convolution3d(node: Node) -> OutputSlot:
    input, weights = node.input(2), L.transpose(node.input(1), (3, 0, 1, 2, 4))
    options = {"output_shape": _spatial_sizes(node), **_window(node, "dhw")}
    return node.activated(L.transpose_convolution3d(input, weights, node.bias(3, input, weights), **options))


def _spatial_sizes(node: Node) -> Any:
    shape = node.parameter(0)
    return shape if isinstance(shape, OutputSlot) else shape[1:-1]
