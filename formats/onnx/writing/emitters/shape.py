"""Writes the layers that measure a tensor, or make one from a shape."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits_stored


@emits_stored(L.ShapeDescriptor)
def shape(graph: Graph, descriptor: L.ShapeDescriptor, input: Value) -> Value:
    axes = range(input.info.rank)[descriptor.start : descriptor.end]
    if len(axes) == input.info.rank:
        sizes = graph.op("Shape", input)
    elif graph.opset >= 15:
        sizes = graph.op("Shape", input, start=axes.start, end=axes.start + len(axes))
    else:
        sizes = graph.shape(input, axes)
    return graph.cast(sizes, descriptor.data_type)


@emits_stored(L.RankDescriptor)
def rank(graph: Graph, descriptor: L.RankDescriptor, input: Value) -> Value:
    return graph.constant(input.info.rank, descriptor.data_type)


@emits_stored(L.SizeDescriptor)
def size(graph: Graph, descriptor: L.SizeDescriptor, input: Value) -> Value:
    return graph.cast(graph.op("Size", input), descriptor.data_type)


@emits_stored(L.FillDescriptor)
def fill(graph: Graph, descriptor: L.FillDescriptor, shape: Value, value: Value) -> Value:
    sizes = graph.cast(shape, DataType.INT64)
    if value.constant is None or graph.opset < 9 or value.data_type is DataType.BFLOAT16:
        return graph.op("Expand", graph.scalar(value), sizes)
    return graph.ops("ConstantOfShape", sizes, outputs=[value.data_type], value=value.constant.reshape(1))[0]
