"""Converts the operators that reduce, accumulate or search along axes."""

from collections.abc import Sequence

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.reading.node import Node, converts
from netwright.layers.checks import axes_of

_OPERATIONS = {"SUM": "sum", "MEAN": "mean", "PROD": "product", "MAX": "max", "MIN": "min"}


@converts("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")
def reduce(node: Node) -> OutputSlot:
    input, keep_dims = node.input(), bool(node.option("keep_dims"))
    stated = node.fixed(1, "axes") if input.info.rank else ()
    axes = sorted({axes_of([axis], input.info.rank)[0] for axis in stated})
    if input.info.data_type is DataType.BOOL:
        logical = L.reduce_all if node.name in ("REDUCE_ALL", "REDUCE_MIN") else L.reduce_any
        return logical(input, axes, keep_dims=keep_dims)
    operation = _OPERATIONS[node.name.rpartition("_")[2]]
    return L.reduce(input, operation, axes, keep_dims=keep_dims, requantize=node.requantization())


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")))
def segment_reduce(node: Node) -> OutputSlot:
    return L.segment_reduce(
        node.input(), node.input(1), node.optional(2), operation=_OPERATIONS[node.name.rpartition("_")[2]]
    )


@converts("CUMSUM")
def cumulative_sum(node: Node) -> OutputSlot:
    exclusive, reverse = bool(node.option("exclusive")), bool(node.option("reverse"))
    axis = node.input(1) if (stated := node.constant(1)) is None else stated.item()
    return L.cumulative_sum(node.input(), axis, exclusive=exclusive, reverse=reverse, requantize=node.requantization())


@converts("ARG_MAX", "ARG_MIN")
def arg_extreme(node: Node) -> OutputSlot:
    search, (axis,) = L.argmax if node.name == "ARG_MAX" else L.argmin, node.fixed(1, "an axis")
    return search(node.input(), axis, index_type=node.declared_output().data_type)


@converts("TOPK_V2")
def top_k(node: Node) -> Sequence[OutputSlot]:
    k = node.parameter(1)
    values, indices = L.top_k(node.input(), k if isinstance(k, OutputSlot) else k[0], index_type=DataType.INT32)
    return values, node.as_declared(indices, 1)


@converts("UNIQUE")
def unique(node: Node) -> Sequence[OutputSlot]:
    values, _, inverse, _ = L.unique(node.input(), sorted=False, index_type=DataType.INT32)
    return values, node.as_declared(inverse, 1)


@converts("WHERE")
def where(node: Node) -> OutputSlot:
    return node.as_declared(L.transpose(L.nonzero(node.input()), (1, 0)))
