"""Builds small steps that expansions and readers share when they compose layers."""

import numpy as np

from netwright.core import DataType, OutputSlot
from netwright.layers.tensor.cast import cast
from netwright.layers.tensor.gather import gather
from netwright.layers.tensor.shape import arange, shape_of


def widened(input: OutputSlot) -> OutputSlot:
    """Cast 16-bit floats to float32, in which their squares and sums do not overflow."""
    is_narrow = input.info.data_type in (DataType.FLOAT16, DataType.BFLOAT16)
    return cast(input, DataType.FLOAT32) if is_narrow else input


def typed_like(input: OutputSlot, other: OutputSlot) -> OutputSlot:
    """Cast `input` to the data type of `other`, unless it has that already."""
    return input if input.info.data_type is other.info.data_type else cast(input, other.info.data_type)


def axis_size(input: OutputSlot, axis: int) -> OutputSlot:
    """Give the size of an axis as an int64 scalar, which is a constant if the size is fixed."""
    size = input.info.shape[axis]
    return input.network.add_constant(np.int64(size)) if isinstance(size, int) else gather(shape_of(input), axis)


def positions(input: OutputSlot, axis: int) -> OutputSlot:
    """Give the int64 vector 0, 1, 2 and so on, as long as an axis."""
    return arange(0, axis_size(input, axis))
