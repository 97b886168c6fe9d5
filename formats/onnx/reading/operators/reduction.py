"""Converts reductions, and cumulative sums and products."""

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, OutputSlot
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.elementwise import on_reals

# What is applied to each element, the reduction, and what is applied to its result.
_REDUCTIONS = {
    "ReduceL1": ("absolute", "sum", None),
    "ReduceL2": (None, "l2_norm", None),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceLogSumExp": (None, "log_sum_exp", None),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "product", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}
_OF_REALS = {"ReduceL2", "ReduceLogSum", "ReduceLogSumExp"}


def _reduced(node: Node, input: OutputSlot, operation: str) -> OutputSlot:
    given, keep_dims = node.optional(1), node.flag("keepdims")
    if keep_dims and given is not None and given.info.is_static and given.info.size and node.constant(1) is None:
        return _over_computed_axes(input, operation, given)
    axes = node.fixed(1, "axes", input_since=13 if node.op_type == "ReduceSum" else 18)
    axes = axes or (() if node.flag("noop_with_empty_axes") else None)
    result = L.reduce(input, operation, axes, keep_dims=keep_dims)
    if operation == "mean" and input.info.data_type.is_float and any(input.shape[at] is UNKNOWN for at in axes or ()):
        # ONNX leaves the mean of nothing undefined. PyTorch's empty bags rely on ONNX Runtime's 0.
        return L.where(L.size_of(input) > 0, result, 0.0)
    return result


def _over_computed_axes(input: OutputSlot, operation: str, axes: OutputSlot) -> OutputSlot:
    """Reduce over axes that are known only while running, and keep them with size 1.

    Each axis becomes two, (size, 1) if it stays and (1, size) if not, and every second one is reduced.
    """
    rank, shape = input.info.rank, L.shape_of(input)
    numbers = np.arange(rank)[:, None]
    is_reduced = L.reduce_any(L.logical_or(L.equal(axes, numbers), L.equal(axes, numbers - rank)), 1)
    pairs = L.stack([L.where(is_reduced, 1, shape), L.where(is_reduced, shape, 1)], 1)
    return L.reduce(L.reshape(input, L.reshape(pairs, -1)), operation, range(1, 2 * rank, 2))


@converts(*_REDUCTIONS)
def reduce(node: Node) -> OutputSlot:
    before, operation, after = _REDUCTIONS[node.op_type]

    def build(input: OutputSlot) -> OutputSlot:
        terms = L.elementwise_unary(input, before) if before else input
        result = _reduced(node, terms, operation)
        return L.elementwise_unary(result, after) if after else result

    return on_reals(build, node.input()) if node.op_type in _OF_REALS else build(node.input())


@converts("CumSum", "CumProd")
def cumulative(node: Node) -> OutputSlot:
    build = L.cumulative_sum if node.op_type == "CumSum" else L.cumulative_product
    values = node.constant(1)
    axis = values.item() if values is not None and values.size == 1 else node.input(1)
    return build(node.input(), axis, exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))


@converts("LogCumSumExp")
def log_cumulative_sum_exp(node: Node) -> OutputSlot:
    return L.cumulative_log_sum_exp(node.input(), node.integer("axis"))
