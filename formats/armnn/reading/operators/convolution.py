"""Converts convolutions, pooling and FullyConnected. Weights and biases are either embedded or on input slots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, DataType, OutputSlot, Quantization, require
from netwright.formats.armnn.biases import bias_quantization
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.armnn.reading.source import BIAS_SLOT
from netwright.formats.armnn.reading.tensors import StoredTensor

_AXES = {"Z": ("Front", "Back"), "Y": ("Top", "Bottom"), "X": ("Left", "Right")}


def _per_axis(node: Node, field: str, count: int) -> list[int]:
    """List a field for each spatial axis, outermost first, such as `strideY` and `strideX`."""
    return [getattr(node.descriptor, field + axis) for axis in list(_AXES)[-count:]]


def _padding_of(node: Node, count: int) -> list[tuple[int, int]]:
    sides = list(_AXES.values())[-count:]
    return [
        (getattr(node.descriptor, f"pad{before}"), getattr(node.descriptor, f"pad{after}")) for before, after in sides
    ]


def _window(node: Node, count: int) -> dict[str, Any]:
    options = {"strides": _per_axis(node, "stride", count), "padding": _padding_of(node, count), "layout": node.layout}
    return options | ({"dilations": _per_axis(node, "dilation", count)} if node.descriptor.has("dilationX") else {})


def _stored_weights(node: Node) -> StoredTensor | None:
    return StoredTensor.of(node.entry.record.weights) if node.entry.record.has("weights") else node.stored(1)


def _weights(node: Node, permutation: tuple[int, ...] | None = None) -> OutputSlot:
    if permutation is None:
        return node.held("weights") if node.entry.record.has("weights") else node.input(1)
    if stored := _stored_weights(node):
        return node.constant(stored.transposed(permutation), "weights")
    return L.transpose(node.input(1), permutation)


def _bias(node: Node, input: OutputSlot, weights: OutputSlot) -> OutputSlot | None:
    """Return the layer's bias, if it has one, at the input's scale times the weights'.

    Arm NN only warns of one with another scale.
    """
    if not node.descriptor.biasEnabled:
        return None
    is_held = node.entry.record.has("biases")
    if not (input.info.quantization and weights.info.quantization):
        return node.held("biases") if is_held else node.input(BIAS_SLOT)
    stored = (
        StoredTensor.of(node.entry.record.biases, is_bias=True) if is_held else node.stored(BIAS_SLOT, is_bias=True)
    )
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
    """Rearrange weights from [M, I, H, W], as old files have them, to [1, H, W, I * M]."""
    stored = _stored_weights(node)
    if stored is None:
        turned = L.transpose(node.input(1), (2, 3, 1, 0))
        return L.reshape(turned, (1, *turned.info.shape[:2], -1))
    array, quantization = StoredTensor(stored.array, None).transposed((2, 3, 1, 0)).array, stored.quantization
    height, width, channels, multiplier = array.shape
    if quantization and quantization.axis is not None:
        # Arm NN's own converter stores a scale for each output channel, whichever axis it names.
        scales = np.array(quantization.scales)
        if scales.size != channels * multiplier:
            scales = np.broadcast_to(scales[:, None] if quantization.axis == 1 else scales, (channels, multiplier))
        quantization = Quantization(scales, axis=3)
    return node.constant(StoredTensor(array.reshape(1, height, width, -1), quantization), "weights")


@converts("TransposeConvolution2d")
def transpose_convolution2d(node: Node) -> OutputSlot:
    return _apply(node, L.transpose_convolution2d, node.input(), _weights(node), **_window(node, 2))


@converts("FullyConnected")
def fully_connected(node: Node) -> OutputSlot:
    input = node.input()
    weights = _weights(node, None if node.descriptor.transposeWeightsMatrix else (1, 0))
    return _apply(node, L.fully_connected, L.flatten(input) if input.info.rank > 2 else input, weights)


@converts("Pooling2d", "Pooling3d")
def pooling(node: Node) -> OutputSlot:
    input, descriptor, count = node.input(), node.descriptor, 2 if node.entry.kind == "Pooling2d" else 3
    require(input.info.rank == count + 2, f"the input is {input.info}, but must have {count + 2} axes")
    window = [getattr(descriptor, f"pool{axis}") for axis in ("Depth", "Height", "Width")[-count:]]
    strides, padding = _per_axis(node, "stride", count), _padding_of(node, count)
    is_global = not any(strides)
    ceil_mode = descriptor.outputShapeRounding == "Ceiling" and not is_global
    for axis, size in enumerate(node.layout.unpack(input.info.shape)[1]):
        (before, after), span = padding[axis], window[axis]
        if is_global:  # only the first window
            strides[axis] = max(span, size + before + after if isinstance(size, int) else 0)
        elif isinstance(size, int) and strides[axis] and not ceil_mode:
            last_start = (size + before + after - span) // strides[axis] * strides[axis]
            if last_start >= size + before:  # Arm NN drops a last window that starts behind the data
                padding[axis] = before, max(after - strides[axis], span - 1)
    return (L.pooling2d if count == 2 else L.pooling3d)(
        input,
        descriptor.poolType.lower(),
        window,
        strides=strides,
        padding=padding,
        ceil_mode=ceil_mode,
        count_padding=descriptor.paddingMethod == "IgnoreValue" and descriptor.poolType != "Max",
        layout=node.layout,
        requantize=node.requantize,
    )
