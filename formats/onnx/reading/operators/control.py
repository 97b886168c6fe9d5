"""Converts If, Loop and Scan, the operators that hold graphs."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.control.bodies import inline_body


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
    """Find the named sizes that a condition is computed from."""
    names: set[str] = set()
    pending, seen = [condition], {condition}
    while pending:
        slot = pending.pop()
        found = {name for each in slot.info.elements or () for name in dims.names_in(each)}
        names |= found
        if not found:
            sources = set(slot.layer.connected_sources) - seen
            seen |= sources
            pending += sources
    return names


def _body_on(node: Node, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
    """Add the node's body, applied to `slots`. They end with the tensors that it captures."""
    own = slots[: len(slots) - len(node.captured)]
    return inline_body(node.body("body", [slot.info for slot in own]), slots)


@converts("Loop")
def loop(node: Node) -> Sequence[OutputSlot]:
    values = [node.input(index) for index in range(2, node.input_count)]
    require(len(node.graph("body").input) >= 2, "its body must take the iteration's number and the condition")
    counter_shape, condition_shape = (
        (1,) * len(value.type.tensor_type.shape.dim) for value in node.graph("body").input[:2]
    )

    def step(iteration: OutputSlot, *slots: OutputSlot) -> list[OutputSlot]:
        counter = L.reshape(iteration, counter_shape) if counter_shape else iteration
        holds = iteration.network.add_constant(np.ones(condition_shape, bool))
        results = _body_on(node, [counter, holds, *slots])
        if any(before.info.rank != after.info.rank for before, after in zip(values, results[1:], strict=False)):
            node.refuse("a carried value whose rank changes")
        return results

    condition = node.add_constant(np.array(True)) if node.optional(1) is None else node.input(1)
    return L.loop(step, values, node.captured, trip_count=node.optional(0), condition=condition)


@converts("Scan")
def scan(node: Node) -> Sequence[OutputSlot]:
    count = node.integer("num_scan_inputs")
    operands = [node.input(index) for index in range(node.opset < 9, node.input_count)]
    require(0 < count <= len(operands), f"num_scan_inputs is {count}, but it has {len(operands)} inputs")

    def backwards(attribute: str) -> list[int]:
        return [index for index, direction in enumerate(node.integers(attribute, ())) if direction]

    def scan_one(*slots: OutputSlot) -> Sequence[OutputSlot]:
        return L.scan(
            lambda *step: _body_on(node, step),
            slots[: len(operands) - count],
            slots[len(operands) - count : len(operands)],
            slots[len(operands) :],
            axes=node.integers("scan_input_axes", ()) or 0,
            reversed_sequences=backwards("directions" if node.opset < 9 else "scan_input_directions"),
            result_axes=node.integers("scan_output_axes", ()) or 0,
            reversed_results=backwards("scan_output_directions"),
        )

    if node.opset >= 9:
        return scan_one(*operands, *node.captured)
    if node.optional(0) is not None:
        node.refuse("sequence_lens")
    # Opset 8 gives every operand a leading batch axis.
    return L.scan(scan_one, [], operands, node.captured)
