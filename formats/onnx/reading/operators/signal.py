"""Converts Fourier transforms and filter banks. The window operators are read through ONNX's functions."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.reading.affine import as_type
from netwright.formats.onnx.reading.node import Node, converts, given_or
from netwright.formats.onnx.tensors import data_type_of


@converts("DFT")
def dft(node: Node) -> OutputSlot:
    axis = node.integer("axis") if node.opset < 20 else given_or(node.optional(2), -2)
    return L.dft(node.input(), axis, node.optional(1), inverse=node.flag("inverse"), onesided=node.flag("onesided"))


@converts("STFT")
def stft(node: Node) -> OutputSlot:
    signal = node.input()
    if signal.info.rank == 2:  # PyTorch leaves out the last axis of a real signal
        signal = L.expand_dims(signal, -1)
    return L.stft(signal, node.input(1), node.optional(2), node.optional(3), onesided=node.flag("onesided"))


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> OutputSlot:
    return as_type(L.mel_weight_matrix(*node.inputs), data_type_of(node.integer("output_datatype")))
