"""Converts sequences whose lengths and positions are known while loading. Only their tensors reach the network."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.core.limits import check_count
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.stand_ins import add_sequence, items_of
from netwright.layers.checks import axis_of


def _items(node: Node) -> list[OutputSlot]:
    items = items_of(node.input())
    require(items is not None, "its first input must be a sequence")
    return items or []


def _position(node: Node, index: int, length: int, last: int) -> int:
    """Read a position in a sequence, from 0 to `last`, which is also the default."""
    (position,) = node.fixed(index, "position") or (last,)
    require(-length <= position <= last, f"position {position} is outside a sequence of {length} tensors")
    return int(position + length if position < 0 else position)


@converts("SequenceConstruct")
def construct(node: Node) -> OutputSlot:
    return add_sequence(node, node.inputs)


@converts("SplitToSequence")
def split(node: Node) -> OutputSlot:
    input, sizes = node.input(), node.optional(1)
    axis = axis_of(node.integer("axis"), input.info.rank)
    if sizes is not None and sizes.info.rank:
        stated = node.parameter(1) if sizes.info.is_small else node.fixed(1, "split")
        return add_sequence(node, () if stated is None or stated == () else L.split(input, stated, axis))
    (step,), length = node.fixed(1, "split") or (1,), input.info.shape[axis]
    require(step > 0, f"its split is {step}, but must be positive")
    if not isinstance(length, int):
        node.refuse("a number of parts that varies; fix the size of that axis, by `load(path, shapes=...)`")
    check_count(length // step, "parts in one split")
    parts = L.split(input, [min(step, length - start) for start in range(0, length, step)], axis) if length else ()
    # The definition ignores keepdims beside a split, but PyTorch's `unbind` relies on ONNX Runtime heeding it.
    return add_sequence(node, parts if node.flag("keepdims") or step > 1 else [L.squeeze(p, axis) for p in parts])


@converts("SequenceAt")
def at(node: Node) -> OutputSlot:
    items = _items(node)
    return items[_position(node, 1, len(items), len(items) - 1)]


@converts("SequenceInsert")
def insert(node: Node) -> OutputSlot:
    items = _items(node)
    items.insert(_position(node, 2, len(items), len(items)), node.input(1))
    return add_sequence(node, items)


@converts("SequenceErase")
def erase(node: Node) -> OutputSlot:
    items = _items(node)
    del items[_position(node, 1, len(items), len(items) - 1)]
    return add_sequence(node, items)


@converts("SequenceLength")
def length(node: Node) -> OutputSlot:
    return node.add_constant(np.int64(len(_items(node))))


@converts("ConcatFromSequence")
def concat(node: Node) -> OutputSlot:
    return (L.stack if node.flag("new_axis") else L.concat)(_items(node), node.integer("axis"))
