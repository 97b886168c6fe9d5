"""Checks the nodes of `com.microsoft`, of which the `onnx` package has no definitions."""

from collections.abc import Collection

import onnx

from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node

DOMAIN = "com.microsoft"


def refuse_others(node: Node, inputs: int, attributes: Collection[str], **defaults: int | bytes) -> None:
    """Refuse what a converter does not read, since these operators gain inputs and attributes within one opset.

    Args:
        node: The node to check.
        inputs: How many of its inputs the converter reads.
        attributes: The attributes that it reads, or that change no result.
        defaults: Attributes that the node may state only with this value.
    """
    for name, attribute in node.attributes.items():
        if name not in attributes and name not in defaults:
            node.refuse(f"the attribute {name!r}")
        if name in defaults and (value := onnx.helper.get_attribute_value(attribute)) != defaults[name]:
            node.refuse(f"{name}={node.text(name) if isinstance(value, bytes) else value!r}")
    for index in range(inputs, node.input_count):
        if node.optional(index) is not None:
            node.refuse(f"input {index}, {node.proto.input[index]!r}")


def fixed_size(node: Node, slot: OutputSlot, axis: int = -1) -> int:
    """Return a number of features, which is refused if it varies."""
    require(slot.info.rank, f"an input is {slot.info}, but needs an axis of features")
    size = slot.info.shape[axis]
    return size if isinstance(size, int) else node.refuse(f"a number of features that varies, in {slot.info}")
