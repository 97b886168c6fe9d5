"""Reductions."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.operators.arithmetic import on_reals
from netwright.formats.onnx.registry import converts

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


def _axes(node: Node) -> tuple[int, ...] | None:
    """None means all."""
    axes = node.fixed(1, "axes", input_since=13 if node.op_type == "ReduceSum" else 18)
    return axes or (() if node.flag("noop_with_empty_axes") else None)


@converts(*_REDUCTIONS)
def reduce(node: Node) -> OutputSlot:
    before, operation, after = _REDUCTIONS[node.op_type]

    def build(input: OutputSlot) -> OutputSlot:
        terms = L.elementwise_unary(input, before) if before else input
        result = L.reduce(terms, operation, _axes(node), keep_dims=node.flag("keepdims"))
        return L.elementwise_unary(result, after) if after else result

    return on_reals(build, node.input()) if node.op_type in _OF_REALS else build(node.input())
