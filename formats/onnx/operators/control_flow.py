"""Operators that hold graphs."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import OutputSlot, dims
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
        sizes = " and ".join(map(repr, sorted(_sizes_behind(node.input()))))
        remedy = f"; fix the size {sizes}, by `load(path, shapes=...)` or `fix_dimension`"
        node.refuse(f"branches whose outputs differ in rank{remedy if sizes else ''}")
    return L.if_else(node.input(), *branches, node.captured)


def _sizes_behind(condition: OutputSlot) -> set[str]:
    """The named sizes that a condition is computed from."""
    names: set[str] = set()
    pending, seen = [condition], {condition}
    while pending:
        slot = pending.pop()
        found = {name for each in slot.info.elements or () for name in dims.names_in(each)}
        names |= found
        if not found:
            sources = {source for source in slot.layer.sources if source} - seen
            seen |= sources
            pending += sources
    return names
