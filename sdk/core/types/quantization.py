"""Describes how integers stand for real numbers: `real = (stored - zero_point) * scale`."""

import operator
from collections.abc import Callable, Sequence
from enum import auto

import attrs
import numpy as np
from numpy.typing import ArrayLike

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.types.choice import Choice
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.dims import Dim, differ


def _scales(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.asarray(values, np.float32).ravel().tolist())


def _zero_points(values: ArrayLike) -> tuple[int, ...]:
    array = np.asarray(values)
    require(array.dtype.kind in "iu", f"zero points are integers, not {array.dtype}")
    return tuple(array.ravel().tolist())


@attrs.frozen
class Quantization:
    """Says which real numbers a tensor's integers stand for: `(stored - zero_point) * scale`.

    Args:
        scales: One positive number, or one for each index of `axis`. They are rounded to float32, as in every format.
        zero_points: The stored integer for zero: one for all the scales, or one for each.
        axis: The axis along which the scales differ, counted from the front. None for a single scale.

    Example:
        >>> nw.TensorInfo((8, 3), "int8", nw.Quantization(0.5, -3))
        int8[8, 3] (scale 0.5, zero point -3)
    """

    scales: tuple[float, ...] = attrs.field(converter=_scales)
    zero_points: tuple[int, ...] = attrs.field(default=(0,), converter=_zero_points)
    axis: int | None = attrs.field(default=None, converter=attrs.converters.optional(operator.index))

    def __attrs_post_init__(self) -> None:
        count = len(self.scales)
        require(all(0 < scale < np.inf for scale in self.scales), "every scale must be positive and finite")
        if self.axis is None:
            require(count == 1, f"{count} scales need the axis that they belong to; pass axis=")
        if len(self.zero_points) == 1:
            object.__setattr__(self, "zero_points", self.zero_points * count)
        require(len(self.zero_points) == count, f"{len(self.zero_points)} zero points do not match {count} scales")

    @classmethod
    def spanning(cls, values: Array, data_type: DataType, axis: int | None = None) -> "Quantization":
        """The finest scales with which a type holds `values` and zero. A signed type is used symmetrically."""
        require(data_type.is_integer and data_type.numpy.itemsize <= 2, f"use 8 or 16-bit integers, not {data_type}")
        require(np.isfinite(values).all(), "NaN and infinity cannot be quantized; replace them")
        require(axis is None or -values.ndim <= axis < values.ndim, f"the values have no axis {axis}")
        axis = None if axis is None else axis % values.ndim
        others = tuple(each for each in range(values.ndim) if each != axis)
        low, high = values.min(others, initial=0), values.max(others, initial=0)
        is_signed, top = data_type.integer_range[0] < 0, data_type.integer_range[1]
        span = np.maximum(high, -low) if is_signed else high - low
        scales = np.where(span > 0, np.maximum(span / top, np.finfo(np.float32).tiny), 1)
        return cls(scales, 0 if is_signed else np.rint(-low / scales).astype(int), axis)

    def after(self, function: Callable[[Array], Array], shape: Sequence[int]) -> "Quantization":
        """The quantization of what `function` picks from an array of this shape, or moves in it."""
        if self.axis is None:
            return self
        numbers = np.arange(len(self.scales), dtype=np.int32).reshape(self.arrays(len(shape))[0].shape)
        moved = np.asarray(function(np.broadcast_to(numbers, shape)))
        varying = [axis for axis in range(moved.ndim) if np.diff(moved, axis=axis).any()]
        if len(varying) > 1:
            raise InvalidArgumentError("the scales would differ along several axes; use `dequantized()` values")
        axis = varying[0] if varying else None
        kept = moved[tuple(slice(None if each == axis else 1) for each in range(moved.ndim))] if moved.size else 0
        return Quantization(np.take(self.scales, kept), np.take(self.zero_points, kept), axis)

    @property
    def scale(self) -> float:
        """The only scale. It raises for a tensor that is quantized per axis."""
        require(self.axis is None, "the tensor is quantized per axis; read `scales`")
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        """The only zero point. It raises for a tensor that is quantized per axis."""
        require(self.axis is None, "the tensor is quantized per axis; read `zero_points`")
        return self.zero_points[0]

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """The float32 scales and int64 zero points, shaped to broadcast against a tensor of `rank`."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points).reshape(shape)

    def check(self, shape: Sequence[Dim], data_type: DataType) -> None:
        """Refuse a tensor that these parameters cannot describe."""
        require(data_type.is_integer, f"only integer types are quantized, not {data_type}")
        low, high = data_type.integer_range
        require(
            all(low <= point <= high for point in self.zero_points),
            f"a zero point lies outside the range of {data_type}, {low} to {high}",
        )
        if self.axis is not None:
            require(0 <= self.axis < len(shape), f"the quantization axis must be from 0 to {len(shape) - 1}")
            require(
                not differ(shape[self.axis], len(self.scales)),
                f"axis {self.axis} has size {shape[self.axis]}, but {len(self.scales)} scales",
            )

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scale:.7g}, zero point {self.zero_point}"
        return f"{len(self.scales)} scales on axis {self.axis}"


class Rounding(Choice):
    """How a layer turns its real result into a stored integer."""

    HALF_AWAY = auto()
    """Ties go away from zero, as in Arm NN."""
    HALF_EVEN = auto()
    """Ties go to the even neighbour, as in ONNX."""
    FIXED_POINT = auto()
    """LiteRT's integer arithmetic for the layer. Scales become 32-bit multipliers, whose products round twice.

    Where LiteRT has no such kernel, this is `HALF_AWAY`.
    """
    FIXED_POINT_ONCE = auto()
    """As `FIXED_POINT`, except that a weighted sum's product with its multiplier rounds once, ties upwards."""

    @property
    def is_fixed_point(self) -> bool:
        """Whether it follows LiteRT's integer arithmetic."""
        return self in (Rounding.FIXED_POINT, Rounding.FIXED_POINT_ONCE)


@attrs.frozen
class Requantization:
    """Says how a layer's real result becomes stored integers. Builders take it as `requantize`.

    Args:
        quantization: That of the output.
        data_type: The output's integer type. By default, the input's.
        rounding: Which runtime's rounding to follow.
    """

    quantization: Quantization
    data_type: DataType | None = attrs.field(default=None, converter=attrs.converters.optional(DataType))
    rounding: Rounding = attrs.field(default=Rounding.HALF_AWAY, converter=Rounding)

    def __str__(self) -> str:
        return f"({self.data_type or 'same type'}, {self.quantization}, {self.rounding})"
