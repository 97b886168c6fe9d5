"""Resizes quantized images bilinearly, as LiteRT does: uint8 in float32, and signed types in fixed point."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.core import Array, DataType, TensorInfo
from netwright.layers import CoordinateMode as C

FRACTION_BITS = 10
"""The bits after the point in the coordinates of a signed resize."""


def litert_has(resize: L.ResizeDescriptor, input: TensorInfo, output: TensorInfo) -> bool:
    """Whether LiteRT has an integer kernel for this layer."""
    return (
        (resize.method, len(resize.resized_axes(input.rank)), resize.antialias) == (L.ResizeMethod.BILINEAR, 2, False)
        and resize.coordinates in (C.ASYMMETRIC, C.ALIGN_CORNERS, C.HALF_PIXEL)
        and input.quantization == output.quantization
    )


@integer_kernel(L.ResizeDescriptor)
def resize(call: Call[L.ResizeDescriptor], x: Array, *_: Array | None) -> Array | None:
    parameters, zero_point = call.parameters, call.output_zero_point
    axes, mode = parameters.resized_axes(x.ndim), parameters.coordinates
    if not (call.inputs[0] and litert_has(parameters, call.inputs[0], call.output)):
        return None
    in_floats = call.output.data_type is DataType.UINT8
    stored = np.moveaxis(x + zero_point, axes, (-2, -1))
    stored = stored.astype(np.float32) if in_floats else stored
    rows, columns = (neighbours(x.shape[a], call.output.static_shape[a], mode, in_floats) for a in axes)
    total = sum(
        stored[..., row[:, None], column] * row_weight[:, None] * column_weight
        for column, column_weight in columns
        for row, row_weight in rows
    )
    result = np.trunc(total + 0.5) if in_floats else fp.rounding_shift_right(total, 2 * FRACTION_BITS)
    return np.moveaxis(result - zero_point, (-2, -1), axes)


def neighbours(old: int, new: int, mode: C, in_floats: bool) -> list[tuple[Array, Array]]:
    """The indices and weights of the samples before and after each output position."""
    span, steps = (old - 1, new - 1) if mode is C.ALIGN_CORNERS and new > 1 else (old, new)
    sources: Array
    if in_floats:
        one, half = 1, 0.5 if mode is C.HALF_PIXEL else 0
        sources = (np.arange(new, dtype=np.float32) + half) * (np.float32(span) / steps) - half
    else:
        one = 1 << FRACTION_BITS
        stride = (one * span + steps // 2) // steps
        sources = np.arange(new) * stride + (stride // 2 - one // 2 if mode is C.HALF_PIXEL else 0)
    before, after = (sources // one).clip(0, old - 1), (-(-sources // one)).clip(0, old - 1)
    fraction = sources - before * one
    return [(before.astype(np.int64), one - fraction), (after.astype(np.int64), fraction)]
