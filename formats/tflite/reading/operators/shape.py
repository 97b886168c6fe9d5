"""Converts the operators that measure a tensor, cast it or make one to size."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.tensors import zeros


@converts("SHAPE", "RANK")
def shape(node: Node) -> OutputSlot:
    return (L.shape_of if node.name == "SHAPE" else L.rank_of)(node.input(), node.declared_output().data_type)


@converts("FILL")
def fill(node: Node) -> OutputSlot:
    return L.fill(node.input(0), node.input(1))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> OutputSlot:
    return L.fill(L.shape_of(node.input()), node.add_constant(zeros(node.input().info.with_shape(()))))


@converts("RANGE")
def arange(node: Node) -> OutputSlot:
    return L.arange(*map(node.scalar, range(3)))


@converts("ONE_HOT")
def one_hot(node: Node) -> OutputSlot:
    return L.one_hot(*map(node.input, range(4)), axis=node.option("axis"))


@converts("BROADCAST_ARGS")
def broadcast_shapes(node: Node) -> OutputSlot:
    lengths = [node.size(slot, 0) for slot in node.inputs]
    first, second = (
        L.pad(slot, np.array([[max(lengths) - length, 0]]), value=1)
        for slot, length in zip(node.inputs, lengths, strict=True)
    )
    return L.where(L.equal(first, 1), second, first)


@converts("CAST")
def cast(node: Node) -> OutputSlot:
    return L.cast(node.input(), node.declared_output().data_type)


@converts("BITCAST")
def bit_cast(node: Node) -> OutputSlot:
    return L.bit_cast(node.input(), node.declared_output().data_type)


@converts("DENSIFY")
def densify(node: Node) -> OutputSlot:
    """Pass the input on, since every constant is made dense as it is read."""
    return node.input()
