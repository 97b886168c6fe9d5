"""Describes how LiteRT's reference kernels round: results, the inputs of hybrid operators, and compared values."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point
from netwright.backends.reference.quantized import dequantize
from netwright.core import Array, DataType, OutputSlot, Rounding, TensorInfo


def rounding_for(operator: str, data_type: DataType) -> Rounding:
    """Return the rounding of a builtin operator, such as "CONV_2D", whose input has `data_type`."""
    if data_type.is_float or operator == "FULLY_CONNECTED":
        return Rounding.HALF_AWAY
    return Rounding.FIXED_POINT


def rounded(input: OutputSlot, axes: tuple[int, ...], asymmetric: bool) -> OutputSlot:
    """Add the layers that round floats to 8 bits and back, as a hybrid kernel does.

    The scale comes from the range of the values along `axes`.
    """
    if not asymmetric:
        extent = _nonzero(L.reduce_max(abs(input), axes, keep_dims=True))
        return _nearest(input * (127.0 / extent)) * (extent / 127.0)
    low = L.minimum(L.reduce_min(input, axes, keep_dims=True), 0.0)
    high = L.relu(L.reduce_max(input, axes, keep_dims=True))  # as the Optimizer leaves it, for the writer to recognize
    scale = _nonzero(high - low) / 255.0
    zero_point = _nearest(-128.0 - low / scale)
    return (L.bounded_relu(_nearest(input * (1.0 / scale) + zero_point), -128, 127) - zero_point) * scale


def _nonzero(extent: OutputSlot) -> OutputSlot:
    return L.where(L.equal(extent, 0.0), 1.0, extent)


def _nearest(values: OutputSlot) -> OutputSlot:
    """Round to whole numbers, with ties away from zero."""
    return L.sign(values) * L.floor(abs(values) + 0.5)


def is_8_bit(info: TensorInfo) -> bool:
    """Whether a tensor holds quantized bytes with a single scale."""
    return info.data_type.numpy.itemsize == 1 and info.quantization is not None and info.quantization.axis is None


def rounding_matters(left: TensorInfo, right: TensorInfo) -> bool:
    """Whether any two values of these 8-bit types compare otherwise after LiteRT's rounding than exactly."""
    exact = np.subtract.outer(*(dequantize(_every_value(info), info) for info in (left, right)))
    return not np.array_equal(
        np.sign(exact), np.sign(np.subtract.outer(comparison_table(left), comparison_table(right)))
    )


def comparison_table(info: TensorInfo) -> Array:
    """Return what LiteRT compares for each stored value of an 8-bit type: its real value, rounded to 256ths."""
    assert info.quantization
    steps = _every_value(info) - info.quantization.zero_point
    return fixed_point.rescale(steps << 8, info.quantization.scale)


def _every_value(info: TensorInfo) -> Array:
    low, high = info.data_type.integer_range
    return np.arange(low, high + 1)
