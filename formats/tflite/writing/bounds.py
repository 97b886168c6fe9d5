"""Which whole numbers a tensor can hold, so that a narrower type may stand in for one that LiteRT lacks."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.strategies.decompositions.registry import behind_taps

_B = L.BinaryOperation
_ON_ENDS: dict[L.BinaryOperation, Callable[[int, int], int]] = {
    _B.ADD: operator.add,
    _B.SUBTRACT: operator.sub,
    _B.MULTIPLY: operator.mul,
    _B.MAXIMUM: max,
    _B.MINIMUM: min,
}
_POSITIONS = L.ArgMinMaxDescriptor, L.NonZeroDescriptor, L.NonMaxSuppressionDescriptor, MeasuringDescriptor
_MOVING = (
    *(L.CastDescriptor, L.ReshapingDescriptor, L.TransposeDescriptor, L.TileDescriptor, L.BroadcastToDescriptor),
    *(L.GatherDescriptor, L.GatherElementsDescriptor, L.GatherNdDescriptor, L.StridedSliceDescriptor),
)
_EXACT_BITS = {DataType.FLOAT32: 24, DataType.FLOAT64: 53}
_FARTHEST = 10
"""How many layers upstream are looked at."""


class Bounds(NamedTuple):
    low: int
    high: int

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    def fit(self, data_type: DataType) -> bool:
        if data_type.is_integer:
            low, high = data_type.integer_range
            return low <= self.low and self.high <= high
        return data_type in _EXACT_BITS and self.largest <= 2 ** _EXACT_BITS[data_type]


def bounds_of(slot: OutputSlot, reach: int = _FARTHEST) -> Bounds | None:
    """None if its values may not be whole."""
    data_type = slot.info.data_type
    if slot.info.quantization:
        return None
    if data_type is DataType.BOOL:
        return Bounds(0, 1)
    if reach and (found := _from_the_producer(behind_taps(slot), reach - 1)) and found.fit(data_type):
        return found
    return Bounds(*data_type.integer_range) if data_type.is_integer else None


def fits(slot: OutputSlot, data_type: DataType) -> bool:
    bounds = bounds_of(slot)
    return bounds is not None and bounds.fit(data_type)


def _from_the_producer(slot: OutputSlot, reach: int) -> Bounds | None:
    if (values := slot.constant) is not None:
        is_whole = not slot.info.data_type.is_float or np.all(np.isfinite(values) & (values == np.floor(values)))
        return Bounds(int(values.min()), int(values.max())) if is_whole and values.size else None
    layer, descriptor = slot.layer, slot.layer.descriptor
    if isinstance(descriptor, _POSITIONS) or (isinstance(descriptor, L.TopKDescriptor) and slot is layer.outputs[1]):
        return Bounds(0, DataType.INT32.integer_range[1])  # as the sizes in a file
    if isinstance(descriptor, _MOVING):
        return bounds_of(layer.source(), reach)
    if not isinstance(descriptor, L.ElementwiseBinaryDescriptor):
        return None
    left, right = (bounds_of(layer.source(index), reach) for index in (0, 1))
    if not left or not right:
        return None
    if combine := _ON_ENDS.get(descriptor.operation):
        ends = [combine(a, b) for a in left for b in right]
        return Bounds(min(ends), max(ends))
    if not slot.info.data_type.is_integer or min(left.low, right.low) < 0:
        return None
    if descriptor.operation in (_B.DIVIDE, _B.FLOOR_DIVIDE, _B.MOD, _B.FMOD):
        return Bounds(0, left.high)
    return None
