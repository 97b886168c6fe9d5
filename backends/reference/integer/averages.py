"""Pooling, reducing, resizing and joining quantized tensors, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.backends.reference.quantized import rounded
from netwright.core import Array, DataType, Rounding
from netwright.layers import CoordinateMode as C

_FRACTION_BITS = 10
"""Of the coordinates of a signed bilinear resize."""


def mean_multiplier(ratio: float, count: int) -> fp.Multiplier:
    """`ratio / count`, where the division rounds the significand down."""
    significand, shift = map(int, fp.quantize_multiplier(ratio))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return fp.Multiplier((significand << extra) // count, shift - extra)


@integer_kernel(L.ReduceDescriptor)
def reduce(call: Call[L.ReduceDescriptor], x: Array) -> Array | None:
    parameters = call.parameters
    if parameters.operation not in (L.ReduceOperation.SUM, L.ReduceOperation.MEAN):
        return None
    sums = np.asarray(x.sum(parameters.reduced_axes(x.ndim), keepdims=parameters.keep_dims))
    count = x.size // sums.size if parameters.operation is L.ReduceOperation.MEAN else 1
    return fp.multiply(sums, mean_multiplier(call.ratio, count))


@integer_kernel(L.PoolingDescriptor)
def pool(call: Call[L.PoolingDescriptor], x: Array) -> Array | None:
    """The stored values are averaged, so a tie goes away from 0 and not from the zero point."""
    if call.parameters.algorithm is not L.PoolingAlgorithm.AVERAGE or call.quantization() != call.output.quantization:
        return None
    means = call.compute(x.astype(np.float64)) + call.output_zero_point
    return rounded(means, Rounding.HALF_AWAY) - call.output_zero_point


@integer_kernel(L.OriginsDescriptor)
def concat(call: Call[L.OriginsDescriptor], *inputs: Array) -> Array:
    def rescaled(index: int, x: Array) -> Array:
        if call.quantization(index) == call.output.quantization:
            return x.astype(np.float64)
        zero_point, ratio = call.quantization(index).zero_point, call.scale(index) * (1 / call.output_scale)
        return rounded((x + zero_point).astype(np.float32) * ratio - zero_point * ratio, Rounding.HALF_AWAY)

    return np.asarray(call.compute(*(rescaled(index, x) for index, x in enumerate(inputs))))


@integer_kernel(L.ResizeDescriptor)
def resize(call: Call[L.ResizeDescriptor], x: Array, *_: Array | None) -> Array | None:
    parameters, zero_point = call.parameters, call.output_zero_point
    axes, mode = parameters.resized_axes(x.ndim), parameters.coordinates
    if (
        (parameters.method, len(axes), parameters.antialias) != (L.ResizeMethod.BILINEAR, 2, False)
        or mode not in (C.ASYMMETRIC, C.ALIGN_CORNERS, C.HALF_PIXEL)
        or call.quantization() != call.output.quantization
    ):
        return None
    in_floats = call.output.data_type is DataType.UINT8
    stored = np.moveaxis(x + zero_point, axes, (-2, -1))
    stored = stored.astype(np.float32) if in_floats else stored
    rows, columns = (_neighbours(x.shape[a], call.output.static_shape[a], mode, in_floats) for a in axes)
    total = sum(
        stored[..., row[:, None], column] * row_weight[:, None] * column_weight
        for column, column_weight in columns
        for row, row_weight in rows
    )
    result = np.trunc(total + 0.5) if in_floats else fp.rounding_shift_right(total, 2 * _FRACTION_BITS)
    return np.moveaxis(result - zero_point, (-2, -1), axes)


def _neighbours(old: int, new: int, mode: C, in_floats: bool) -> list[tuple[Array, Array]]:
    """The indices and weights of the samples before and after each output position."""
    span, steps = (old - 1, new - 1) if mode is C.ALIGN_CORNERS and new > 1 else (old, new)
    sources: Array
    if in_floats:
        one, half = 1, 0.5 if mode is C.HALF_PIXEL else 0
        sources = (np.arange(new, dtype=np.float32) + half) * (np.float32(span) / steps) - half
    else:
        one = 1 << _FRACTION_BITS
        stride = (one * span + steps // 2) // steps
        sources = np.arange(new) * stride + (stride // 2 - one // 2 if mode is C.HALF_PIXEL else 0)
    before, after = (sources // one).clip(0, old - 1), (-(-sources // one)).clip(0, old - 1)
    fraction = sources - before * one
    return [(before.astype(np.int64), one - fraction), (after.astype(np.int64), fraction)]
