"""Converts Switch and Merge, which together become an If, and StandIn."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.common.conversion import Refusal
from netwright.layers.control.stand_in import operator_implementation


def _require_paired(node: Node) -> None:
    if not node.scope.branching.is_paired:
        raise Refusal("the branches do not all run from Switches on a single value to a Merge of their two sides")


@converts("Switch")
def switch(node: Node) -> Sequence[OutputSlot]:
    """Pass the data on to both outputs. Only the bodies that a Merge makes read them."""
    _require_paired(node)
    return [node.input()] * 2


@converts("Merge")
def merge(node: Node) -> Sequence[OutputSlot]:
    _require_paired(node)
    scope = node.scope
    predicate, results = scope.branching.merges[node.entry.index]
    taken = sorted({port for result in results.values() for port in scope.branching.region(result, scope.assumed)[1]})
    bodies = [scope.read_branch(results[value], (predicate, value), taken) for value in (True, False)]
    condition = scope.slot(predicate)
    if condition.info.data_type is not DataType.BOOL:
        condition = L.not_equal(L.dequantize(condition) if condition.info.quantization else condition, 0)
    return L.if_else(condition, bodies[0], bodies[1], [scope.slot(port) for port in taken])


@converts("StandIn")
def stand_in(node: Node) -> OutputSlot | Sequence[OutputSlot]:
    """Add a StandIn or its implementation.

    The file keeps nothing of the operator, so the layer's name serves as its name.
    """
    operator = node.entry.name or "StandIn"
    if function := operator_implementation(operator):
        return function(*node.inputs())
    return node.stand_in(operator)
