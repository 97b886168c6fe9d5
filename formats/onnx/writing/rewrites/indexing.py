"""Variants of gathering and scattering that ONNX lacks, and layers that come down to them."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.layers.tensor.shorthands import axis_size

_SEGMENT_FUNCTIONS = {
    L.SegmentOperation.SUM: L.ScatterFunction.ADD,
    L.SegmentOperation.PRODUCT: L.ScatterFunction.MULTIPLY,
    L.SegmentOperation.MAX: L.ScatterFunction.MAXIMUM,
    L.SegmentOperation.MIN: L.ScatterFunction.MINIMUM,
}


def _one_coordinate(indices: OutputSlot) -> OutputSlot:
    """A 0 in place of no coordinates, for an input with one more axis."""
    return L.fill(L.concat([L.shape_of(indices, end=-1), np.array([1])], 0), 0)


@REWRITES.of(L.GatherNdDescriptor)
def gather_wholes(gather: L.GatherNdDescriptor, input: OutputSlot, indices: OutputSlot) -> OutputSlot | None:
    if indices.info.shape[-1]:
        return None
    return L.apply(gather, L.expand_dims(input, gather.batch_dims), _one_coordinate(indices))


@REWRITES.of(L.ScatterNdDescriptor)
def scatter_wholes(
    scatter: L.ScatterNdDescriptor, input: OutputSlot, indices: OutputSlot, updates: OutputSlot
) -> OutputSlot | None:
    if indices.info.shape[-1]:
        return None
    return L.squeeze(L.apply(scatter, L.expand_dims(input, 0), _one_coordinate(indices), updates), 0)


@REWRITES.of(L.SegmentReduceDescriptor)
def segments_by_scattering(
    reduce: L.SegmentReduceDescriptor, input: OutputSlot, segments: OutputSlot, count: OutputSlot | None
) -> OutputSlot | None:
    """Negative segments go to a spare last row."""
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


@REWRITES.of(L.MaxPoolingWithIndicesDescriptor)
def indices_with_channels_last(
    pooling: L.MaxPoolingWithIndicesDescriptor, input: OutputSlot
) -> list[OutputSlot] | None:
    if pooling.layout is L.DataLayout.NCHW:
        return None
    first, last, rank = L.DataLayout.NCHW, L.DataLayout.NHWC, input.info.rank
    results = L.apply_many(pooling.with_changes(layout=first), L.transpose(input, last.permutation_to(first, rank)))
    values, indices = (L.transpose(each, first.permutation_to(last, rank)) for each in results)
    channels, pixels = axis_size(input, -1), L.reduce_product(L.shape_of(input, start=1, end=-1))
    plane = indices // pixels
    return [values, (plane // channels * pixels + indices % pixels) * channels + plane % channels]
