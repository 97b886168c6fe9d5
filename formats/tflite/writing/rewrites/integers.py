"""Integer arithmetic in the types that LiteRT's kernels have."""

import functools
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, BaseDescriptor, DataType, OutputSlot, dims
from netwright.formats.tflite.writing.bounds import bounds_of, fits
from netwright.formats.tflite.writing.registry import rewrites
from netwright.strategies.decompositions.helpers import as_type, folded, with_rank
from netwright.strategies.decompositions.registry import Results

_B = L.BinaryOperation
_HALF = 128
_DIVIDING = _B.DIVIDE, _B.FLOOR_DIVIDE, _B.MOD, _B.FMOD
_WHOLE_FROM_WHOLE = _B.ADD, _B.SUBTRACT, _B.MULTIPLY
_LONG_AXIS, _LONGEST_AXIS = 2**12, 2**24
"""How long all the named axes may be at once, and one of them alone."""
_ESTIMATES = 3
"""Each finds 20 bits of a quotient, which leaves a few for the last step."""
_OVERSTATED = 1 + 2.0**-21
"""More than the rounding errors of an estimate, so that it falls short and its product cannot overflow."""


def _computed_in(data_type: DataType, descriptor: BaseDescriptor, *inputs: OutputSlot) -> OutputSlot:
    return as_type(L.apply(descriptor, *(as_type(each, data_type) for each in inputs)), inputs[0].info.data_type)


@rewrites(L.ElementwiseBinaryDescriptor)
def division_in_int32(descriptor: L.ElementwiseBinaryDescriptor, *inputs: OutputSlot) -> OutputSlot | None:
    """No kernel divides int64, but most of it holds indices or sizes."""
    if descriptor.operation not in _DIVIDING or inputs[0].info.data_type is not DataType.INT64:
        return None
    return _computed_in(DataType.INT32, descriptor, *inputs) if all(map(_is_small, inputs)) else None


def _is_small(tensor: OutputSlot) -> bool:
    """Whether it fits int32, even when divided by -1. Sizes do, as those of a file, unless they are scaled far up."""
    highest = DataType.INT32.integer_range[1]
    if (values := tensor.info.elements) is not None and UNKNOWN not in values:
        names = set().union(*map(dims.names_in, values))
        extremes = [dict.fromkeys(names, _LONG_AXIS), *(dict.fromkeys(names, 1) | {n: _LONGEST_AXIS} for n in names)]
        sizes: Any = [dims.substitute(each, lengths) for each in values for lengths in extremes]
        if all(abs(size) <= highest for size in sizes):
            return True
    bounds = bounds_of(tensor)
    return bounds is not None and bounds.largest <= highest


@rewrites(L.ElementwiseBinaryDescriptor)
def long_division(
    descriptor: L.ElementwiseBinaryDescriptor, rest: OutputSlot, divisor: OutputSlot
) -> OutputSlot | None:
    """Exact for any int64: float32 estimates the quotient, and integers keep what is left to divide."""
    if descriptor.operation is not _B.FLOOR_DIVIDE or rest.info.data_type is not DataType.INT64:
        return None
    real, parts = as_type(divisor, DataType.FLOAT32), []
    larger = folded(real * _OVERSTATED)
    for _ in range(_ESTIMATES):
        parts.append(L.cast(L.cast(rest, DataType.FLOAT32) / larger, DataType.INT64))
        rest = rest - parts[-1] * divisor
    # This is a small multiple of the divisor, so rounding finds which.
    multiple = L.cast(rest, DataType.FLOAT32) - L.cast(rest % divisor, DataType.FLOAT32)
    return functools.reduce(L.add, parts, L.cast(L.round_even(multiple / real), DataType.INT64))


@rewrites(L.ElementwiseBinaryDescriptor)
def power_by_squaring(
    descriptor: L.ElementwiseBinaryDescriptor, base: OutputSlot, exponent: OutputSlot
) -> Results | None:
    stated = exponent.constant
    if descriptor.operation is not _B.POWER or base.info.data_type is not DataType.INT64 or stated is None:
        return None
    if stated.size != 1 or stated.item() < 1:
        return None
    result = base = with_rank(base, stated.ndim)
    for bit in f"{stated.item():b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


@rewrites(L.ElementwiseBinaryDescriptor, L.TransposeDescriptor)
def whole_floats_as_integers(descriptor: Any, *inputs: OutputSlot) -> OutputSlot | None:
    """No kernel computes in float64, which ONNX's integer operators are read into because it holds their sums."""
    if (
        inputs[0].info.data_type is not DataType.FLOAT64
        or getattr(descriptor, "operation", _B.ADD) not in _WHOLE_FROM_WHOLE
    ):
        return None
    tensors = [*inputs, L.apply(descriptor, *inputs)]
    for kind in (DataType.INT32, DataType.INT64):
        if all(fits(each, kind) for each in tensors):
            return _computed_in(kind, descriptor, *inputs)
    return None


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
    given = values.network.add_constant(np.int32(0)) if point is None else point
    return L.cast(values, DataType.INT32) - offset, L.cast(given, DataType.INT32) - offset


@rewrites(L.DynamicQuantizeDescriptor)
def dynamic_quantize_by_arithmetic(_: L.DynamicQuantizeDescriptor, input: OutputSlot) -> list[OutputSlot]:
    """Spread the input's range, widened to hold 0, over the 256 values of uint8."""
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
