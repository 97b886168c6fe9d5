"""Normalizations and matrix products."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.armnn.reading.node import Node
from netwright.formats.armnn.reading.registry import converts
from netwright.formats.common.conversion import Refusal


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> OutputSlot:
    build = L.softmax if node.kind == "Softmax" else L.log_softmax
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
    """The channels are those of an image: a lower rank counts as having leading axes of size 1."""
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


@converts("BatchMatMul")
def batch_matmul(node: Node) -> OutputSlot:
    """With channels last, the matrices lie on the two axes before the channels."""
    descriptor = node.descriptor
    layout = L.DataLayout[descriptor.dataLayoutX]
    if layout is not L.DataLayout[descriptor.dataLayoutY]:
        raise Refusal("its inputs have different layouts, so their matrices lie on different axes")
    sides = (descriptor.transposeX, descriptor.adjointX), (descriptor.transposeY, descriptor.adjointY)
    require(not any(map(all, sides)), "an input is to be both transposed and adjoint")
    as_real = descriptor.adjointX or descriptor.adjointY
    operands = []
    for index, (_, is_adjoint) in enumerate(sides):
        operand = node.real(index) if as_real else node.input(index)
        if layout is L.DataLayout.NHWC:
            operand = _rolled(operand, 1)
        operands.append(L.adjugate(operand) if is_adjoint else operand)
    product = L.batch_matmul(
        operands[0],
        operands[1],
        transpose_left=descriptor.transposeX,
        transpose_right=descriptor.transposeY,
        requantize=None if as_real else node.requantize,
    )
    return _rolled(product, -1) if layout is L.DataLayout.NHWC else product


def _rolled(slot: OutputSlot, shift: int) -> OutputSlot:
    """Rotate the last three axes."""
    axes = np.arange(slot.info.rank)
    return L.transpose(slot, [*axes[:-3], *np.roll(axes[-3:], shift)])
