"""Converts constants, Identity and Dropout, and the operators that measure a tensor, cast it or make one to size."""

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, DataType, OutputSlot, UnsupportedError, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.tensors import data_type_of


def short_vector(node: Node, slot: OutputSlot) -> OutputSlot:
    """Return an input that has an entry for each axis. It is refused if its length varies."""
    if not slot.info.is_static:
        node.refuse("a list of sizes whose length varies")
    return slot


def stated_type(node: Node, attribute: str, default: DataType | None = None) -> DataType:
    """Return the type that an attribute names. `default` serves if that is absent or 0."""
    if default and not node.integer(attribute, 0):
        return default
    try:
        return data_type_of(node.integer(attribute))
    except UnsupportedError as error:
        node.refuse(f"this {attribute!r}: {error}")


def _converted(input: OutputSlot, data_type: DataType) -> OutputSlot:
    is_already = input.info.data_type is data_type and not input.info.quantization
    return input if is_already else L.cast(input, data_type)


@converts("Shape")
def shape(node: Node) -> OutputSlot:
    end = node.integer("end") if node.has("end") else None
    return L.shape_of(node.input(), start=node.integer("start", 0), end=end)


@converts("Size")
def size(node: Node) -> OutputSlot:
    return L.size_of(node.input())


# `saturate` and `round_mode` bear only on 8-bit floats, which are refused.
@converts("Cast")
def cast(node: Node) -> OutputSlot:
    return _converted(node.input(), stated_type(node, "to"))


@converts("CastLike")
def cast_like(node: Node) -> OutputSlot:
    return _converted(node.input(), node.input(1).info.data_type)


@converts("BitCast")
def bit_cast(node: Node) -> OutputSlot:
    input, data_type = node.input(), stated_type(node, "to")
    if input.info.data_type.numpy.itemsize != data_type.numpy.itemsize:
        node.refuse("types of different widths")
    return L.bit_cast(input, data_type)


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> OutputSlot:
    return L.fill(short_vector(node, node.input()), node.tensor("value") if node.has("value") else 0.0)


@converts("Range")
def arange(node: Node) -> OutputSlot:
    return L.arange(node.input(0), node.input(1), node.input(2))


@converts("OneHot")
def one_hot(node: Node) -> OutputSlot:
    indices, depth = (_converted(node.input(index), DataType.INT64) for index in (0, 1))
    off_value, on_value = L.split(node.input(2), [1, 1], 0)
    return L.one_hot(indices, depth, on_value, off_value, axis=node.integer("axis"), wrap_negative=node.opset >= 11)


@converts("EyeLike")
def eye_like(node: Node) -> OutputSlot:
    input, diagonal = node.input(), node.integer("k")
    data_type = stated_type(node, "dtype", input.info.data_type)
    ones = L.fill(L.shape_of(input), ConstTensor(np.ones((), data_type.numpy)))
    return L.trilu(L.trilu(ones, diagonal, upper=True), diagonal, upper=False)


@converts("Constant")
def constant(node: Node) -> OutputSlot:
    require(len(node.attributes) == 1, "it must have exactly one attribute")
    (name,) = node.attributes
    if name.startswith("value_string"):
        node.refuse("strings")
    if name.startswith("value_int"):
        return node.add_constant(np.array(node.integers(name) if name.endswith("s") else node.integer(name), np.int64))
    if name.startswith("value_float"):
        return node.add_constant(np.array(node.reals(name) if name.endswith("s") else node.real(name), np.float32))
    return node.add_constant(node.tensor(name))


@converts("Identity")
def identity(node: Node) -> OutputSlot:
    return node.input()


@converts("Dropout")
def dropout(node: Node) -> list[OutputSlot]:
    input = node.input()
    if any(node.fixed(2, "training_mode") or ()) and node.parameter(1) != (0,):
        node.refuse("training_mode set")
    if not node.uses_output(1) or node.opset < 12:
        return [input]
    return [input, L.fill(L.shape_of(input), True)]
