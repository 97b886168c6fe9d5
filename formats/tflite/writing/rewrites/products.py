"""Exact sums of products of whole numbers, from LiteRT's float32 kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.tflite.writing.bounds import Bounds, bounds_of
from netwright.formats.tflite.writing.registry import rewrites
from netwright.strategies.decompositions.convolution import bias_behind
from netwright.strategies.decompositions.helpers import as_type, folded
from netwright.strategies.decompositions.registry import Priority, Results
from netwright.strategies.decompositions.sizes import are_fixed

_EXACT = 2**24
"""Up to here, float32 holds every whole number."""


@rewrites(
    L.ConvolutionDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.FullyConnectedDescriptor,
    L.BatchMatMulDescriptor,
    priority=Priority.FORMULA,
)
def digit_by_digit(descriptor: Any, input: OutputSlot, weights: OutputSlot, *bias: OutputSlot | None) -> Results | None:
    """The input is cut into digits so small that no sum is rounded, and the sums are put together as integers."""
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
    if largest <= base:
        return product(input)
    return _in_base(base, product, input // base, -(-largest // base)) * base + product(input % base)


def _gain(descriptor: Any, weights: OutputSlot) -> int | None:
    """The most that the weights of one result add up to, without their signs."""
    rank = weights.info.rank
    if isinstance(descriptor, L.BatchMatMulDescriptor):
        axes = [max(rank - 2 + descriptor.transpose_right, 0)]
    else:
        axes = [0, 1, 2] if isinstance(descriptor, L.DepthwiseConvolution2dDescriptor) else list(range(1, rank))
    sizes: Any = [weights.info.shape[axis] for axis in axes]
    if not (bounds := bounds_of(weights)) or not bounds.fit(DataType.FLOAT32) or not are_fixed(sizes):
        return None
    if weights.constant is None:
        return max(bounds.largest * int(math.prod(sizes)), 1)
    return int(np.abs(weights.constant.astype(np.int64)).sum(tuple(axes)).max(initial=1))
