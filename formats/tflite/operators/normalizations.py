"""Softmax and other normalizations over the last axis."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.node import Node
from netwright.formats.tflite.registry import converts


@converts("SOFTMAX")
def softmax(node: Node) -> OutputSlot:
    return L.softmax(node.input(), beta=node.option("beta"), requantize=node.requantization())
