"""Converts comparisons and selection. LiteRT first rounds 8-bit values to 256ths, so that near ones count as equal."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.rounding import comparison_table, is_8_bit, rounding_matters

_COMPARISONS = {
    "EQUAL": L.equal,
    "GREATER": L.greater,
    "GREATER_EQUAL": L.greater_equal,
    "LESS": L.less,
    "LESS_EQUAL": L.less_equal,
    "NOT_EQUAL": L.not_equal,
}


@converts(*_COMPARISONS)
def compare(node: Node) -> OutputSlot:
    left, right = node.input(0), node.input(1)
    if is_8_bit(left.info) and is_8_bit(right.info) and rounding_matters(left.info, right.info):
        left, right = _in_256ths(left), _in_256ths(right)
    return _COMPARISONS[node.name](left, right)


def _in_256ths(slot: OutputSlot) -> OutputSlot:
    positions = L.cast(L.reinterpret(slot), DataType.INT32) - slot.info.data_type.integer_range[0]
    return L.gather(comparison_table(slot.info).astype(np.int32), positions)


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> OutputSlot:
    condition, (if_true, if_false) = node.input(), node.alike(node.inputs[1:])
    # The older operator applies a vector of conditions to the first axis.
    if node.name == "SELECT" and condition.info.rank == 1 and if_true.info.rank > 1:
        condition = L.expand_dims(condition, range(1, if_true.info.rank))
    return L.where(condition, if_true, if_false)
