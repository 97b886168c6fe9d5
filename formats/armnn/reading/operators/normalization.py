"""Converts normalizations and Softmax."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.common.conversion import Refusal


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> OutputSlot:
    build = L.softmax if node.entry.kind == "Softmax" else L.log_softmax
    return build(node.input(), node.descriptor.axis, beta=node.descriptor.beta, requantize=node.requantize)


@converts("BatchNormalization")
def batch_normalization(node: Node) -> OutputSlot:
    mean, variance, beta, gamma = map(node.held, ("mean", "variance", "beta", "gamma"))
    epsilon, layout = node.descriptor.eps, node.layout
    return L.batch_normalization(
        node.input(), mean, variance, beta, gamma, epsilon=epsilon, layout=layout, requantize=node.requantize
    )


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    return L.instance_normalization(
        node.real(), descriptor.gamma, descriptor.beta, epsilon=descriptor.eps, layout=node.layout
    )


@converts("L2Normalization")
def l2_normalization(node: Node) -> OutputSlot:
    """Normalize along the channels of an image. A lower rank counts as having leading axes of size 1."""
    input, axis = node.input(), node.layout.channel_axis(4) - 4
    if input.info.rank < -axis:
        input = L.expand_dims(input, 0)
        return L.squeeze(L.l2_normalization(input, 0, epsilon=node.descriptor.eps, requantize=node.requantize), 0)
    return L.l2_normalization(input, axis, epsilon=node.descriptor.eps, requantize=node.requantize)


@converts("Normalization")
def local_response_normalization(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    if descriptor.normMethodType != "LocalBrightness":
        raise Refusal(f"it normalizes by {descriptor.normMethodType}, a method that Arm NN never defined")
    return L.local_response_normalization(
        node.input(),
        descriptor.normSize // 2 * 2 + 1,
        alpha=descriptor.alpha,
        beta=descriptor.beta,
        k=descriptor.k,
        channel=descriptor.normChannelType.lower(),
        layout=node.layout,
        requantize=node.requantize,
    )
