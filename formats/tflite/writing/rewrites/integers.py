"""Integer arithmetic in the types that LiteRT's kernels have."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.writing.registry import rewrites

_HALF = 128


@rewrites(L.ElementwiseBinaryDescriptor)
def sizes_in_int32(descriptor: L.ElementwiseBinaryDescriptor, *inputs: OutputSlot) -> OutputSlot | None:
    """No kernel divides int64, but what follows from shapes fits int32, as the shapes of a file do."""
    low, high = DataType.INT32.integer_range
    if descriptor.operation is L.BinaryOperation.POWER or inputs[0].info.data_type is not DataType.INT64:
        return None
    for values in (each.info.elements for each in inputs):
        if values is None or any(isinstance(value, int) and not low <= value <= high for value in values):
            return None
    return L.cast(L.apply(descriptor, *(L.cast(each, DataType.INT32) for each in inputs)), DataType.INT64)


@rewrites(L.IntegerMatMulDescriptor)
def zero_points_behind(
    _: L.IntegerMatMulDescriptor, left: OutputSlot, right: OutputSlot, *points: OutputSlot | None
) -> OutputSlot | None:
    """`(a - p) @ (b - q)` is `a @ b - q * sum(a) - p * sum(b - q)`, with `a` and `b` in int8."""
    (a, p), (b, q) = _signed(left, points[0]), _signed(right, points[1])
    if (1, *p.info.shape)[-1] != 1 or (1, 1, *q.info.shape)[-2] != 1:
        return None
    rows, columns = L.reduce_sum(a, -1, keep_dims=True), L.reduce_sum(b - q, -2, keep_dims=True)
    return L.integer_matmul(L.cast(a, DataType.INT8), L.cast(b, DataType.INT8)) - q * rows - p * columns


def _signed(values: OutputSlot, point: OutputSlot | None) -> tuple[OutputSlot, OutputSlot]:
    """Both in int32, moved into the range of int8."""
    offset = _HALF * (values.info.data_type is DataType.UINT8)
    given = point or values.network.add_constant(np.int32(0))
    return L.cast(values, DataType.INT32) - offset, L.cast(given, DataType.INT32) - offset


@rewrites(L.DynamicQuantizeDescriptor)
def dynamic_quantize_by_arithmetic(_: L.DynamicQuantizeDescriptor, input: OutputSlot) -> list[OutputSlot]:
    low, high = L.minimum(L.reduce_min(input), 0.0), L.maximum(L.reduce_max(input), 0.0)
    step = (high - low) / 255.0
    scale = L.where(L.equal(step, 0.0), 1.0, step)
    point = L.bounded_relu(L.round_even(-low / scale), 0, 255)
    values = L.bounded_relu(L.round_even(input / scale) + point, 0, 255)
    return [L.cast(values, DataType.UINT8), scale, L.cast(point, DataType.UINT8)]


@rewrites(L.DequantizeDescriptor)
def dequantize_by_arithmetic(descriptor: L.DequantizeDescriptor, input: OutputSlot) -> OutputSlot | None:
    if descriptor.data_type in (DataType.FLOAT16, DataType.BFLOAT16):
        return L.cast(L.dequantize(input), descriptor.data_type)
    if not input.info.quantization or descriptor.data_type is not DataType.FLOAT32:
        return None
    scales, points = input.info.quantization.arrays(input.info.rank)
    return L.multiply(L.cast(L.cast(input, DataType.INT64) - points, DataType.FLOAT32), scales)
