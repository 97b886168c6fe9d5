"""Converts If, Loop and Scan, the operators that hold graphs."""

from collections.abc import Mapping, Sequence

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, INetwork, Layer, Operand, OutputSlot, TensorInfo, dims, require
from netwright.core.graph.editor import editor_of
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.sequences import extended, joined, joining_axis
from netwright.formats.onnx.reading.stand_ins import add_sequence, items_of, stack_of, tensors_of
from netwright.layers.checks import axis_of
from netwright.layers.control.bodies import inline_body
from netwright.layers.control.loop import with_first_axis_at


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
    """Convert a Loop. What it appends to a sequence is stacked, or joined as it goes if the lengths may differ."""
    given = [node.input(index) for index in range(2, node.input_count)]
    lists = [index for index, slot in enumerate(given) if tensors_of(slot) is not None]
    axes = {index: joining_axis(node, index) for index in lists if index < node.output_count}
    outputs, ragged = _loop(node, given, lists, {}), {}
    for index in lists:
        item = outputs[index].info.with_shape(outputs[index].info.shape[1:])
        if (axis := axes.get(index)) is not None and item.shape[axis_of(axis, item.rank)] is UNKNOWN:
            ragged[index] = item, axis_of(axis, item.rank)
    if ragged:
        node.network.remove_layer(outputs[0].layer)
        outputs = _loop(node, given, lists, ragged)
    for index in lists:
        if (axis := axes.get(index)) is None:
            outputs[index] = extended(node, given[index], outputs[index])
            continue
        # Its readers cannot tell these pieces from the tensors that they consist of.
        stack = stack_of(given[index])
        before = (items_of(given[index]) or []) if stack is None else [joined(stack, axis)]
        outputs[index] = add_sequence(
            node, [*before, outputs[index] if index in ragged else joined(outputs[index], axis)]
        )
    return outputs


def _loop(
    node: Node, given: Sequence[OutputSlot], lists: Sequence[int], ragged: Mapping[int, tuple[TensorInfo, int]]
) -> list[OutputSlot]:
    """Add the layer and return the node's outputs, with the stack of what is appended in place of each of `lists`.

    `ragged` has an item's type and an axis for the lists that are to be concatenated instead. The layer carries their
    elements, with that axis first, and stacks their shapes.
    """
    values = [slot for index, slot in enumerate(given) if index not in lists]
    count = len(values)
    require(len(node.graph("body").input) >= 2, "its body must take the iteration's number and the condition")
    counter_shape, condition_shape = (
        (1,) * len(value.type.tensor_type.shape.dim) for value in node.graph("body").input[:2]
    )

    def step(iteration: OutputSlot, *slots: OutputSlot) -> list[OutputSlot]:
        counter = L.reshape(iteration, counter_shape) if counter_shape else iteration
        own = [counter, iteration.network.add_constant(np.ones(condition_shape, bool)), *slots[:count]]
        infos = [slot.info for slot in own]
        for index in lists:
            infos.insert(2 + index, TensorInfo.undeclared())
        body = _giving_items(node, node.body("body", infos), lists)
        results = inline_body(body, [*own, *slots[count + len(ragged) :]])
        items, grown = {index: results.pop(1 + index) for index in reversed(lists)}, []
        if any(before.info.rank != after.info.rank for before, after in zip(values, results[1:], strict=False)):
            node.refuse("a carried value whose rank changes")
        for elements, (index, (item, axis)) in zip(slots[count:], ragged.items(), strict=False):
            moved = L.transpose(items[index], (axis, *range(axis), *range(axis + 1, item.rank)))
            grown.append(L.concat([elements, L.reshape(moved, -1)], 0))
            items[index] = L.shape_of(moved)
        return [*results[: 1 + count], *grown, *results[1 + count :], *items.values()]

    condition = node.add_constant(np.array(True)) if node.optional(1) is None else node.input(1)
    empty = [node.add_constant(np.zeros(0, item.data_type.numpy)) for item, _ in ragged.values()]
    outputs = list(L.loop(step, values + empty, node.captured, trip_count=node.optional(0), condition=condition))
    elements = {index: outputs.pop(count) for index in ragged}
    for index in lists:
        stack = outputs.pop()
        outputs.insert(index, _unflattened(elements[index], stack, *ragged[index]) if index in ragged else stack)
    return outputs


def _unflattened(elements: OutputSlot, shapes: OutputSlot, item: TensorInfo, axis: int) -> OutputSlot:
    """Concatenate tensors on `axis`, given their elements and their shapes, both with that axis first."""
    sizes: list[Operand] = [L.reduce_sum(L.gather(shapes, 0, axis=1))]
    for position, size in enumerate((*item.shape[:axis], *item.shape[axis + 1 :]), 1):
        is_fixed = isinstance(size, int)
        sizes.append(np.array(size) if is_fixed else L.maximum(L.reduce_max(L.gather(shapes, position, axis=1)), 0))
    return with_first_axis_at(L.reshape(elements, L.stack(sizes)), axis)


def _giving_items(node: Node, body: INetwork, lists: Sequence[int]) -> INetwork:
    """Edit a Loop's body so that it takes none of the carried `lists`, and returns what it appends in their places."""
    for index in reversed(lists):
        require(len(body.outputs) > 1 + index, "its body must return every value that it carries")
        start, end = body.inputs[2 + index], body.outputs[1 + index]
        chain = [end]
        while _operator(chain[-1].source().layer) in ("Identity", "SequenceInsert"):
            chain.append(chain[-1].source().layer)
        inserts = [layer.connected_sources for layer in chain if _operator(layer) == "SequenceInsert"]
        is_private = chain[-1].source().layer is start and all(layer.source().sole_consumer for layer in chain)
        if not is_private or [len(inputs) for inputs in inserts] != [2] or not inserts[0][1].info.is_declared:
            node.refuse("a carried sequence that it does more with than append one tensor at each iteration")
        with body.transaction():
            editor_of(body).link(end.inputs[0], inserts[0][1])
            for layer in (*chain[1:], start):
                body.remove_layer(layer)
    return body


def _operator(layer: Layer) -> str | None:
    return layer.descriptor.operator if isinstance(layer.descriptor, L.StandInDescriptor) else None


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
