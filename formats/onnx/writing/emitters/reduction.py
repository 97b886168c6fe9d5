"""Reductions over axes, and running totals along one."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.indexing import as_scalar
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits

_R = L.ReduceOperation
_OPERATORS = {
    _R.SUM: "ReduceSum",
    _R.MEAN: "ReduceMean",
    _R.MAX: "ReduceMax",
    _R.MIN: "ReduceMin",
    _R.PRODUCT: "ReduceProd",
    _R.L2_NORM: "ReduceL2",
    _R.LOG_SUM_EXP: "ReduceLogSumExp",
}


@emits(L.ReduceDescriptor)
def reduce(graph: Graph, descriptor: L.ReduceDescriptor, input: Value) -> Value:
    operation, data_type, rank = descriptor.operation, input.data_type, input.info.rank
    axes, keep_dims = sorted(descriptor.reduced_axes(rank)), descriptor.keep_dims
    if not axes:
        return graph.op("Abs", input) if operation is _R.L2_NORM else input
    is_pooling = operation is _R.MEAN and data_type is DataType.FLOAT32 and axes == list(range(2, rank))
    if is_pooling and (keep_dims or input.stored) and 0 not in input.info.shape:
        pooled = graph.op("GlobalAveragePool", input)
        return pooled if keep_dims else graph.squeeze(pooled, axes)
    if data_type is DataType.BOOL:  # counting also suits an empty axis
        flags = input if operation is _R.MAX else graph.op("Not", input)
        found = graph.cast(graph.reduce("ReduceSum", graph.cast(flags, DataType.INT64), axes, keep_dims), data_type)
        return found if operation is _R.MAX else graph.op("Not", found)
    if data_type.is_integer and operation in (_R.SUM, _R.MEAN, _R.PRODUCT):
        input = graph.cast(input, DataType.INT64)  # ONNX Runtime saturates where the layer wraps
    return graph.cast(graph.reduce(_OPERATORS[operation], input, axes, keep_dims), data_type)


_RUNNING = {L.CumulativeOperation.SUM: "CumSum", L.CumulativeOperation.PRODUCT: "CumProd"}


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, descriptor: L.CumulativeDescriptor, input: Value, computed_axis: Value | None) -> Value:
    if descriptor.operation not in _RUNNING:
        raise Refusal("ONNX has no running log-sum-exp along a computed axis; make the axis a number")
    axis = as_scalar(graph, computed_axis, DataType.INT64) if computed_axis else np.int64(descriptor.axis)
    flags = {"exclusive": int(descriptor.exclusive), "reverse": int(descriptor.reverse)}
    return graph.op(_RUNNING[descriptor.operation], input, axis, **flags)
