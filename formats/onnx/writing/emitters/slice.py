"""Writes the layers that cut, join or regroup tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Dim, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.reshape import given
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import channels_first, in_layout
from netwright.layers.checks import axes_of, axis_of
from netwright.layers.sizes import are_fixed

_LAST, _FIRST = 2**63 - 1, -(2**63)
_HIGH = 2**31 - 2
"""Beyond any size. ONNX Runtime takes the highest int32 or int64 as open, even when going backwards."""


@emits(L.StridedSliceDescriptor)
def strided_slice(graph: Graph, descriptor: L.StridedSliceDescriptor, input: Value, *lists: Value | None) -> Value:
    parameters = descriptor.begin, descriptor.end, descriptor.strides, descriptor.axes
    known = [
        parameter if value is None else value.info.elements or (dims.UNKNOWN,) * value.info.static_shape[0]
        for parameter, value in zip(parameters, lists, strict=True)
    ]
    count = len(known[0] or ())
    if not count:
        return input
    steps, axes = known[2] or (1,) * count, known[3] or tuple(range(count))
    axes = tuple(axis % input.info.rank if isinstance(axis, int) else axis for axis in axes)
    entries: Any = list(zip(known[0] or (), known[1] or (), steps, axes, strict=True))
    if not any(each and each.constant is None for each in lists) and (fixed := _fixed(descriptor, input, entries)):
        starts, ends, strides = zip(*fixed, strict=True)
        result = graph.slice(input, starts, ends, [axis for *_, axis in entries], strides)
    else:
        vectors = [given(graph, each, value) for each, value in zip((*parameters[:2], steps, axes), lists, strict=True)]
        goes_forwards = all(isinstance(step, int) and step > 0 for step in steps)
        result = _computed(graph, descriptor, input, vectors, count, goes_forwards)
    return graph.squeeze(result, sorted(e[3] for i, e in enumerate(entries) if descriptor.shrink_axis_mask >> i & 1))


def _fixed(descriptor: L.StridedSliceDescriptor, input: Value, entries: Any) -> list[tuple[int, int, int]] | None:
    """Return ONNX's start, end and step for each entry, or None if they are not plain numbers."""
    if not all(map(are_fixed, entries)):
        return None
    found = []
    for index, (start, end, step, axis) in enumerate(entries):
        if descriptor.begin_mask >> index & 1:
            start = 0 if step > 0 or descriptor.shrink_axis_mask >> index & 1 else -1
        if descriptor.shrink_axis_mask >> index & 1:
            end, step = start + 1 or _LAST, 1
        elif descriptor.end_mask >> index & 1:
            end = _LAST if step > 0 else _FIRST
        if step < 0 and start < -1 and not descriptor.clamp_begin:
            if not isinstance(size := input.info.shape[axis], int):
                return None
            end = 0 if start < -size else end
        found.append((max(min(start, _LAST), _FIRST), max(min(end, _LAST if step > 0 else _HIGH), _FIRST), step))
    return found


def _computed(
    graph: Graph, descriptor: L.StridedSliceDescriptor, input: Value, vectors: list[Value], count: int, forwards: bool
) -> Value:
    """Write a Slice whose bounds, with the descriptor's masks applied, are computed in the graph."""
    op, (starts, ends, steps, axes) = graph.op, vectors

    def masked(mask: int, replacement: Callable[[], Any], value: Value) -> Value:
        flags = np.array([bool(mask >> index & 1) for index in range(count)])
        return op("Where", flags, replacement(), value) if flags.any() else value

    steps = masked(descriptor.shrink_axis_mask, lambda: 1, steps)
    starts = masked(descriptor.begin_mask, lambda: op("Where", op("Less", steps, 0), np.int64(-1), 0), starts)
    ends = masked(descriptor.end_mask, lambda: op("Where", op("Less", steps, 0), np.int64(_FIRST), _LAST), ends)
    ends = masked(
        descriptor.shrink_axis_mask, lambda: op("Where", op("Equal", starts, -1), _LAST, op("Add", starts, 1)), ends
    )
    if not (forwards or descriptor.clamp_begin):
        is_before_all = op("Less", starts, op("Neg", op("Gather", op("Shape", input), axes)))
        backwards_end = op("Where", is_before_all, 0, op("Where", op("Greater", ends, _HIGH), _HIGH, ends))
        ends = op("Where", op("Less", steps, 0), backwards_end, ends)
    return op("Slice", input, starts, ends, axes, steps)


