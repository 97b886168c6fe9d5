"""Writes the layers that find elements by their values."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.gather import as_vector
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits, emits_stored
from netwright.layers.checks import axis_of


@emits_stored(L.ArgMinMaxDescriptor)
def arg_min_max(graph: Graph, descriptor: L.ArgMinMaxDescriptor, input: Value) -> Value:
    quantization = input.info.quantization
    positions = graph.op(
        f"Arg{descriptor.function.title()}",
        graph.dequantize(input) if quantization and quantization.axis is not None else input,
        axis=axis_of(descriptor.axis, input.info.rank),
        keepdims=int(descriptor.keep_dims),
        select_last_index=1 if descriptor.select_last else None,
    )
    return graph.cast(positions, descriptor.index_type)


@emits(L.HardmaxDescriptor)
def hardmax(graph: Graph, descriptor: L.HardmaxDescriptor, input: Value) -> Value:
    """Write a Hardmax. It spans one axis, or before opset 13 an axis and all those after it."""
    rank = input.info.rank
    axes = sorted(axis_of(axis, rank) for axis in descriptor.axes)
    if not axes or axes != list(range(axes[0], rank if graph.opset < 13 else axes[0] + 1)):
        raise Refusal(f"Hardmax of opset {graph.opset} cannot span the axes {axes}")
    if input.data_type is DataType.FLOAT64:
        raise Refusal("ONNX Runtime has no Hardmax of float64")
    return graph.op("Hardmax", input, axis=axes[0])


@emits_stored(L.TopKDescriptor)
def top_k(graph: Graph, descriptor: L.TopKDescriptor, input: Value, k: Value) -> list[Value]:
    axis = axis_of(descriptor.axis, input.info.rank)
    options = {"axis": axis, "largest": None if descriptor.largest else 0}
    if k.constant is not None and not k.constant.item():  # ONNX's k is positive
        values = indices = graph.slice(input, [0], [0], [axis])
    elif graph.opset < 10 and k.constant is not None and descriptor.largest:
        values, indices = graph.ops("TopK", input, outputs=2, k=k.constant.item(), **options)
    else:
        values, indices = graph.ops("TopK", input, as_vector(graph, k, DataType.INT64), outputs=2, **options)
    return [values, graph.cast(indices, descriptor.index_type)]


@emits(L.NonZeroDescriptor)
def nonzero(graph: Graph, descriptor: L.NonZeroDescriptor, input: Value) -> Value:
    rank = input.info.rank
    if input.data_type in (DataType.FLOAT64, DataType.UINT64):  # ONNX Runtime has no kernel
        input = graph.cast(input, DataType.BOOL)
    if rank:
        return graph.op("NonZero", input)
    return graph.slice(graph.op("NonZero", graph.unsqueeze(input, [0])), [0], [0], [0])  # it gives a scalar a row


@emits_stored(L.UniqueDescriptor)
def unique(graph: Graph, descriptor: L.UniqueDescriptor, input: Value) -> list[Value]:
    axis = descriptor.axis and axis_of(descriptor.axis, input.info.rank)
    values, *counts = graph.ops("Unique", input, outputs=4, axis=axis, sorted=int(descriptor.sorted))
    return [values, *(graph.cast(each, descriptor.index_type) for each in counts)]


@emits_stored(L.CompressDescriptor)
def compress(graph: Graph, descriptor: L.CompressDescriptor, input: Value, condition: Value) -> Value:
    axis = descriptor.axis and axis_of(descriptor.axis, input.info.rank)
    return graph.op("Compress", input if input.info.rank else graph.unsqueeze(input, [0]), condition, axis=axis)
