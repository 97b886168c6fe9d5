"""Converts the operators that find elements by their values."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.checks import axis_of


def _optional_axis(node: Node) -> int | None:
    return node.integer("axis") if node.has("axis") else None


@converts("ArgMax", "ArgMin")
def arg_min_max(node: Node) -> OutputSlot:
    find = L.argmax if node.op_type == "ArgMax" else L.argmin
    return find(
        node.input(), node.integer("axis"), keep_dims=node.flag("keepdims"), select_last=node.flag("select_last_index")
    )


@converts("Hardmax")
def hardmax(node: Node) -> OutputSlot:
    input, axis = node.input(), node.integer("axis")
    rank = input.info.rank
    # Before opset 13, the axes from `axis` on count as one.
    return L.hardmax(input, range(axis_of(axis, rank), rank) if node.opset < 13 else axis)


@converts("TopK")
def top_k(node: Node) -> tuple[OutputSlot, ...]:
    """Sort the results always, since without `sorted` any order is right."""
    k = node.integer("k") if node.opset < 10 else node.input(1)
    return L.top_k(node.input(), k, node.integer("axis"), largest=node.flag("largest", True))


@converts("NonZero")
def nonzero(node: Node) -> OutputSlot:
    return L.nonzero(node.input())


@converts("Unique")
def unique(node: Node) -> tuple[OutputSlot, ...]:
    return L.unique(node.input(), _optional_axis(node), sorted=node.flag("sorted"))[: node.output_count]


@converts("Compress")
def compress(node: Node) -> OutputSlot:
    return L.compress(node.input(), node.input(1), _optional_axis(node))
