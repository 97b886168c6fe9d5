"""Operators that hold graphs."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts


@converts("If")
def if_else(node: Node) -> Sequence[OutputSlot]:
    # Exporters branch on sizes, and the branch that is not taken need not be valid for the sizes at hand.
    if (condition := node.constant(0)) is not None:
        return node.inline("then_branch" if condition.item() else "else_branch")
    branches = node.body("then_branch"), node.body("else_branch")
    then_ranks, else_ranks = ([info.rank for info in branch.output_infos.values()] for branch in branches)
    if len(then_ranks) == len(else_ranks) and then_ranks != else_ranks:
        node.refuse("branches whose outputs differ in rank")
    return L.if_else(node.input(), *branches, node.captured)
