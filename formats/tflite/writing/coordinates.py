"""Layers that number the elements of a tensor, for rewrites."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot


def extent(slot: OutputSlot, axis: int) -> OutputSlot:
    """The size of an axis, as an int64 scalar."""
    if isinstance(size := slot.info.shape[axis], int):
        return slot.network.add_constant(np.array(size, np.int64))
    return L.gather(L.shape_of(slot), np.array(axis % slot.info.rank))


def positions(slot: OutputSlot, axis: int) -> OutputSlot:
    """0, 1, 2 and so on along `axis`, in a shape that broadcasts to the slot's."""
    others = [each for each in range(slot.info.rank) if each != axis]
    numbers = L.arange(0, extent(slot, axis))
    return L.expand_dims(numbers, others) if others else numbers


def coordinates(indices: OutputSlot, axis: int) -> OutputSlot:
    """Each element's own coordinates along a new last axis, with its value in place of that on `axis`."""
    shape, own = L.shape_of(indices), L.cast(indices, DataType.INT64)
    return L.stack(
        [own if a == axis else L.broadcast_to(positions(indices, a), shape) for a in range(own.info.rank)], -1
    )
