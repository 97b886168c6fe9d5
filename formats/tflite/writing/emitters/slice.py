"""Writes slices and Reverse."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, ints
from netwright.formats.tflite.writing.guards import check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import MOVABLE
from netwright.formats.tflite.writing.operands import clipped_bounds, given_sizes, known_sizes
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.sizes import positions_taken

_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask")


@emits(L.StridedSliceDescriptor)
def strided_slice(graph: Graph, layer: Layer, descriptor: L.StridedSliceDescriptor) -> None:
    input, others = layer.source(), layer.sources[1:]
    refuse_unless(input.info.data_type in (*MOVABLE, DataType.BOOL), f"LiteRT does not slice {input.info.data_type}")
    check_rank(input, 5, 1)
    parameters = descriptor.begin, descriptor.end, descriptor.strides, descriptor.axes
    is_constant = all(slot is None or slot.constant is not None for slot in others)
    if is_constant and input.info.is_static and all(isinstance(v, int) for each in parameters for v in each or ()):
        values = (None if slot is None else slot.constant for slot in others)
        _fixed_slice(graph, layer, descriptor.index(input.info.static_shape, *values)[:-1])
        return
    begin, end = (clipped_bounds(graph, parameters[index], others[index]) for index in (0, 1))
    count = known_sizes(begin.info.shape)[0]
    strides = clipped_bounds(graph, descriptor.strides or (1,) * count, others[2])
    stated = given_sizes(graph, descriptor.axes or tuple(range(count)), others[3]).data
    if stated is None:
        raise Refusal("its axes must be constant")
    axes = (stated % input.info.rank).tolist()
    if descriptor.clamp_begin and (strides.data is None or strides.data.min(initial=1) < 0):
        refuse_unless(begin.data is not None and begin.data.min() >= -1, "it may start before the first element")
    entries = [axes.index(axis) if axis in axes else count for axis in range(input.info.rank)]
    masks = {
        mask: sum(
            ((getattr(descriptor, mask) >> entry & 1) if entry < count else mask != "shrink_axis_mask") << axis
            for axis, entry in enumerate(entries)
        )
        for mask in _MASKS
    }
    vectors = [_for_each_axis(graph, vector, entries) for vector in (begin, end, strides)]
    graph.add("STRIDED_SLICE", [input, *vectors], layer.outputs, **masks)


def _for_each_axis(graph: Graph, vector: Tensor, entries: list[int]) -> Tensor:
    """Pick these `entries` of a vector. The entry that lies one past its end is 1."""
    if vector.data is not None:
        return ints(np.append(vector.data, 1)[entries])
    if entries == list(range(len(entries))) and vector.info.shape == (len(entries),):
        return vector
    longer = graph.compute("CONCATENATION", [vector, ints([1])], vector.info.with_shape((vector.info.shape[0] + 1,)))
    return graph.compute("GATHER", [longer, ints(entries)], vector.info.with_shape((len(entries),)))


def _fixed_slice(graph: Graph, layer: Layer, index: Sequence[int | slice]) -> None:
    """Write a slice whose bounds and sizes are all known, given as a NumPy index."""
    input = layer.source()
    spans = [each or range(0) for each in positions_taken(input.info.static_shape, index)]
    shrunk = sum((not isinstance(each, slice)) << axis for axis, each in enumerate(index))
    begin = ints([span.start for span in spans])
    if not shrunk and all(span.step == 1 for span in spans):
        graph.add("SLICE", [input, begin, ints(list(map(len, spans)))], layer.outputs)
        return
    end, strides = (ints(known_sizes(each)) for each in zip(*((span.stop, span.step) for span in spans), strict=True))
    to_front = sum((span.stop < 0) << axis for axis, span in enumerate(spans))
    graph.add("STRIDED_SLICE", [input, begin, end, strides], layer.outputs, end_mask=to_front, shrink_axis_mask=shrunk)


@emits(L.ReverseDescriptor)
def reverse(graph: Graph, layer: Layer, descriptor: L.ReverseDescriptor) -> None:
    input = layer.source()
    check_type(input, *MOVABLE, DataType.BOOL)
    check_rank(input, 8)
    refuse_unless(descriptor.axes is not None, "its axes must be constant")
    if not descriptor.axes or 0 in input.info.shape:
        graph.copy(input, layer.output)
        return
    *first, last = (axis % input.info.rank for axis in descriptor.axes)
    value: Value = input
    for axis in first:
        value = graph.compute("REVERSE_V2", [value, ints([axis])], input.info)
    graph.add("REVERSE_V2", [value, ints([last])], layer.outputs)
