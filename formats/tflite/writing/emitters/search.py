"""Writes the layers that find elements by their values: ArgMax, TopK, NonZero and Unique."""

import functools
from collections.abc import Sequence

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.tflite.writing.graph import Graph, Tensor, ints, type_number
from netwright.formats.tflite.writing.guards import refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES, MOVABLE
from netwright.formats.tflite.writing.operands import int32_scalar, widened
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.checks import axis_of


@emits(L.ArgMinMaxDescriptor)
def arg_extreme(graph: Graph, layer: Layer, descriptor: L.ArgMinMaxDescriptor) -> None:
    refuse_unless(not descriptor.select_last, "LiteRT takes the first of equal elements")
    refuse_unless(not descriptor.keep_dims, "LiteRT drops the axis")
    input = widened(graph, layer.source(), *FLOAT, *BYTES, DataType.INT32, DataType.BOOL)
    kind = descriptor.index_type if descriptor.index_type in INDICES else DataType.INT64
    inputs = input, ints([axis_of(descriptor.axis, input.info.rank)])
    graph.add_as(f"ARG_{descriptor.function.name}", inputs, layer.output, kind, output_type=type_number(kind.name))


@emits(L.TopKDescriptor)
def top_k(graph: Graph, layer: Layer, descriptor: L.TopKDescriptor) -> None:
    input, (values, indices) = layer.source(), layer.outputs
    is_last = axis_of(descriptor.axis, input.info.rank) == input.info.rank - 1
    refuse_unless(descriptor.largest and is_last, "LiteRT finds the largest along the last axis")
    keys = widened(graph, input, *MOVABLE)
    results = [_in_type(graph, values, keys.info.data_type), _in_type(graph, indices, DataType.INT32)]
    graph.add("TOPK_V2", [keys, int32_scalar(graph, layer.source(1))], results)
    _convert(graph, results, layer.outputs)


def _in_type(graph: Graph, slot: OutputSlot, data_type: DataType) -> Tensor:
    """Return the tensor for a kernel's result of this type: the slot's own, or one for `_convert` to cast."""
    return graph.tensor(slot) if slot.info.data_type is data_type else Tensor(slot.info.with_type(data_type))


def _convert(graph: Graph, results: Sequence[Tensor], slots: Sequence[OutputSlot]) -> None:
    """Cast each result that `_in_type` made in another type to its slot."""
    for result, slot in zip(results, slots, strict=True):
        if slot.is_used and result is not graph.tensor(slot):
            graph.add("CAST", [result], [slot])


@emits(L.NonZeroDescriptor)
def nonzero(graph: Graph, layer: Layer, descriptor: L.NonZeroDescriptor) -> None:
    refuse_unless(not layer.source().info.quantization, "LiteRT's WHERE ignores the zero point; dequantize the input")
    refuse_unless(layer.source().info.rank, "LiteRT's WHERE takes no scalar")
    input, info = widened(graph, layer.source(), *FLOAT, *INDICES, *BYTES, DataType.BOOL), layer.output.info
    rows = graph.compute("WHERE", [input], info.with_shape(info.shape[::-1]))
    graph.add("TRANSPOSE", [rows, ints([1, 0])], layer.outputs)


@emits(L.UniqueDescriptor)
def unique(graph: Graph, layer: Layer, descriptor: L.UniqueDescriptor) -> None:
    refuse_unless(layer.source().info.rank == 1, "LiteRT's UNIQUE compares elements, not slices")
    refuse_unless(not descriptor.sorted, "LiteRT's UNIQUE keeps the order of first appearance")
    input, slots = widened(graph, layer.source(), *MOVABLE), list(layer.outputs)
    kinds = input.info.data_type, *[DataType.INT32] * 3
    values, first, inverse, counts = results = list(map(functools.partial(_in_type, graph), slots, kinds))
    graph.add("UNIQUE", [input], [values, inverse], idx_out_type=type_number("INT32"))
    if slots[1].is_used:
        order = graph.compute("RANGE", [ints(0), graph.sizes(input, 0), ints(1)], inverse.info)
        graph.add("UNSORTED_SEGMENT_MIN", [order, inverse, graph.sizes(values, 0)], [first])
    if slots[3].is_used:
        ones = graph.compute("FILL", [graph.sizes(input), ints(1)], inverse.info)
        graph.add("UNSORTED_SEGMENT_SUM", [ones, inverse, graph.sizes(values, 0)], [counts])
    _convert(graph, results, slots)
