"""Converts between the numbers in files and the values that tensors store."""

import warnings
from pathlib import Path

import attrs
import numpy as np

from netwright.backends.reference.quantized import dequantize, quantize
from netwright.core import Array, DataType, Rounding, TensorInfo


@attrs.frozen
class Preparation:
    """How the numbers in input files are prepared.

    A pixel becomes `(pixel - mean) / scale`. Each has no value, one, or one for each channel.
    """

    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    quantize: bool = False
    """Whether the files of quantized inputs hold real numbers, and not the stored integers."""

    @property
    def normalizes(self) -> bool:
        """Whether a mean or a scale is given."""
        return bool(self.mean or self.scale)


def whole_range(data_type: DataType) -> tuple[int, int]:
    """Return the least and the greatest value of an integer type, or 0 and 1 for booleans."""
    return (0, 1) if data_type is DataType.BOOL else data_type.integer_range


def real_values(stored: Array, info: TensorInfo) -> Array:
    """Dequantize an array if its type is quantized."""
    return dequantize(stored, info) if info.quantization else stored


def quantized(real: Array, info: TensorInfo, path: Path) -> Array:
    """Quantize real numbers for an input, rounding as Arm NN does. Values beyond its range saturate, with a warning."""
    assert info.quantization
    scales, zero_points = info.quantization.arrays(real.ndim)
    stored = quantize(real, info, Rounding.HALF_AWAY)
    # A range is rarely centred: 1.0 is a whole step beyond the usual one for -1 to 1.
    if lost := np.count_nonzero(~(np.abs((stored - zero_points) * scales - real) <= 1.5 * scales)):
        warnings.warn(f"{path}: {lost:,} of {real.size:,} values lie beyond {info}, and were clipped", stacklevel=2)
    return stored
