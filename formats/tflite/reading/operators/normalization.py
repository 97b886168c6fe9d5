"""Converts Softmax and the other normalizations over the last axis."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.reading.node import Node, converts


@converts("SOFTMAX")
def softmax(node: Node) -> OutputSlot:
    return L.softmax(node.input(), beta=node.option("beta"), requantize=node.requantization())


@converts("LOG_SOFTMAX")
def log_softmax(node: Node) -> OutputSlot:
    return L.log_softmax(node.input(), requantize=node.requantization())


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node) -> OutputSlot:
    return node.activated(L.l2_normalization(node.input(), requantize=node.requantization()))


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: Node) -> OutputSlot:
    alpha, beta, size = node.option("alpha"), node.option("beta"), 2 * node.option("radius") + 1
    return L.local_response_normalization(node.input(), size, alpha=alpha, beta=beta, k=node.option("bias"))
