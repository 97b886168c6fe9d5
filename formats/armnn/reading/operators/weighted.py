"""Convolutions and FullyConnected. Each layer has its weights and bias either embedded or on input slots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, DataType, OutputSlot, Quantization, require
from netwright.formats.armnn.biases import bias_quantization
from netwright.formats.armnn.reading.node import Node
from netwright.formats.armnn.reading.registry import converts
from netwright.formats.armnn.reading.source import BIAS_SLOT
from netwright.formats.armnn.reading.tensors import Stored

_AXES = {"Z": ("Front", "Back"), "Y": ("Top", "Bottom"), "X": ("Left", "Right")}


def per_axis(node: Node, field: str, count: int) -> list[int]:
    """Such as `strideY` and `strideX`, outermost axis first."""
    return [getattr(node.descriptor, field + axis) for axis in list(_AXES)[-count:]]


def padding_of(node: Node, count: int) -> list[tuple[int, int]]:
    sides = list(_AXES.values())[-count:]
    return [
        (getattr(node.descriptor, f"pad{before}"), getattr(node.descriptor, f"pad{after}")) for before, after in sides
    ]


def _window(node: Node, count: int) -> dict[str, Any]:
    options = {"strides": per_axis(node, "stride", count), "padding": padding_of(node, count), "layout": node.layout}
    return options | ({"dilations": per_axis(node, "dilation", count)} if node.descriptor.has("dilationX") else {})


def _stored_weights(node: Node) -> Stored | None:
    return Stored.of(node.record.weights) if node.record.has("weights") else node.stored(1)


def _weights(node: Node, permutation: tuple[int, ...] | None = None) -> OutputSlot:
    if permutation is None:
        return node.held("weights") if node.record.has("weights") else node.input(1)
    stored = _stored_weights(node)
    return (
        node.constant(stored.transposed(permutation), "weights") if stored else L.transpose(node.input(1), permutation)
    )


def _bias(node: Node, input: OutputSlot, weights: OutputSlot) -> OutputSlot | None:
    """Arm NN only warns of a bias whose scale is not the input's times the weights'. Ours gets that scale."""
    if not node.descriptor.biasEnabled:
        return None
    is_held = node.record.has("biases")
    if not (input.info.quantization and weights.info.quantization):
        return node.held("biases") if is_held else node.input(BIAS_SLOT)
    stored = Stored.of(node.record.biases, is_bias=True) if is_held else node.stored(BIAS_SLOT, is_bias=True)
    if stored is None:
        bias = node.input(BIAS_SLOT)
        wanted = bias_quantization(input.info.quantization, weights.info.quantization, bias.info.quantization)
        if bias.info.quantization is None:
            return L.reinterpret(bias, wanted)
        return bias if bias.info.quantization == wanted else L.quantize(bias, wanted)
    wanted = bias_quantization(input.info.quantization, weights.info.quantization, stored.quantization)
    given, values, scales = stored.quantization or wanted, stored.array, wanted.scales
    require(values.dtype.kind == "i" and not any(given.zero_points), "a quantized bias is Signed32, with offset 0")
    if given != wanted:
        values = np.rint(values * (np.array(given.scales) / scales))
        largest = np.abs(values).max()
        require(largest < 2.0**63, f"the bias's scale is out of all proportion to the sums', {scales[0]:.7g}")
        values = values.astype(np.int32 if largest <= DataType.INT32.integer_range[1] else np.int64)
    return node.constant(ConstTensor(values, wanted), "biases")


def _apply(
    node: Node, build: Callable[..., OutputSlot], input: OutputSlot, weights: OutputSlot, **options: Any
) -> OutputSlot:
    return build(input, weights, _bias(node, input, weights), requantize=node.requantize, **options)


@converts("Convolution2d")
def convolution2d(node: Node) -> OutputSlot:
    return _apply(node, L.convolution2d, node.input(), _weights(node), **_window(node, 2))


@converts("Convolution3d")
def convolution3d(node: Node) -> OutputSlot:
    weights = _weights(node, node.layout.pack(4, (0, 1, 2), 3))
    return _apply(node, L.convolution3d, node.input(), weights, **_window(node, 3))


@converts("DepthwiseConvolution2d")
def depthwise_convolution2d(node: Node) -> OutputSlot:
    weights = _old_depthwise_weights(node) if node.has_old_depthwise_weights else _weights(node)
    return _apply(node, L.depthwise_convolution2d, node.input(), weights, **_window(node, 2))


def _old_depthwise_weights(node: Node) -> OutputSlot:
    """From [M, I, H, W] to [1, H, W, I * M]."""
    stored = _stored_weights(node)
    if stored is None:
        turned = L.transpose(node.input(1), (2, 3, 1, 0))
        return L.reshape(turned, (1, *turned.info.shape[:2], -1))
    array, quantization = Stored(stored.array, None).transposed((2, 3, 1, 0)).array, stored.quantization
    height, width, channels, multiplier = array.shape
    if quantization and quantization.axis is not None:
        # Arm NN's own converter stores a scale for each output channel, whichever axis it names.
        scales = np.array(quantization.scales)
        if scales.size != channels * multiplier:
            scales = np.broadcast_to(scales[:, None] if quantization.axis == 1 else scales, (channels, multiplier))
        quantization = Quantization(scales, axis=3)
    return node.constant(Stored(array.reshape(1, height, width, -1), quantization), "weights")


@converts("TransposeConvolution2d")
def transpose_convolution2d(node: Node) -> OutputSlot:
    return _apply(node, L.transpose_convolution2d, node.input(), _weights(node), **_window(node, 2))


@converts("FullyConnected")
def fully_connected(node: Node) -> OutputSlot:
    input = node.input()
    weights = _weights(node, None if node.descriptor.transposeWeightsMatrix else (1, 0))
    return _apply(node, L.fully_connected, L.flatten(input) if input.info.rank > 2 else input, weights)
