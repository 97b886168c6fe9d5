"""Converts the operators that cut or reverse tensors."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.tflite.reading.node import Node, converts


@converts("SLICE")
def slice_(node: Node) -> OutputSlot:
    begin, size = node.parameter(1), node.parameter(2)
    if isinstance(size, OutputSlot) or isinstance(begin, OutputSlot):
        start, count = node.input(1), node.input(2)
        whole = L.shape_of(node.input(), start.info.data_type)
        return L.strided_slice(node.input(), start, L.where(L.equal(count, -1), whole, start + count))
    end: Any = [None if count == -1 else start + count for start, count in zip(begin, size, strict=True)]
    return L.strided_slice(node.input(), begin, end)


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> OutputSlot:
    input, count = node.input(), node.size(node.input(1), 0)
    ellipses = [entry for entry in range(count) if node.option("ellipsis_mask") >> entry & 1]
    require(len(ellipses) <= 1, "it has several ellipses")
    plain = [entry for entry in range(count) if entry not in ellipses]
    added = [entry for entry in plain if node.option("new_axis_mask") >> entry & 1]
    # A new axis is an axis of size 1 that is taken whole. Entries after the ellipsis count from the end.
    rank = input.info.rank + len(added)
    axes = {entry: entry + rank - count if ellipses and entry > ellipses[0] else entry for entry in plain}
    if added:
        input = L.expand_dims(input, [axes[entry] for entry in added])
    if not (sliced := [entry for entry in plain if entry not in added]):
        return input

    def entries(values: Any) -> Any:
        if not isinstance(values, OutputSlot):
            return [values[entry] for entry in sliced]
        return values if len(sliced) == count else L.gather(values, np.array(sliced))

    masks = {
        mask: sum((node.option(mask) >> entry & 1) << bit for bit, entry in enumerate(sliced))
        for mask in ("begin_mask", "end_mask", "shrink_axis_mask")
    }
    end = node.input(1) + node.input(2) if node.option("offset") else node.parameter(2)
    begin, end, strides = map(entries, (node.parameter(1), end, node.parameter(3)))
    options: dict[str, Any] = masks | {"axes": [axes[entry] for entry in sliced]}
    return L.strided_slice(input, begin, end, strides, **options)


@converts("REVERSE_V2")
def reverse(node: Node) -> OutputSlot:
    return L.reverse(node.input(), node.fixed(1, "axes"))


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> OutputSlot:
    sequence, batch = node.option("seq_dim"), node.option("batch_dim")
    return L.reverse_sequence(node.input(), node.input(1), sequence_axis=sequence, batch_axis=batch)
