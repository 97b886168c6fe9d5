"""Normalizations and Softmax."""

from netwright import layers as L
from netwright.core import OutputSlot, dims
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts
from netwright.layers.checks import axis_of


@converts("BatchNormalization")
def batch_normalization(node: Node) -> OutputSlot:
    input, gamma, beta, mean, variance = node.inputs
    if node.flag("training_mode") or any(node.proto.output[1:]):
        node.refuse("statistics measured as in training")
    epsilon = node.real("epsilon")
    if not node.flag("spatial", True) and gamma.info.rank > 1:
        scale = L.divide(gamma, L.sqrt(L.add(variance, epsilon)))
        return L.add(L.multiply(L.subtract(input, mean), scale), beta)
    image = L.expand_dims(input, 1) if input.info.rank == 1 else input
    result = L.batch_normalization(image, mean, variance, beta, gamma, epsilon=epsilon, layout="NCHW")
    return result if image is input else L.squeeze(result, 1)


def softmax_axes(node: Node) -> tuple[int, ...]:
    """The axes that Softmax and its kin normalize together: before opset 13, `axis` and all after it."""
    shape = node.input().info.shape
    first = axis_of(node.integer("axis"), len(shape))
    if node.opset >= 13:
        return (first,)
    return tuple(axis for axis in range(first, len(shape)) if shape[axis] != 1) or (first,)


def _below_maximum(input: OutputSlot, axes: tuple[int, ...]) -> OutputSlot:
    return L.subtract(input, L.reduce_max(input, axes, keep_dims=True))


@converts("Softmax")
def softmax(node: Node) -> OutputSlot:
    input, axes = node.input(), softmax_axes(node)
    if len(axes) == 1:
        return L.softmax(input, axes[0])
    kept, merged = (0,) * axes[0], input.info.shape[axes[0] :]
    if all(isinstance(size, int) and size for size in merged):
        rows = L.reshape(input, (*kept, dims.product(merged)), copy_zeros=True)
        return L.reshape(L.softmax(rows), (*kept, *merged), copy_zeros=True)
    powers = L.exp(_below_maximum(input, axes))
    return L.divide(powers, L.reduce_sum(powers, axes, keep_dims=True))


@converts("LogSoftmax")
def log_softmax(node: Node) -> OutputSlot:
    axes = softmax_axes(node)
    shifted = _below_maximum(node.input(), axes)
    return L.subtract(shifted, L.log(L.reduce_sum(L.exp(shifted), axes, keep_dims=True)))
