"""Works out the range of the whole numbers in a tensor, from the layers that compute it.

The range tells whether a narrower type can stand in for one that LiteRT lacks, and whether an index may be negative.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Trait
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
_EXACT_BITS = {DataType.FLOAT32: 24, DataType.FLOAT64: 53}
_FARTHEST = 10
"""How many layers upstream are looked at."""


class Bounds(NamedTuple):
    """The lowest and the highest value that a tensor may hold."""

    low: int
    high: int

    @property
    def largest(self) -> int:
        """The largest magnitude in the range."""
        return max(-self.low, self.high)

    def fit(self, data_type: DataType) -> bool:
        """Tell whether a type holds every whole number of the range exactly."""
        if data_type.is_integer:
            low, high = data_type.integer_range
            return low <= self.low and self.high <= high
        return data_type in _EXACT_BITS and self.largest <= 2 ** _EXACT_BITS[data_type]


def bounds_of(slot: OutputSlot, reach: int = _FARTHEST) -> Bounds | None:
    """Return the range of a tensor, looking at most `reach` layers upstream, or None if its values may not be whole."""
    data_type = slot.info.data_type
    if slot.info.quantization:
        return None
    if data_type is DataType.BOOL:
        return Bounds(0, 1)
    if reach and (found := _from_the_producer(behind_taps(slot), reach - 1)) and found.fit(data_type):
        return found
    return Bounds(*data_type.integer_range) if data_type.is_integer else None


def fits(slot: OutputSlot, data_type: DataType) -> bool:
    """Tell whether a tensor is known to hold only whole numbers that this type holds exactly."""
    bounds = bounds_of(slot)
    return bounds is not None and bounds.fit(data_type)


def may_be_negative(slot: OutputSlot) -> bool:
    """Tell whether any element of a tensor may be below zero."""
    if slot.constant is not None:
        return bool((slot.constant < 0).any())
    bounds = bounds_of(slot)
    return bounds is None or bounds.low < 0


def _from_the_producer(slot: OutputSlot, reach: int) -> Bounds | None:
    if (values := slot.constant) is not None:
        is_whole = not slot.info.data_type.is_float or np.all(np.isfinite(values) & (values == np.floor(values)))
        return Bounds(int(values.min()), int(values.max())) if is_whole and values.size else None
    layer, descriptor = slot.layer, slot.layer.descriptor
    is_index = isinstance(descriptor, L.TopKDescriptor | L.UniqueDescriptor) and slot is not layer.outputs[0]
    if is_index or isinstance(descriptor, _POSITIONS):  # a file's sizes are int32
        return Bounds(0, min(kind.integer_range[1] for kind in (DataType.INT32, slot.info.data_type)))
    if Trait.REARRANGES in descriptor.traits or isinstance(descriptor, L.CastDescriptor):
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
