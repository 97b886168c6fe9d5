"""Converts the operators that read or write elements by index."""

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.checks import axis_of

_REDUCTIONS = {"none": "update", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "mean"}


@converts("Gather")
def gather(node: Node) -> OutputSlot:
    return L.gather(node.input(0), node.input(1), node.integer("axis"))


@converts("GatherND")
def gather_nd(node: Node) -> OutputSlot:
    return L.gather_nd(node.input(0), _coordinates(node), batch_dims=node.integer("batch_dims", 0))


@converts("GatherElements")
def gather_elements(node: Node) -> OutputSlot:
    return L.gather_elements(node.input(0), node.input(1), node.integer("axis"))


@converts("ScatterND")
def scatter_nd(node: Node) -> OutputSlot:
    operands = node.input(0), _coordinates(node), node.input(2)
    return L.scatter_nd(*operands, function=node.choice("reduction", _REDUCTIONS, "none"))


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> OutputSlot:
    function = node.choice("reduction", _REDUCTIONS, "none")
    return L.scatter_elements(node.input(0), node.input(1), node.input(2), node.integer("axis"), function=function)


@converts("TensorScatter")
def tensor_scatter(node: Node) -> OutputSlot:
    cache, update, rank = node.input(0), node.input(1), node.input(0).info.rank
    axis = axis_of(node.integer("axis"), rank)
    require(axis > 0, "its axis is that of the batch")
    sizes = L.shape_of(update)
    positions = L.expand_dims(L.arange(0, L.gather(sizes, axis)), range(1, rank - axis))
    if (starts := node.optional(2)) is not None:
        positions = L.add(positions, L.expand_dims(starts, range(1, rank)))
    if node.choice("mode", {"linear": False, "circular": True}):
        positions = L.mod(positions, L.gather(L.shape_of(cache), axis))
    return L.scatter_elements(cache, L.broadcast_to(positions, sizes), update, axis)


def _coordinates(node: Node) -> OutputSlot:
    indices = node.input(1)
    if indices.info.rank and not isinstance(indices.info.shape[-1], int):
        node.refuse("a number of coordinates that varies")
    return indices
