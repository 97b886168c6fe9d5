"""Converts between stored integers and the real numbers that they stand for."""

from typing import Any

import numpy as np

from netwright.core import Array, DataType, Rounding, TensorInfo


def dequantize(stored: Array, info: TensorInfo) -> Array:
    """Return `(stored - zero_point) * scale` in float32."""
    assert info.quantization
    scales, zero_points = info.quantization.arrays(stored.ndim)
    real = np.empty_like(stored, np.float32)
    np.subtract(stored, zero_points, out=real, casting="unsafe")  # exact, with no whole array of int64 between
    return np.multiply(real, scales, out=real)


def quantize(real: Array, info: TensorInfo, rounding: Rounding) -> Array:
    """Return `round(real / scale) + zero_point`, saturated to the type of `info`. NaN becomes the zero point."""
    assert info.quantization
    scales, zero_points = info.quantization.arrays(real.ndim)
    steps = rounded(np.nan_to_num(real / scales), rounding)
    return saturate(steps + zero_points, info.data_type)


def rounded(values: Array, rounding: Rounding) -> Array:
    """Round to whole numbers in float64. Ties go away from zero, unless `rounding` is HALF_EVEN."""
    values = np.asarray(values, np.float64)
    if rounding is Rounding.HALF_EVEN:
        return np.asarray(np.rint(values))
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))


def saturate(values: Array, data_type: DataType) -> Array:
    """Convert whole numbers to an integer type, clipping those that lie outside its range."""
    return np.asarray(np.clip(values, *data_type.integer_range)).astype(data_type.numpy)


def stored_zero(info: TensorInfo) -> Array:
    """The stored value that stands for the real number 0."""
    return np.array(info.quantization.zero_points[0] if info.quantization else 0, info.data_type.numpy)


def exact_float_type(largest: int) -> type[np.floating[Any]]:
    """The narrowest float that holds every integer up to `largest`, so that BLAS can sum integers exactly."""
    return np.float32 if largest <= 2**24 else np.float64
