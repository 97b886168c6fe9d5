"""Converts sequences that are known while loading, or that a Loop has stacked. Only their tensors reach the network."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.core.limits import check_count
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.ordering import names_read
from netwright.formats.onnx.reading.stand_ins import add_sequence, add_stack, items_of, stack_of
from netwright.layers.checks import axis_of
from netwright.layers.control.loop import with_first_axis_at
from netwright.layers.tensor.shorthands import axis_size


def _items(node: Node) -> list[OutputSlot]:
    if stack_of(node.input()) is not None:
        node.refuse("a sequence whose length is known only while running")
    items = items_of(node.input())
    require(items is not None, "its first input must be a sequence")
    return items or []


def _position(node: Node, index: int, length: int, last: int) -> int:
    """Read a position in a sequence, from 0 to `last`, which is also the default."""
    (position,) = node.fixed(index, "position") or (last,)
    require(-length <= position <= last, f"position {position} is outside a sequence of {length} tensors")
    return int(position + length if position < 0 else position)


def extended(node: Node, sequence: OutputSlot, stack: OutputSlot) -> OutputSlot:
    """Append the slices of `stack` along its first axis to a sequence."""
    before = stack_of(sequence)
    parts = [L.expand_dims(item, 0) for item in items_of(sequence) or ()] if before is None else [before]
    if any(dims.shapes_differ(part.info.shape[1:], stack.info.shape[1:]) for part in parts):
        node.refuse("a sequence whose length varies and whose tensors differ in shape")
    return add_stack(node, L.concat([*parts, stack], 0) if parts else stack)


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
    if (stack := stack_of(node.input())) is not None:
        return L.gather(stack, L.reshape(node.input(1), ()))
    items = _items(node)
    return items[_position(node, 1, len(items), len(items) - 1)]


@converts("SequenceInsert")
def insert(node: Node) -> OutputSlot:
    if stack_of(node.input()) is not None and node.optional(2) is None:
        return extended(node, node.input(), L.expand_dims(node.input(1), 0))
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
    if (stack := stack_of(node.input())) is not None:
        return axis_size(stack, 0)
    return node.add_constant(np.int64(len(_items(node))))


@converts("ConcatFromSequence")
def concat(node: Node) -> OutputSlot:
    if (stack := stack_of(node.input())) is None:
        return (L.stack if node.flag("new_axis") else L.concat)(_items(node), node.integer("axis"))
    return (with_first_axis_at if node.flag("new_axis") else joined)(stack, node.integer("axis"))


def joined(stack: OutputSlot, axis: int) -> OutputSlot:
    """Concatenate the slices of `stack` along its first axis, on their own `axis`."""
    moved = with_first_axis_at(stack, axis := axis_of(axis, stack.info.rank - 1))
    if moved.info.shape[axis + 1] == 1:
        return L.squeeze(moved, axis + 1)
    sizes = [axis_size(moved, each) for each in range(moved.info.rank)]
    return L.reshape(moved, L.stack([*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]]))


def joining_axis(node: Node, output: int) -> int | None:
    """Return the axis along which a node's sequence is concatenated, if nothing else is done with it."""
    name, axes = node.proto.output[output], set()
    for reader in (Node(proto, node.scope) for proto in node.scope.nodes if name in names_read(proto)):
        joins = (reader.domain, reader.op_type) == ("", "ConcatFromSequence") and not reader.flag("new_axis")
        axes.add(reader.integer("axis") if joins else None)
    return axes.pop() if len(axes) == 1 and name not in node.scope.results else None
