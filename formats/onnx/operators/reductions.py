"""Reductions."""

import ml_dtypes

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts
from netwright.layers.checks import axes_of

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
    reduced = axes_of(range(input.info.rank) if axes is None else axes, input.info.rank)
    largest = float(ml_dtypes.finfo(input.info.data_type.numpy).max)  # type: ignore[no-untyped-call]
    # A sum of ones can overflow float16, so it is reduced one axis at a time.
    steps = [(axis,) for axis in reduced] if input.info.data_type is DataType.FLOAT16 else [reduced]
    for step in steps:
        if isinstance(count := dims.product(input.info.shape[axis] for axis in step), int) and count > largest:
            node.refuse(f"more terms than {input.info.data_type} can count")
        # Subtracting the maximum avoids overflow; an infinite one would give NaN.
        shift = L.bounded_relu(L.reduce_max(input, step, keep_dims=True), -largest, largest)
        input = L.add(L.log(L.reduce_sum(L.exp(L.subtract(input, shift)), step, keep_dims=True)), shift)
    return input if node.flag("keepdims") else L.squeeze(input, reduced)
