"""Builds the gathers, scatters and segment reductions that LiteRT's kernels lack."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.writing.registry import decomposes
from netwright.layers.checks import axis_of
from netwright.layers.tensor.shorthands import axis_size
from netwright.strategies.decompositions.indexing import coordinates, numbered
from netwright.strategies.decompositions.registry import Results

_F = L.ScatterFunction


@decomposes(L.GatherNdDescriptor)
def batch_axes_as_coordinates(descriptor: L.GatherNdDescriptor, input: OutputSlot, indices: OutputSlot) -> Results:
    """Replace a GatherNd's batch axes with further coordinates that count along them."""
    batch, leading = descriptor.batch_dims, L.shape_of(indices, end=-1)
    if not batch:  # every index picks the whole
        return L.broadcast_to(input, L.concat([leading, L.shape_of(input)], 0))
    shape = L.concat([leading, np.ones(1, np.int64)], 0)
    columns = [L.broadcast_to(numbered(indices, axis), shape) for axis in range(batch)]
    return L.gather_nd(input, L.concat([*columns, L.cast(indices, DataType.INT64)], -1))


@decomposes(L.SegmentReduceDescriptor)
def segments_with_a_count(
    descriptor: L.SegmentReduceDescriptor, input: OutputSlot, segments: OutputSlot, rows: OutputSlot | None
) -> Results | None:
    """Give a SegmentReduce the number of its segments, and at least one axis of segment numbers."""
    if not segments.info.rank:
        input, segments = L.expand_dims(input, 0), L.expand_dims(segments, 0)
    elif rows is not None:
        return None
    listed = L.concat([L.reshape(L.cast(segments, DataType.INT32), -1), np.array([-1], np.int32)], 0)
    return L.apply(descriptor, input, segments, L.reduce_max(listed, 0) + 1 if rows is None else rows)


@decomposes(L.SegmentReduceDescriptor)
def segments_in_32_bits(descriptor: L.SegmentReduceDescriptor, input: OutputSlot, *others: Any) -> Results | None:
    """Reduce segments of a narrow type in float32 or int32."""
    data_type = input.info.data_type
    if input.info.quantization or data_type.numpy.itemsize >= 4:
        return None
    result = L.apply(descriptor, L.cast(input, DataType.FLOAT32 if data_type.is_float else DataType.INT32), *others)
    if descriptor.operation in ("max", "min"):  # an empty segment has the extreme of the narrow type
        limits_of: Any = ml_dtypes.finfo if data_type.is_float else np.iinfo
        limits = limits_of(data_type.numpy)
        is_max = descriptor.operation == "max"
        result = L.maximum(result, float(limits.min)) if is_max else L.minimum(result, float(limits.max))
    return L.cast(result, data_type)


@decomposes(L.ScatterElementsDescriptor)
def scatter_by_coordinates(
    descriptor: L.ScatterElementsDescriptor, input: OutputSlot, indices: OutputSlot, updates: OutputSlot
) -> Results:
    """Write a ScatterElements as a ScatterNd."""
    where = coordinates(indices, axis_of(descriptor.axis, input.info.rank))
    return L.scatter_nd(input, where, updates, function=descriptor.function, requantize=descriptor.requantize)


@decomposes(L.ScatterNdDescriptor)
def scatter_by_segments(
    descriptor: L.ScatterNdDescriptor, input: OutputSlot, indices: OutputSlot, updates: OutputSlot
) -> Results | None:
    """Write a ScatterNd as a SegmentReduce.

    Its rows are the input's slices and then the updates, each with the number of the slice that it belongs to.
    """
    function, depth, info = descriptor.function, indices.info.shape[-1], input.info
    assert isinstance(depth, int)
    is_copy = function is _F.UPDATE and not descriptor.requantize and info.quantization == updates.info.quantization
    if info.quantization and not is_copy:
        return None
    indices = L.cast(indices, DataType.INT64)
    numbers = L.fill(L.shape_of(indices, end=-1), 0)
    for axis, column in enumerate(L.unstack(indices, -1) if depth else ()):
        size = axis_size(input, axis)
        numbers = numbers * size + L.where(column < 0, column + size, column)
    slices, updated = _product(input, range(depth)), _product(numbers, range(numbers.info.rank))
    width = _product(input, range(depth, info.rank))
    segments = L.concat([L.arange(0, slices), L.reshape(numbers, -1)], 0)
    updates = -updates if function is _F.SUBTRACT else updates
    parts = L.reshape(input, L.stack([slices, width], 0)), L.reshape(updates, L.stack([updated, width], 0))
    result = _combined(function, L.concat(parts, 0), segments, slices)
    return None if result is None else L.reshape(result, L.shape_of(input))


def _product(slot: OutputSlot, axes: range) -> OutputSlot:
    """Multiply the sizes of these axes, as an int64 scalar."""
    sizes = [axis_size(slot, axis) for axis in axes]
    return functools.reduce(L.multiply, sizes, slot.network.add_constant(np.int64(1)))


def _combined(
    function: L.ScatterFunction, rows: OutputSlot, segments: OutputSlot, count: OutputSlot
) -> OutputSlot | None:
    """Reduce the rows of each segment by a scatter's function, or return None if no kernel does that exactly."""
    data_type = rows.info.data_type
    if function is _F.UPDATE:
        order = L.cast(L.arange(0, axis_size(rows, 0)), DataType.INT32)
        return L.gather(rows, L.segment_reduce(order, segments, count, operation="max"))
    if data_type.numpy.itemsize > 4 or data_type is DataType.UINT32:
        return None
    rows = L.cast(rows, DataType.FLOAT32 if data_type.is_float else DataType.INT32)
    operation = {_F.MULTIPLY: "product", _F.MAXIMUM: "max", _F.MINIMUM: "min"}.get(function, "sum")
    result = L.segment_reduce(rows, segments, count, operation=operation)
    if function is _F.MEAN:
        if data_type is DataType.INT32:  # the sum may overflow
            return None
        ones = L.fill(L.shape_of(rows), np.ones((), rows.info.data_type.numpy))
        sizes = L.segment_reduce(ones, segments, count, operation="sum")
        result = result / sizes if data_type.is_float else result // sizes
    elif data_type.is_float and operation in ("max", "min"):  # segments begin at a finite value
        end = -math.inf if operation == "max" else math.inf
        others = L.segment_reduce(L.cast(L.not_equal(rows, end), DataType.INT32), segments, count, operation="sum")
        result = L.where(others > 0, result, end)
    return L.cast(result, data_type)
