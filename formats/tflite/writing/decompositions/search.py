"""Builds the variants of ArgMax, TopK, NonZero and Unique that LiteRT's kernels lack."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.writing.registry import decomposes
from netwright.layers.tensor.shorthands import axis_size
from netwright.strategies.decompositions.registry import Results


@decomposes(L.ArgMinMaxDescriptor)
def extreme_by_comparing(descriptor: L.ArgMinMaxDescriptor, input: OutputSlot) -> Results | None:
    """Find the position of a wide integer extreme as that of an element that equals it."""
    if input.info.data_type in (DataType.INT64, DataType.UINT32):
        is_extreme = L.equal(input, L.reduce(input, descriptor.function.value, descriptor.axis, keep_dims=True))
        return L.apply(descriptor.with_changes(function=L.ArgMinMaxFunction.MAX), is_extreme)
    return None


@decomposes(L.TopKDescriptor)
def smallest_as_largest(descriptor: L.TopKDescriptor, input: OutputSlot, k: OutputSlot) -> Results | None:
    """Find the smallest elements as the largest of `-x`, or for integers of `-1 - x`, which cannot overflow."""
    if descriptor.largest or input.info.data_type is DataType.UINT64:
        return None
    keys = L.dequantize(input) if input.info.quantization else input
    keys = -keys if keys.info.data_type.is_float else -1 - L.cast(keys, DataType.INT64)
    indices = L.apply_many(descriptor.with_changes(largest=True), keys, k)[1]
    return L.gather_elements(input, indices, descriptor.axis), indices


@decomposes(L.NonZeroDescriptor)
def nonzero_of_a_scalar(descriptor: L.NonZeroDescriptor, input: OutputSlot) -> Results | None:
    """Search a scalar as a vector of one element, and keep none of the coordinates."""
    return None if input.info.rank else L.gather(L.nonzero(L.reshape(input, 1)), np.zeros(0, np.int64))


@decomposes(L.UniqueDescriptor)
def unique_then_sorted(descriptor: L.UniqueDescriptor, input: OutputSlot) -> Results | None:
    """Find the distinct elements of the flattened input in order of appearance, and then sort them with TopK."""
    if descriptor.axis is not None and input.info.rank > 1:
        return None
    values, first, inverse, counts = L.unique(L.reshape(input, -1), sorted=False, index_type=descriptor.index_type)
    if not descriptor.sorted:
        return values, first, inverse, counts
    total = axis_size(values, 0)
    values, order = L.top_k(values, total, largest=False)
    places = L.top_k(-order, total, index_type=descriptor.index_type)[1]
    return values, L.gather(first, order), L.gather(places, inverse), L.gather(counts, order)
