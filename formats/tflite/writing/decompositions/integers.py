"""Computes with whole numbers exactly, in the types that LiteRT's kernels have."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, BaseDescriptor, DataType, OutputSlot, dims
from netwright.formats.tflite.writing.bounds import Bounds, bounds_of, fits
from netwright.formats.tflite.writing.limits import UP_TO_32_BITS
from netwright.formats.tflite.writing.registry import decomposes
from netwright.layers.sizes import are_fixed
from netwright.strategies.decompositions.convolution import bias_behind
from netwright.strategies.decompositions.helpers import as_type, folded, with_rank
from netwright.strategies.decompositions.registry import Priority, Results

_B = L.BinaryOperation
_HALF = 128
_DIVIDING = _B.DIVIDE, _B.FLOOR_DIVIDE, _B.MOD, _B.FMOD
_WHOLE_FROM_WHOLE = _B.ADD, _B.SUBTRACT, _B.MULTIPLY
_LONG_AXIS, _LONGEST_AXIS = 2**12, 2**24
"""How long all the named axes may be at once, and one of them alone."""
_ESTIMATES = 3
"""Each estimate finds 20 bits of a quotient, which leaves a few for the last step."""
_OVERSTATED = 1 + 2.0**-21
"""More than the rounding errors of an estimate, so that it falls short and its product cannot overflow."""
_BITS = 32
_EXACT = 2**24
"""Up to here, float32 holds every whole number."""


def _computed_in(data_type: DataType, descriptor: BaseDescriptor, *inputs: OutputSlot) -> OutputSlot:
    return as_type(L.apply(descriptor, *(as_type(each, data_type) for each in inputs)), inputs[0].info.data_type)


@decomposes(L.ElementwiseBinaryDescriptor)
def division_in_int32(descriptor: L.ElementwiseBinaryDescriptor, *inputs: OutputSlot) -> OutputSlot | None:
    """Divide int64 in int32 if the values fit, as indices and sizes do. No kernel divides int64."""
    if descriptor.operation not in _DIVIDING or inputs[0].info.data_type is not DataType.INT64:
        return None
    return _computed_in(DataType.INT32, descriptor, *inputs) if all(map(_is_small, inputs)) else None


def _is_small(tensor: OutputSlot) -> bool:
    """Tell whether a tensor fits int32, even when divided by -1. Sizes do, unless they are scaled far up."""
    highest = DataType.INT32.integer_range[1]
    if (values := tensor.info.elements) is not None and UNKNOWN not in values:
        names = set().union(*map(dims.names_in, values))
        extremes = [dict.fromkeys(names, _LONG_AXIS), *(dict.fromkeys(names, 1) | {n: _LONGEST_AXIS} for n in names)]
        sizes: Any = [dims.substitute(each, lengths) for each in values for lengths in extremes]
        if all(abs(size) <= highest for size in sizes):
            return True
    bounds = bounds_of(tensor)
    return bounds is not None and bounds.largest <= highest


@decomposes(L.ElementwiseBinaryDescriptor)
def long_division(
    descriptor: L.ElementwiseBinaryDescriptor, rest: OutputSlot, divisor: OutputSlot
) -> OutputSlot | None:
    """Divide any int64 exactly: float32 estimates the quotient, and integers keep what is left to divide."""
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


@decomposes(L.ElementwiseBinaryDescriptor)
def power_by_squaring(
    descriptor: L.ElementwiseBinaryDescriptor, base: OutputSlot, exponent: OutputSlot
) -> Results | None:
    """Raise int64 to a constant positive power by squaring and multiplying."""
    stated = exponent.constant
    if descriptor.operation is not _B.POWER or base.info.data_type is not DataType.INT64 or stated is None:
        return None
    if stated.size != 1 or stated.item() < 1:
        return None
    result = base = with_rank(base, stated.ndim)
    for bit in f"{stated.item():b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


@decomposes(L.ElementwiseBinaryDescriptor, L.TransposeDescriptor)
def whole_floats_as_integers(descriptor: Any, *inputs: OutputSlot) -> OutputSlot | None:
    """Compute in integers a float64 layer whose values are whole.

    No kernel computes in float64, which ONNX's integer operators are read into because it holds their sums.
    """
    stays_whole = getattr(descriptor, "operation", _B.ADD) in _WHOLE_FROM_WHOLE
    if inputs[0].info.data_type is not DataType.FLOAT64 or not stays_whole:
        return None
    tensors = [*inputs, L.apply(descriptor, *inputs)]
    for kind in (DataType.INT32, DataType.INT64):
        if all(fits(each, kind) for each in tensors):
            return _computed_in(kind, descriptor, *inputs)
    return None


@decomposes(L.IntegerMatMulDescriptor)
def zero_points_behind(
    _: L.IntegerMatMulDescriptor, left: OutputSlot, right: OutputSlot, *points: OutputSlot | None
) -> OutputSlot | None:
    """Take the zero points out of an integer product, and subtract their share afterwards.

    `(a - p) @ (b - q)` is `a @ b - q * sum(a) - p * sum(b - q)`, with `a` and `b` in int8.
    """
    (a, p), (b, q) = _signed(left, points[0]), _signed(right, points[1])
    if (1, *p.info.shape)[-1] != 1 or (1, 1, *q.info.shape)[-2] != 1:
        return None
    rows, columns = L.reduce_sum(a, -1, keep_dims=True), L.reduce_sum(b - q, -2, keep_dims=True)
    return L.integer_matmul(L.cast(a, DataType.INT8), L.cast(b, DataType.INT8)) - q * rows - p * columns


def _signed(values: OutputSlot, point: OutputSlot | None) -> tuple[OutputSlot, OutputSlot]:
    """Return values and their zero point in int32, both moved into the range of int8."""
    offset = _HALF * (values.info.data_type is DataType.UINT8)
    given = values.network.add_constant(np.int32(0)) if point is None else point
    return L.cast(values, DataType.INT32) - offset, L.cast(given, DataType.INT32) - offset


@decomposes(L.BitwiseBinaryDescriptor)
def bits_by_arithmetic(descriptor: L.BitwiseBinaryDescriptor, *inputs: OutputSlot) -> Results | None:
    """Build And, Or and a left shift from arithmetic and the bit operations that LiteRT has: Xor and a right shift."""
    data_type, operation = inputs[0].info.data_type, descriptor.operation
    if data_type not in UP_TO_32_BITS:
        return None
    a, b = (slot if data_type is DataType.INT32 else L.cast(slot, DataType.INT32) for slot in inputs)
    if operation is L.BitwiseOperation.SHIFT_LEFT:
        factors = np.append(1 << np.arange(_BITS), 0).astype(np.int32)
        result = a * L.gather(factors, L.maximum(L.minimum(b, _BITS), -1))
    else:
        # a + b is (a ^ b) + 2 * (a & b). Taking the lowest bits apart keeps the sum in range.
        result = L.shift_right(a, 1) - L.shift_right(a ^ b, 1) + L.shift_right(b, 1) + (a % 2) * (b % 2)
        result = result ^ (a ^ b) if operation is L.BitwiseOperation.OR else result
    return result if data_type is DataType.INT32 else L.cast(result, data_type)


@decomposes(
    L.ConvolutionDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.FullyConnectedDescriptor,
    L.BatchMatMulDescriptor,
    priority=Priority.FORMULA,
)
def digit_by_digit(descriptor: Any, input: OutputSlot, weights: OutputSlot, *bias: OutputSlot | None) -> Results | None:
    """Compute a convolution or product of whole numbers exactly with float32 kernels.

    The input is cut into digits so small that no sum is rounded, and the sums are put together as integers.
    """
    data_type = input.info.data_type
    if data_type not in (DataType.FLOAT64, DataType.INT32, DataType.INT64):
        return None
    values, gain = bounds_of(input), _gain(descriptor, weights := folded(weights))
    if not values or not values.fit(DataType.INT32) or gain is None or gain > _EXACT // 2:
        return None
    if any(each is not None for each in bias):
        return bias_behind(descriptor, input, weights, *bias)
    base, reals = 2 ** ((_EXACT // gain).bit_length() - 1), as_type(weights, DataType.FLOAT32)
    total = Bounds(0, (values.largest + base) * gain if values.largest > base else _EXACT)
    if data_type.is_float and not total.fit(data_type):
        return None
    wide = DataType.INT32 if total.fit(DataType.INT32) else DataType.INT64

    def product(digits: OutputSlot) -> OutputSlot:
        return L.cast(L.apply(descriptor, L.cast(digits, DataType.FLOAT32), reals, *bias), wide)

    return as_type(_in_base(base, product, as_type(input, DataType.INT32), values.largest), data_type)


def _in_base(base: int, product: Callable[[OutputSlot], OutputSlot], input: OutputSlot, largest: int) -> OutputSlot:
    """Apply a linear function digit by digit: `f(x)` is `f(x // base) * base + f(x % base)`."""
    if largest <= base:
        return product(input)
    return _in_base(base, product, input // base, -(-largest // base)) * base + product(input % base)


def _gain(descriptor: Any, weights: OutputSlot) -> int | None:
    """Return the most that the magnitudes of one result's weights add up to, if that is known."""
    rank = weights.info.rank
    if isinstance(descriptor, L.BatchMatMulDescriptor):
        axes = [max(rank - 2 + descriptor.transpose_right, 0)]
    else:
        axes = [axis for axis in range(rank) if axis != descriptor.weighted_sum.output_axis]
    sizes: Any = [weights.info.shape[axis] for axis in axes]
    if not (bounds := bounds_of(weights)) or not bounds.fit(DataType.FLOAT32) or not are_fixed(sizes):
        return None
    if weights.constant is None:
        return max(bounds.largest * int(math.prod(sizes)), 1)
    return int(np.abs(weights.constant.astype(np.int64)).sum(tuple(axes)).max(initial=1))
