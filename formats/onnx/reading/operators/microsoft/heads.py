"""Splits the features of a sequence into heads, and merges them again."""

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.operators.microsoft.signatures import fixed_size
from netwright.layers.checks import require_rank


def head_count(node: Node, attribute: str = "num_heads") -> int:
    """Return an attribute that counts heads."""
    heads = node.integer(attribute)
    require(heads > 0, f"{attribute} is {heads}, but must be at least 1")
    return heads


def split_heads(node: Node, name: str, slot: OutputSlot, heads: int) -> OutputSlot:
    """Turn the input `name` from [batch, sequence, features] into [batch, heads, sequence, size]."""
    require_rank(name, slot.info, 3, "[batch, sequence, features]")
    size, rest = divmod(fixed_size(node, slot), heads)
    require(not rest, f"{name!r} is {slot.info}, whose features cannot be split into {heads} heads")
    return L.transpose(L.reshape(slot, (0, 0, heads, size), copy_zeros=True), (0, 2, 1, 3))


def merge_heads(node: Node, slot: OutputSlot) -> OutputSlot:
    """Turn [batch, heads, sequence, size] into [batch, sequence, features]."""
    features = fixed_size(node, slot, 1) * fixed_size(node, slot)
    return L.reshape(L.transpose(slot, (0, 2, 1, 3)), (0, 0, features), copy_zeros=True)
