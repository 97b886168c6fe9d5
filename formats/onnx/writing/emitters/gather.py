"""Writes the layers that read or write elements by index, or build a tensor from positions."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import decomposes, emits, emits_stored
from netwright.layers.checks import axis_of


def as_indices(graph: Graph, indices: Value) -> Value:
    """Give indices one of the two types that ONNX has for them, int32 and int64."""
    if indices.constant is not None and indices.constant.min(initial=0) < 0:
        graph.require(11, "a negative index")
    return indices if indices.data_type is DataType.INT32 else graph.cast(indices, DataType.INT64)


def as_coordinates(graph: Graph, indices: Value) -> Value:
    """Give the indices of a GatherND or a ScatterND the type int64, or refuse those without coordinates."""
    if not indices.info.shape[-1]:
        raise Refusal("ONNX needs at least one coordinate in each index")
    return graph.cast(indices, DataType.INT64)


def as_scalar(graph: Graph, value: Value, data_type: DataType | None = None) -> Value:
    """Give a tensor of one element no axes, and perhaps another type."""
    data_type = data_type or value.data_type
    if value.constant is not None:
        return graph.constant(value.constant.reshape(()), data_type)
    return graph.cast(graph.squeeze(value, range(value.info.rank)), data_type)


def as_vector(graph: Graph, value: Value, data_type: DataType) -> Value:
    """Give a tensor of one element one axis, and this type."""
    if value.constant is not None:
        return graph.constant(value.constant.reshape(1), data_type)
    return graph.cast(value if value.info.rank == 1 else graph.reshape(value, [1]), data_type)


@emits(L.GatherDescriptor)
def gather(graph: Graph, descriptor: L.GatherDescriptor, input: Value, indices: Value) -> Value:
    if descriptor.batch_dims:
        raise Refusal("ONNX's Gather has no batch axes")
    indices, axis = as_indices(graph, indices), axis_of(descriptor.axis, input.info.rank)
    if form := input.origin.packed_forms.get("Gather"):
        return graph.add_like(form, [form.inputs[0], indices, *form.inputs[1:]], input.data_type, gather_axis=axis)
    return graph.op("Gather", input, indices, axis=axis)


@emits(L.GatherNdDescriptor)
def gather_nd(graph: Graph, descriptor: L.GatherNdDescriptor, input: Value, indices: Value) -> Value:
    return graph.op("GatherND", input, as_coordinates(graph, indices), batch_dims=descriptor.batch_dims or None)


@emits(L.GatherElementsDescriptor)
def gather_elements(graph: Graph, descriptor: L.GatherElementsDescriptor, input: Value, indices: Value) -> Value:
    return graph.op("GatherElements", input, as_indices(graph, indices), axis=descriptor.axis)


@emits(L.ReverseSequenceDescriptor)
def reverse_sequence(graph: Graph, descriptor: L.ReverseSequenceDescriptor, input: Value, lengths: Value) -> Value:
    """Write a ReverseSequence, between transposes if its two axes are not the first two."""
    rank, lengths = input.info.rank, graph.cast(lengths, DataType.INT64)
    time, batch = axis_of(descriptor.sequence_axis, rank), axis_of(descriptor.batch_axis, rank)
    order = sorted(range(rank), key=lambda axis: axis not in (time, batch))
    axes = {"time_axis": order.index(time), "batch_axis": order.index(batch)}
    result = graph.op("ReverseSequence", graph.transpose(input, order), lengths, **axes)
    return graph.transpose(result, map(order.index, range(rank)))


@emits(L.TriluDescriptor)
def trilu(graph: Graph, descriptor: L.TriluDescriptor, input: Value, diagonal: Value) -> Value:
    return graph.op("Trilu", input, as_scalar(graph, diagonal, DataType.INT64), upper=int(descriptor.upper))


@emits_stored(L.OneHotDescriptor)
def one_hot(
    graph: Graph, descriptor: L.OneHotDescriptor, indices: Value, depth: Value, on_value: Value, off_value: Value
) -> Value:
    data_type = on_value.data_type
    if descriptor.wrap_negative:
        graph.require(11, "OneHot with negative indices")
    if not descriptor.wrap_negative or data_type not in (DataType.FLOAT32, DataType.INT64):
        raise Refusal("ONNX Runtime's OneHot counts negative indices from the end, and gives float32 or int64")
    values = graph.op("Concat", *(as_vector(graph, each, data_type) for each in (off_value, on_value)), axis=0)
    operands = graph.cast(indices, DataType.INT64), as_scalar(graph, depth, DataType.INT64), values
    if not indices.info.rank:
        return graph.squeeze(graph.op("OneHot", graph.unsqueeze(operands[0], [0]), *operands[1:]), [0])
    return graph.op("OneHot", *operands, axis=descriptor.axis)


@emits(L.RangeDescriptor)
def arange(graph: Graph, descriptor: L.RangeDescriptor, *limits: Value) -> Value:
    return graph.op("Range", *(as_scalar(graph, each) for each in limits))


_F = L.ScatterFunction
_REDUCTIONS = {_F.ADD: ("add", 16), _F.MULTIPLY: ("mul", 16), _F.MAXIMUM: ("max", 18), _F.MINIMUM: ("min", 18)}
_CARRIERS = {DataType.FLOAT16: DataType.FLOAT32, DataType.BFLOAT16: DataType.FLOAT32, DataType.BOOL: DataType.INT32}


def _scatter(graph: Graph, op_type: str, function: L.ScatterFunction, *inputs: Value, axis: int | None = None) -> Value:
    if function is _F.UPDATE:
        return graph.op(op_type, *inputs, axis=axis)
    if function not in _REDUCTIONS:
        raise Refusal(f"ONNX's {op_type} cannot {function}")
    reduction, opset = _REDUCTIONS[function]
    graph.require(opset, f"{op_type} with the reduction {reduction!r}")
    input, indices, updates = inputs
    # ONNX Runtime reduces neither 16-bit floats nor, for all functions, booleans.
    carrier = _CARRIERS.get(input.data_type, input.data_type)
    operands = graph.cast(input, carrier), indices, graph.cast(updates, carrier)
    return graph.cast(graph.op(op_type, *operands, axis=axis, reduction=reduction), input.data_type)


@emits(L.ScatterNdDescriptor)
def scatter_nd(graph: Graph, descriptor: L.ScatterNdDescriptor, input: Value, indices: Value, updates: Value) -> Value:
    return _scatter(graph, "ScatterND", descriptor.function, input, as_coordinates(graph, indices), updates)


@emits(L.ScatterElementsDescriptor)
def scatter_elements(
    graph: Graph, descriptor: L.ScatterElementsDescriptor, input: Value, indices: Value, updates: Value
) -> Value:
    op_type = "Scatter" if graph.opset < 11 and descriptor.function is _F.UPDATE else "ScatterElements"
    axis = axis_of(descriptor.axis, input.info.rank)
    return _scatter(graph, op_type, descriptor.function, input, as_indices(graph, indices), updates, axis=axis)


def _one_coordinate(indices: OutputSlot) -> OutputSlot:
    """Replace indices that have no coordinates with a 0 each, for an input with one more axis."""
    return L.fill(L.concat([L.shape_of(indices, end=-1), np.array([1])], 0), 0)


@decomposes(L.GatherNdDescriptor)
def gather_without_coordinates(
    gather: L.GatherNdDescriptor, input: OutputSlot, indices: OutputSlot
) -> OutputSlot | None:
    """Gather by indices that have no coordinates, and so each stand for the whole input."""
    if indices.info.shape[-1]:
        return None
    return L.apply(gather, L.expand_dims(input, gather.batch_dims), _one_coordinate(indices))


@decomposes(L.ScatterNdDescriptor)
def scatter_without_coordinates(
    scatter: L.ScatterNdDescriptor, input: OutputSlot, indices: OutputSlot, updates: OutputSlot
) -> OutputSlot | None:
    """Scatter to indices that have no coordinates, and so each stand for the whole input."""
    if indices.info.shape[-1]:
        return None
    return L.squeeze(L.apply(scatter, L.expand_dims(input, 0), _one_coordinate(indices), updates), 0)
