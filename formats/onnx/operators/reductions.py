"""Reductions."""

import ml_dtypes

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts

# What is applied to each element, the reduction, and what is applied to its result.
_REDUCTIONS = {
    "ReduceL1": ("absolute", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "product", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}


def _axes(node: Node) -> tuple[int, ...] | None:
    """None means all."""
    axes = node.fixed(1, "axes", input_since=13 if node.op_type == "ReduceSum" else 18)
    return axes or (() if node.flag("noop_with_empty_axes") else None)


@converts(*_REDUCTIONS)
def reduce(node: Node) -> OutputSlot:
    before, operation, after = _REDUCTIONS[node.op_type]
    input = node.input()
    if after and input.info.data_type.is_integer:
        node.refuse("integers")
    terms = L.elementwise_unary(input, before) if before else input
    result = L.reduce(terms, operation, _axes(node), keep_dims=node.flag("keepdims"))
    return L.elementwise_unary(result, after) if after else result


@converts("ReduceLogSumExp")
def log_sum_exp(node: Node) -> OutputSlot:
    input, axes = node.input(), _axes(node)
    if input.info.data_type.is_integer:
        node.refuse("integers")
    # Subtracting the maximum avoids overflow; an infinite one would give NaN.
    largest = float(ml_dtypes.finfo(input.info.data_type.numpy).max)
    shift = L.bounded_relu(L.reduce_max(input, axes, keep_dims=True), -largest, largest)
    total = L.reduce_sum(L.exp(L.subtract(input, shift)), axes, keep_dims=True)
    result = L.add(L.log(total), shift)
    return result if node.flag("keepdims") else L.squeeze(result, range(input.info.rank) if axes is None else axes)
