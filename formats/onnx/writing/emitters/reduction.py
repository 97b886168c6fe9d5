"""Writes reductions over axes or segments, and running totals."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.gather import as_scalar
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import decomposes, emits
from netwright.formats.onnx.writing.signatures import signature

_R = L.ReduceOperation
_OPERATORS = {_R.PRODUCT: "ReduceProd", _R.L2_NORM: "ReduceL2", _R.LOG_SUM_EXP: "ReduceLogSumExp"}
"""The other operators are named as our operations are."""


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
    may_be_empty = not all(dims.is_nonnegative(input.info.shape[axis] - 1) for axis in axes)
    if data_type.is_integer and operation in (_R.SUM, _R.MEAN, _R.PRODUCT):
        input = graph.cast(input, DataType.INT64)  # ONNX Runtime saturates where the layer wraps
    op_type = _OPERATORS.get(operation, f"Reduce{operation.title()}")
    if operation in (_R.MAX, _R.MIN) and may_be_empty and _is_widened(graph, op_type, data_type):
        # No element gives the wider type's extreme, which casting back would wrap.
        wider = DataType.FLOAT32 if data_type.numpy.itemsize < 4 else DataType.INT64  # every opset has Max of floats
        extreme = np.array(data_type.integer_range[operation is _R.MIN], wider.numpy)
        found = graph.reduce(op_type, graph.cast(input, wider), axes, keep_dims)
        return graph.cast(graph.op(operation.title(), found, extreme), data_type)
    return graph.cast(graph.reduce(op_type, input, axes, keep_dims), data_type)


def _is_widened(graph: Graph, op_type: str, data_type: DataType) -> bool:
    """Whether these are integers that the operator takes only in a wider type."""
    return data_type.is_integer and signature(op_type, graph.opset, 1, frozenset()).carrier("T", data_type) != data_type


_RUNNING = {L.CumulativeOperation.SUM: "CumSum", L.CumulativeOperation.PRODUCT: "CumProd"}


@emits(L.CumulativeDescriptor)
def cumulative(graph: Graph, descriptor: L.CumulativeDescriptor, input: Value, computed_axis: Value | None) -> Value:
    if descriptor.operation not in _RUNNING:
        raise Refusal("ONNX has no running log-sum-exp along a computed axis; make the axis a number")
    axis = as_scalar(graph, computed_axis, DataType.INT64) if computed_axis else np.int64(descriptor.axis)
    flags = {"exclusive": int(descriptor.exclusive), "reverse": int(descriptor.reverse)}
    # ONNX Runtime has no kernel for uint64, and int64 wraps to the same bits.
    values = graph.cast(input, DataType.INT64) if input.info.data_type is DataType.UINT64 else input
    return graph.cast(graph.op(_RUNNING[descriptor.operation], values, axis, **flags), input.info.data_type)


_SEGMENT_FUNCTIONS = {
    L.SegmentOperation.SUM: L.ScatterFunction.ADD,
    L.SegmentOperation.PRODUCT: L.ScatterFunction.MULTIPLY,
    L.SegmentOperation.MAX: L.ScatterFunction.MAXIMUM,
    L.SegmentOperation.MIN: L.ScatterFunction.MINIMUM,
}


@decomposes(L.SegmentReduceDescriptor)
def segments_by_scattering(
    reduce: L.SegmentReduceDescriptor, input: OutputSlot, segments: OutputSlot, count: OutputSlot | None
) -> OutputSlot | None:
    """Reduce segments with a ScatterNd. Negative segments go to a spare last row, which is cut off."""
    if input.info.quantization:
        return None
    data_type, segments = input.info.data_type, L.maximum(L.cast(segments, DataType.INT64), -1)
    if count is None:
        count = L.reduce_max(L.concat([L.reshape(segments, -1), np.array([-1])], 0)) + 1
    largest = np.nan_to_num(np.array(np.inf, data_type.numpy)).item() if data_type.is_float else 0
    lowest, highest = (-largest, largest) if data_type.is_float else data_type.integer_range
    start = dict(zip(_SEGMENT_FUNCTIONS, (0, 1, lowest, highest), strict=True))[reduce.operation]
    rows = L.reshape(L.cast(count, DataType.INT64), 1) + 1
    empty = L.fill(L.concat([rows, L.shape_of(input, start=segments.info.rank)], 0), np.array(start, data_type.numpy))
    reduced = L.scatter_nd(empty, L.expand_dims(segments, -1), input, function=_SEGMENT_FUNCTIONS[reduce.operation])
    return L.strided_slice(reduced, [0], [-1], axes=0)
