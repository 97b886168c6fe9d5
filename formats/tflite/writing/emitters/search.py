"""Finding elements by their values."""

import functools
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.tflite.writing.graph import Graph, Tensor, ints
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES, MOVABLE, check_rank, refuse_unless
from netwright.formats.tflite.writing.operands import add_as, count, schema_type, sizes, widened
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.layers.checks import axis_of
from netwright.layers.tensor.shorthands import axis_size
from netwright.strategies.decompositions.registry import Results


@emits(L.ArgMinMaxDescriptor)
def arg_extreme(graph: Graph, layer: Layer, descriptor: L.ArgMinMaxDescriptor) -> None:
    refuse_unless(not descriptor.select_last, "LiteRT takes the first of equal elements")
    refuse_unless(not descriptor.keep_dims, "LiteRT drops the axis")
    input = widened(graph, layer.source(), *FLOAT, *BYTES, DataType.INT32, DataType.BOOL)
    kind = descriptor.index_type if descriptor.index_type in INDICES else DataType.INT64
    inputs = input, ints([axis_of(descriptor.axis, input.info.rank)])
    add_as(graph, f"ARG_{descriptor.function.name}", inputs, layer.output, kind, output_type=schema_type(kind))


@rewrites(L.ArgMinMaxDescriptor)
def extreme_by_comparing(descriptor: L.ArgMinMaxDescriptor, input: OutputSlot) -> Results | None:
    if input.info.data_type in (DataType.INT64, DataType.UINT32):
        is_extreme = L.equal(input, L.reduce(input, descriptor.function.value, descriptor.axis, keep_dims=True))
        return L.apply(descriptor.with_changes(function=L.ArgMinMaxFunction.MAX), is_extreme)
    return None


@emits(L.TopKDescriptor)
def top_k(graph: Graph, layer: Layer, descriptor: L.TopKDescriptor) -> None:
    input, (values, indices) = layer.source(), layer.outputs
    is_last = axis_of(descriptor.axis, input.info.rank) == input.info.rank - 1
    refuse_unless(descriptor.largest and is_last, "LiteRT finds the largest along the last axis")
    keys = widened(graph, input, *MOVABLE)
    results = [_in_type(graph, values, keys.info.data_type), _in_type(graph, indices, DataType.INT32)]
    graph.add("TOPK_V2", [keys, count(graph, layer.source(1))], results)
    _convert(graph, results, layer.outputs)


def _in_type(graph: Graph, slot: OutputSlot, data_type: DataType) -> Tensor:
    return graph.tensor(slot) if slot.info.data_type is data_type else Tensor(slot.info.with_type(data_type))


def _convert(graph: Graph, results: Sequence[Tensor], slots: Sequence[OutputSlot]) -> None:
    for result, slot in zip(results, slots, strict=True):
        if slot.is_used and result is not graph.tensor(slot):
            graph.add("CAST", [result], [slot])


@rewrites(L.TopKDescriptor)
def smallest_as_largest(descriptor: L.TopKDescriptor, input: OutputSlot, k: OutputSlot) -> Results | None:
    if descriptor.largest or input.info.data_type is DataType.UINT64:
        return None
    keys = L.dequantize(input) if input.info.quantization else input
    keys = -keys if keys.info.data_type.is_float else -1 - L.cast(keys, DataType.INT64)
    indices = L.apply_many(descriptor.with_changes(largest=True), keys, k)[1]
    return L.gather_elements(input, indices, descriptor.axis), indices


@emits(L.NonZeroDescriptor)
def nonzero(graph: Graph, layer: Layer, descriptor: L.NonZeroDescriptor) -> None:
    refuse_unless(not layer.source().info.quantization, "LiteRT's WHERE ignores the zero point; dequantize the input")
    check_rank(layer.source(), max(layer.source().info.rank, 1), 1)
    input, info = widened(graph, layer.source(), *FLOAT, *INDICES, *BYTES, DataType.BOOL), layer.output.info
    graph.add(
        "TRANSPOSE", [graph.compute("WHERE", [input], info.with_shape(info.shape[::-1])), ints([1, 0])], layer.outputs
    )


@rewrites(L.NonZeroDescriptor)
def nonzero_of_a_scalar(descriptor: L.NonZeroDescriptor, input: OutputSlot) -> Results | None:
    return None if input.info.rank else L.gather(L.nonzero(L.reshape(input, 1)), np.zeros(0, np.int64))


@emits(L.UniqueDescriptor)
def unique(graph: Graph, layer: Layer, descriptor: L.UniqueDescriptor) -> None:
    refuse_unless(layer.source().info.rank == 1, "LiteRT's UNIQUE compares elements, not slices")
    refuse_unless(not descriptor.sorted, "LiteRT's UNIQUE keeps the order of first appearance")
    input, slots = widened(graph, layer.source(), *MOVABLE), list(layer.outputs)
    kinds = input.info.data_type, *[DataType.INT32] * 3
    values, first, inverse, counts = results = list(map(functools.partial(_in_type, graph), slots, kinds))
    graph.add("UNIQUE", [input], [values, inverse], idx_out_type=schema_type(DataType.INT32))
    if slots[1].is_used:
        order = graph.compute("RANGE", [ints(0), sizes(graph, input, 0), ints(1)], inverse.info)
        graph.add("UNSORTED_SEGMENT_MIN", [order, inverse, sizes(graph, values, 0)], [first])
    if slots[3].is_used:
        ones = graph.compute("FILL", [sizes(graph, input), ints(1)], inverse.info)
        graph.add("UNSORTED_SEGMENT_SUM", [ones, inverse, sizes(graph, values, 0)], [counts])
    _convert(graph, results, slots)


@rewrites(L.UniqueDescriptor)
def unique_then_sorted(descriptor: L.UniqueDescriptor, input: OutputSlot) -> Results | None:
    if descriptor.axis is not None and input.info.rank > 1:
        return None
    values, first, inverse, counts = L.unique(L.reshape(input, -1), sorted=False, index_type=descriptor.index_type)
    if not descriptor.sorted:
        return values, first, inverse, counts
    total = axis_size(values, 0)
    values, order = L.top_k(values, total, largest=False)
    places = L.top_k(-order, total, index_type=descriptor.index_type)[1]
    return values, L.gather(first, order), L.gather(places, inverse), L.gather(counts, order)
