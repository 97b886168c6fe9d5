"""Layers that number the elements of a tensor, for rewrites."""

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.layers.tensor.shorthands import axis_size


def positions(slot: OutputSlot, axis: int) -> OutputSlot:
    """0, 1, 2 and so on along `axis`, in a shape that broadcasts to the slot's."""
    others = [each for each in range(slot.info.rank) if each != axis]
    numbers = L.arange(0, axis_size(slot, axis))
    return L.expand_dims(numbers, others) if others else numbers


def coordinates(indices: OutputSlot, axis: int) -> OutputSlot:
    """Each element's own coordinates along a new last axis, with its value in place of that on `axis`."""
    shape, own = L.shape_of(indices), L.cast(indices, DataType.INT64)
    return L.stack(
        [own if a == axis else L.broadcast_to(positions(indices, a), shape) for a in range(own.info.rank)], -1
    )
