"""Handles the scale and the zero point that a node takes as inputs: `real = (stored - zero_point) * scale`.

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
    """Cast a tensor, unless it has that type already."""
    return slot if slot.info.data_type is data_type else L.cast(slot, data_type)


def along(values: OutputSlot, axis: int, rank: int) -> OutputSlot:
    """Shape a vector to broadcast along `axis` of a tensor of that rank. A single value becomes a scalar."""
    if values.info.size == 1:
        return L.reshape(values, ()) if values.info.rank else values
    after = rank - 1 - axis_of(axis, rank) if values.info.rank == 1 else 0
    return L.expand_dims(values, range(1, after + 1)) if after else values


@attrs.frozen
class Affine:
    """The scale and the zero point of one operand or result of a node."""

    scale: OutputSlot
    zero_point: OutputSlot | None
    axis: int = -1
    """The axis of a vector of scales, or of blocks."""
    block_size: int = 0

    @classmethod
    def at(cls, node: Node, index: int, axis: int = -1, block_size: int = 0) -> Self:
        """Take the scale at input `index`, and the zero point after it."""
        return cls(node.input(index), node.optional(index + 1), axis, block_size)

    def data_type(self, default: DataType) -> DataType:
        """Return the type of the stored integers: the zero point's, or `default` without one."""
        return self.zero_point.info.data_type if self.zero_point is not None else default

    def quantization(self, rank: int, *, per_axis: bool = True) -> Quantization | None:
        """Return both as a `Quantization`, or None unless they are constants that one can hold."""
        scale = constant_value(self.scale)
        zero_point = constant_value(self.zero_point) if self.zero_point is not None else ConstTensor(0)
        if scale is None or zero_point is None or self.block_size or max(scale.info.rank, zero_point.info.rank) > 1:
            return None
        scales, points = np.broadcast_arrays(scale.array.astype(np.float32), zero_point.array)
        if not np.all((scales > 0) & np.isfinite(scales)) or not (scales.size == 1 or (per_axis and scales.size)):
            return None
        return Quantization(scales, points, None if scales.size == 1 else axis_of(self.axis, rank))

    def requantization(self, data_type: DataType) -> Requantization | None:
        """Return both as the `requantize` of a layer, or None unless they are single constants.

        The result has the zero point's type, or else `data_type`.
        """
        if (quantization := self.quantization(0, per_axis=False)) is None:
            return None
        return Requantization(quantization, self.data_type(data_type), Rounding.HALF_EVEN)

    def dequantized(self, stored: OutputSlot, real: DataType) -> OutputSlot:
        """Add the layers that compute `(stored - zero_point) * scale` in the type `real`."""
        steps = L.cast(stored, real)
        if self.zero_point is not None:
            steps = L.subtract(steps, self._spread(self.zero_point, steps))
        return L.multiply(steps, self._spread(self.scale, steps))

    def quantized(self, real: OutputSlot, data_type: DataType) -> OutputSlot:
        """Add the layers that compute `round(real / scale) + zero_point` and saturate it.

        The division has the precision of `real`.
        """
        steps = L.round_even(L.divide(real, self._spread(self.scale, real)))
        steps = as_type(steps, DataType.FLOAT64 if data_type.numpy.itemsize > 2 else DataType.FLOAT32)
        if self.zero_point is not None:
            steps = L.add(steps, self._spread(self.zero_point, steps))
        return L.cast(L.bounded_relu(steps, *data_type.integer_range), data_type)

    def _spread(self, values: OutputSlot, like: OutputSlot) -> OutputSlot:
        """Give scales or zero points the type of `like`, and a shape that broadcasts against it."""
        values, rank = as_type(values, like.info.data_type), like.info.rank
        if not self.block_size or values.info.size == 1:
            return along(values, self.axis, rank)
        require(self.block_size > 0, f"block_size is {self.block_size}, but must not be negative")
        require(values.info.rank == rank, f"the scales of blocks are {values.info}, but must have rank {rank}")
        axis = axis_of(self.axis, rank)
        positions = L.arange(np.int64(0), L.gather(L.shape_of(like, data_type="int64"), np.int64(axis)), np.int64(1))
        return L.gather(values, L.floor_divide(positions, self.block_size), axis=axis)
