"""A scale and a zero point that a node takes as inputs.

In ONNX an integer tensor has no quantization of its own: each reader states one. Where that is constant, a
Reinterpret layer attaches it and another drops it from the result. Otherwise the arithmetic is spelled out.
"""

from typing import Self

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import ConstTensor, DataType, OutputSlot, Quantization, Requantization, Rounding, require
from netwright.formats.onnx.reading.node import Node
from netwright.layers.checks import axis_of


def as_type(slot: OutputSlot, data_type: DataType) -> OutputSlot:
    return slot if slot.info.data_type is data_type else L.cast(slot, data_type)


def along(values: OutputSlot, axis: int, rank: int) -> OutputSlot:
    """One value as a scalar, and a vector shaped to broadcast along `axis`."""
    if values.info.size == 1:
        return L.reshape(values, ()) if values.info.rank else values
    after = rank - 1 - axis_of(axis, rank) if values.info.rank == 1 else 0
    return L.expand_dims(values, range(1, after + 1)) if after else values


@attrs.frozen
class Affine:
    scale: OutputSlot
    zero_point: OutputSlot | None
    axis: int = -1
    """The axis of a vector of scales, or of blocks."""
    block_size: int = 0

    @classmethod
    def at(cls, node: Node, index: int, axis: int = -1, block_size: int = 0) -> Self:
        """The scale at input `index`, and the zero point after it."""
        return cls(node.input(index), node.optional(index + 1), axis, block_size)

    def data_type(self, default: DataType) -> DataType:
        return self.zero_point.info.data_type if self.zero_point is not None else default

    def quantization(self, rank: int, *, per_axis: bool = True) -> Quantization | None:
        """None unless both are constants that a `Quantization` can hold."""
        scale = constant_value(self.scale)
        zero_point = constant_value(self.zero_point) if self.zero_point is not None else ConstTensor(0)
        if scale is None or zero_point is None or self.block_size or max(scale.info.rank, zero_point.info.rank) > 1:
            return None
        scales, points = np.broadcast_arrays(scale.array.astype(np.float32), zero_point.array)
        if not np.all((scales > 0) & np.isfinite(scales)) or not (scales.size == 1 or (per_axis and scales.size)):
            return None
        return Quantization(scales, points, None if scales.size == 1 else axis_of(self.axis, rank))

    def requantization(self, data_type: DataType) -> Requantization | None:
        """For the result of a layer, whose type is the zero point's or else `data_type`."""
        if (quantization := self.quantization(0, per_axis=False)) is None:
            return None
        return Requantization(quantization, self.data_type(data_type), Rounding.HALF_EVEN)

    def dequantized(self, stored: OutputSlot, real: DataType) -> OutputSlot:
        steps = L.cast(stored, real)
        if self.zero_point is not None:
            steps = L.subtract(steps, self._spread(self.zero_point, steps))
        return L.multiply(steps, self._spread(self.scale, steps))

    def quantized(self, real: OutputSlot, data_type: DataType) -> OutputSlot:
        """The division has the precision of `real`."""
        steps = L.round_even(L.divide(real, self._spread(self.scale, real)))
        steps = as_type(steps, DataType.FLOAT64 if data_type.numpy.itemsize > 2 else DataType.FLOAT32)
        if self.zero_point is not None:
            steps = L.add(steps, self._spread(self.zero_point, steps))
        return L.cast(L.bounded_relu(steps, *data_type.integer_range), data_type)

    def _spread(self, values: OutputSlot, like: OutputSlot) -> OutputSlot:
        """Scales or zero points in the type of `like`, shaped to broadcast against it."""
        values, rank = as_type(values, like.info.data_type), like.info.rank
        if not self.block_size or values.info.size == 1:
            return along(values, self.axis, rank)
        require(self.block_size > 0, f"block_size is {self.block_size}, but must not be negative")
        require(values.info.rank == rank, f"the scales of blocks are {values.info}, but must have rank {rank}")
        axis = axis_of(self.axis, rank)
        positions = L.arange(np.int64(0), L.gather(L.shape_of(like, data_type="int64"), np.int64(axis)), np.int64(1))
        return L.gather(values, L.floor_divide(positions, self.block_size), axis=axis)
