"""Writes the two ways in which LiteRT places elements by index: adding them to zeros, and reducing by segment."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import check_rank, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, INDICES
from netwright.formats.tflite.writing.operands import int32_scalar, nonnegative_indices
from netwright.formats.tflite.writing.registry import emits

_SEGMENTS = {"sum": "SUM", "product": "PROD", "max": "MAX", "min": "MIN"}


@emits(L.SegmentReduceDescriptor)
def segment_reduce(graph: Graph, layer: Layer, descriptor: L.SegmentReduceDescriptor) -> None:
    check_type(layer.source(), *FLOAT, DataType.INT32, quantized=())
    check_rank(layer.source(1), layer.source().info.rank, 1)
    if (rows := layer.inputs["count"].source) is None:
        raise Refusal("LiteRT needs the number of segments; connect `count`")
    inputs = layer.source(), graph.cast(layer.source(1), DataType.INT32), int32_scalar(graph, rows)
    graph.add(f"UNSORTED_SEGMENT_{_SEGMENTS[descriptor.operation]}", inputs, layer.outputs)


@emits(L.ScatterNdDescriptor)
def scatter_nd(graph: Graph, layer: Layer, descriptor: L.ScatterNdDescriptor) -> None:
    input, indices, updates = (layer.source(index) for index in range(3))
    refuse_unless(descriptor.function is L.ScatterFunction.ADD, f"LiteRT's SCATTER_ND cannot {descriptor.function}")
    check_type(input, *FLOAT, *INDICES, quantized=())
    depth = fixed_size(indices, -1)
    refuse_unless(depth and indices.info.rank > 1, "LiteRT's SCATTER_ND takes a list of coordinates")
    where = graph.cast(nonnegative_indices(graph, indices, input, range(depth)), DataType.INT32)
    scattered = graph.compute("SCATTER_ND", [where, updates, graph.sizes(input)], input.info)
    graph.add("ADD", [input, scattered], layer.outputs)
