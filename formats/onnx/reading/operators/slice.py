"""Converts the operators that cut, reverse, repeat or regroup."""

from typing import Any

from netwright import layers as L
from netwright.core import UNKNOWN, Dim, OutputSlot, require
from netwright.formats.onnx.reading.node import Node, converts, given_or
from netwright.formats.onnx.reading.operators.shape import short_vector


def _per_axis(
    node: Node, index: int, name: str, *, input_since: int = 0, required: bool = True, length: Dim | None = None
) -> Any:
    values = node.parameter(index, name, input_since=input_since)
    require(values is not None or not required, f"it lacks the {name}")
    if length is not None and isinstance(values, OutputSlot) and values.info.size is UNKNOWN:
        return L.reshape(values, (length,))
    return short_vector(node, values) if isinstance(values, OutputSlot) else values


@converts("Slice")
def strided_slice(node: Node) -> OutputSlot:
    # Bounds that a loop slices from a table have a length that depends on data. It must be that of the other lists,
    # and without any it is taken to be 1, which the Reshape checks.
    lengths = (slot.info.size for slot in node.sources[1:] if slot is not None and slot.info.is_static)
    length = next(filter(None, lengths), 1)
    starts = _per_axis(node, 1, "starts", input_since=10, length=length)
    ends = _per_axis(node, 2, "ends", input_since=10, length=length)
    axes = _per_axis(node, 3, "axes", input_since=10, required=False)
    steps = _per_axis(node, 4, "steps", required=False)
    may_go_backwards = isinstance(steps, OutputSlot) or any(step < 0 for step in steps or ())
    return L.strided_slice(node.input(), starts, ends, steps, axes=axes, clamp_begin=may_go_backwards)


@converts("ReverseSequence")
def reverse_sequence(node: Node) -> OutputSlot:
    time_axis, batch_axis = node.integer("time_axis"), node.integer("batch_axis")
    return L.reverse_sequence(node.input(0), node.input(1), sequence_axis=time_axis, batch_axis=batch_axis)


@converts("Trilu")
def trilu(node: Node) -> OutputSlot:
    return L.trilu(node.input(), given_or(node.optional(1), 0), upper=node.flag("upper"))


@converts("Tile")
def tile(node: Node) -> OutputSlot:
    if node.opset < 6:
        node.refuse("the inputs that it had before opset 6")
    return L.tile(node.input(), _per_axis(node, 1, "repeats"))


@converts("Expand")
def expand(node: Node) -> OutputSlot:
    return L.broadcast_to(node.input(), _per_axis(node, 1, "shape"))


@converts("SpaceToDepth", "DepthToSpace")
def move_blocks(node: Node) -> OutputSlot:
    build = L.space_to_depth if node.op_type == "SpaceToDepth" else L.depth_to_space
    order = node.choice("mode", {"DCR": L.BlockOrder.DCR, "CRD": L.BlockOrder.CRD}, "DCR")
    return build(node.input(), node.integer("blocksize"), order=order, layout=L.DataLayout.NCHW)