@emits(L.ReverseDescriptor)
def reverse(graph: Graph, descriptor: L.ReverseDescriptor, input: Value, axes: Value | None) -> Value:
    if axes is None:
        chosen = axes_of(descriptor.axes or (), input.info.rank)
        back = [-1] * len(chosen)
        return graph.slice(input, back, [_FIRST] * len(chosen), chosen, back) if chosen else input
    vector = graph.cast(axes if axes.info.rank == 1 else graph.reshape(axes, [-1]), DataType.INT64)
    back_steps, ends = (graph.op("Expand", np.int64(each), graph.shape(vector)) for each in (-1, _FIRST))
    return graph.op("Slice", input, back_steps, ends, vector, back_steps)


@emits(L.OriginsDescriptor)
def concat(graph: Graph, descriptor: L.OriginsDescriptor, *inputs: Value) -> Value:
    rank = inputs[0].info.rank
    if descriptor.axis is not None:
        return graph.op("Concat", *inputs, axis=axis_of(descriptor.axis, rank))
    placed = sorted(zip(descriptor.origins or (), inputs, strict=True), key=lambda each: each[0])
    axes = [axis for axis in range(rank) if any(origin[axis] for origin, _ in placed)]
    if len(axes) <= 1 and rank:
        return graph.op("Concat", *(value for _, value in placed), axis=sum(axes))
    shape, result = graph.output_infos[0].shape, None
    for origin, value in placed:
        after = (whole - start - size for whole, start, size in zip(shape, origin, value.info.shape, strict=True))
        pads = [*origin, *after]
        inside = graph.cast(graph.pad(graph.op("Expand", np.float32(1), graph.shape(value)), pads), DataType.BOOL)
        result = graph.op("Where", inside, graph.pad(value, pads), result) if result else graph.pad(value, pads)
    assert result
    return result


@emits(L.ViewsDescriptor)
def splitter(graph: Graph, descriptor: L.ViewsDescriptor, input: Value, sizes: Value | None) -> list[Value]:
    infos, rank = graph.output_infos, input.info.rank
    if descriptor.axis is None:
        return [_window(graph, input, *view) for view in descriptor.views(input.info.shape)]
    op, axis, count = graph.op, axis_of(descriptor.axis, rank), len(infos)
    lengths = [info.shape[axis] for info in infos]
    if are_fixed(lengths):
        if graph.opset < 13:
            return graph.ops("Split", input, outputs=count, axis=axis, split=lengths)
        split = graph.integers(lengths)
    elif sizes or descriptor.sizes:
        split = given(graph, descriptor.sizes, sizes)
        if sizes or -1 in (descriptor.sizes or ()):  # one may stand for what remains
            rest = op("Sub", graph.shape(input, [axis]), op("Add", graph.reduce("ReduceSum", split, [0]), 1))
            split = op("Where", op("Less", split, 0), rest, split)
    elif graph.opset >= 18:
        return graph.ops("Split", input, outputs=count, axis=axis, num_outputs=count)
    else:
        whole = graph.shape(input, [axis])
        part = op("Div", op("Add", whole, count - 1), count)
        split = graph.integers([*[part] * (count - 1), op("Sub", whole, op("Mul", part, count - 1))])
    if graph.opset >= 13:
        return graph.ops("Split", input, split, outputs=count, axis=axis)
    parts, start = [], graph.integers([0])
    for index in range(count):
        end = op("Add", start, op("Gather", split, graph.integers([index])))
        parts.append(op("Slice", input, start, end, graph.integers([axis])))
        start = end
    return parts


def _window(graph: Graph, input: Value, origin: Sequence[Dim], shape: Sequence[Dim]) -> Value:
    axes = [axis for axis, size in enumerate(input.info.shape) if shape[axis] != size or origin[axis] != 0]
    ends = [origin[axis] + shape[axis] for axis in axes]
    return graph.slice(input, [origin[axis] for axis in axes], ends, axes) if axes else input


@emits(L.SpaceToDepthDescriptor, L.DepthToSpaceDescriptor)
def move_blocks(graph: Graph, descriptor: L.SpaceToDepthDescriptor | L.DepthToSpaceDescriptor, input: Value) -> Value:
    if input.info.rank != 4 or input.data_type in (DataType.INT64, DataType.UINT64):
        raise Refusal(f"ONNX Runtime moves no blocks of {input.info}")
    mode = "CRD" if descriptor.order is L.BlockOrder.CRD else None
    x = channels_first(graph, input, descriptor.layout)
    y = graph.op(descriptor.type_name, x, blocksize=descriptor.block_size, mode=mode)
    return in_layout(graph, y, descriptor.layout)
