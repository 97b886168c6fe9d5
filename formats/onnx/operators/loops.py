"""Loop and Scan. Their bodies are read with the types that they are really given."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts
from netwright.layers.control_flow import called


def _body_on(node: Node, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
    """`slots` end with the tensors that the body captures."""
    own = slots[: len(slots) - len(node.captured)]
    return called(node.body("body", [slot.info for slot in own]), slots)


@converts("Loop")
def loop(node: Node) -> Sequence[OutputSlot]:
    values = [node.input(index) for index in range(2, len(node.proto.input))]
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

    condition = node.optional(1) or node.add_constant(np.array(True))
    return L.loop(step, values, node.captured, trip_count=node.optional(0), condition=condition)


@converts("Scan")
def scan(node: Node) -> Sequence[OutputSlot]:
    count = node.integer("num_scan_inputs")
    operands = [node.input(index) for index in range(node.opset < 9, len(node.proto.input))]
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
    if node.optional(0):
        node.refuse("sequence_lens")
    # Opset 8 gives every operand a leading batch axis.
    return L.scan(scan_one, [], operands, node.captured)
