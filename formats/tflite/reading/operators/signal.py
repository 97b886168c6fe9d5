"""Converts Fourier transforms. Inside a network, a complex tensor is real, with a last axis for its two parts."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.reading.node import Node, converts


@converts("RFFT2D")
def real_fft2d(node: Node) -> OutputSlot:
    height, width = node.fixed(1, "lengths")
    return L.dft(L.dft(L.expand_dims(node.input(), -1), -2, width, onesided=True), -3, height)


@converts("REAL", "IMAG")
def part(node: Node) -> OutputSlot:
    return L.unstack(node.input(), -1)[node.name == "IMAG"]


@converts("COMPLEX_ABS")
def magnitude(node: Node) -> OutputSlot:
    return L.reduce_l2_norm(node.input(), -1)
