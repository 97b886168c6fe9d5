"""Builds the layers that read or write by index from other ones."""

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, OutputSlot
from netwright.layers.checks import axis_of
from netwright.layers.tensor.scatter import ScatteringDescriptor
from netwright.layers.tensor.shorthands import axis_size, typed_like
from netwright.strategies.decompositions.registry import Priority, Results, decomposes


def numbered(slot: OutputSlot, axis: int) -> OutputSlot:
    """Count 0, 1, 2 and so on along `axis`, in a shape that broadcasts to the slot's."""
    others = [each for each in range(slot.info.rank) if each != axis]
    numbers = L.arange(0, axis_size(slot, axis))
    return L.expand_dims(numbers, others) if others else numbers


def coordinates(indices: OutputSlot, axis: int) -> OutputSlot:
    """List each element's own coordinates along a new last axis, with its value in place of that on `axis`."""
    shape, own = L.shape_of(indices), L.cast(indices, DataType.INT64)
    return L.stack(
        [own if a == axis else L.broadcast_to(numbered(indices, a), shape) for a in range(own.info.rank)], -1
    )


@decomposes(L.GatherDescriptor, priority=Priority.FORMULA)
def batched_gather(gather: L.GatherDescriptor, input: OutputSlot, indices: OutputSlot) -> OutputSlot | None:
    """Write a Gather with batch axes as a GatherNd."""
    if not (batch := gather.batch_dims):
        return None
    axis, rank, picked = axis_of(gather.axis, input.info.rank), input.info.rank, indices.info.rank
    if axis == batch:
        return L.gather_nd(input, L.expand_dims(indices, -1), batch_dims=batch)
    moved = L.transpose(input, (*range(batch), axis, *range(batch, axis), *range(axis + 1, rank)))
    result = L.gather_nd(moved, L.expand_dims(indices, -1), batch_dims=batch)
    end = picked + axis - batch
    return L.transpose(
        result, (*range(batch), *range(picked, end), *range(batch, picked), *range(end, result.info.rank))
    )


@decomposes(L.GatherElementsDescriptor, priority=Priority.FORMULA)
def gather_by_coordinates(descriptor: L.GatherElementsDescriptor, input: OutputSlot, indices: OutputSlot) -> Results:
    """Write a GatherElements as a GatherNd, or along the last axis as a Gather with batch axes."""
    rank, axis = input.info.rank, axis_of(descriptor.axis, input.info.rank)
    if axis == rank - 1 and input.info.shape[:-1] == indices.info.shape[:-1] and UNKNOWN not in input.info.shape[:-1]:
        return L.gather(input, indices, axis, batch_dims=axis)
    return L.gather_nd(input, coordinates(indices, axis))


@decomposes(L.ReverseSequenceDescriptor, priority=Priority.FORMULA)
def reversed_by_gathering(descriptor: L.ReverseSequenceDescriptor, input: OutputSlot, lengths: OutputSlot) -> Results:
    """Reverse the start of each sequence by gathering from `length - 1 - step`."""
    sequence, batch = (axis_of(axis, input.info.rank) for axis in (descriptor.sequence_axis, descriptor.batch_axis))
    steps = numbered(input, sequence)
    ends = L.expand_dims(L.cast(lengths, DataType.INT64), [axis for axis in range(input.info.rank) if axis != batch])
    sources = L.broadcast_to(L.where(steps < ends, ends - 1 - steps, steps), L.shape_of(input))
    return L.gather_elements(input, sources, sequence)


@decomposes(L.CompressDescriptor, priority=Priority.FORMULA)
def compress_by_gathering(descriptor: L.CompressDescriptor, input: OutputSlot, condition: OutputSlot) -> Results:
    """Gather the slices at which the condition is not zero."""
    slices = L.reshape(input, -1) if descriptor.axis is None else input
    return L.gather(slices, L.squeeze(L.nonzero(condition), 0), descriptor.axis or 0)


@decomposes(ScatteringDescriptor, priority=Priority.FORMULA)
def scatter_by_adding(
    scatter: ScatteringDescriptor, input: OutputSlot, indices: OutputSlot, updates: OutputSlot
) -> OutputSlot | None:
    """Build a scatter that subtracts or averages from ones that add."""
    if input.info.quantization or scatter.function not in (L.ScatterFunction.SUBTRACT, L.ScatterFunction.MEAN):
        return None
    add, is_float = scatter.with_changes(function=L.ScatterFunction.ADD), input.info.data_type.is_float
    if scatter.function is L.ScatterFunction.SUBTRACT:
        return L.apply(add, input, indices, -updates if is_float else 0 - updates)
    wide = DataType.FLOAT64 if is_float else DataType.INT64
    sums = L.apply(add, L.cast(input, wide), indices, L.cast(updates, wide))
    first, others = (L.fill(L.shape_of(each), np.ones((), wide.numpy)) for each in (input, updates))
    counts = L.apply(add, first, indices, others)
    return typed_like(sums / counts if is_float else sums // counts, input)
