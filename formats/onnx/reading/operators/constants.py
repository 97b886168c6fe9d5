"""Operators that compute nothing: constants, and those that pass their input on."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.registry import converts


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
