"""Rids pooling of its padding, ceil mode, divisor or dilation."""

import functools
import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, OutputSlot, Shape, TensorInfo, dims
from netwright.layers.sizes import are_fixed, size_vector
from netwright.strategies.decompositions.convolution import Pairs, no_padding, padded_image, window_pads
from netwright.strategies.decompositions.helpers import constant_like, in_floats, is_quantized, sliced
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_A = L.PoolingAlgorithm
_MOST_SLICES = 256


def _sizes(pooling: L.PoolingDescriptor, input: OutputSlot) -> Shape:
    return pooling.layout.unpack(input.info.shape)[1]


def _reach(pooling: L.PoolingDescriptor, input: OutputSlot) -> Pairs:
    """Work out the padding that gives the same windows without ceil mode."""
    pads, spans = window_pads(pooling, _sizes(pooling, input), pooling.window), pooling.spans(pooling.window)
    if isinstance(pooling.padding, L.AutoPadding) or (not pooling.ceil_mode and _pads_are_short(pooling)):
        return pads
    counts = pooling.layout.unpack(pooling.infer(input.info).shape)[1]
    axes = zip(_sizes(pooling, input), counts, pooling.strides, spans, pads, strict=True)
    return tuple((pad[0], dims.maximum((n - 1) * step + span - size - pad[0], 0)) for size, n, step, span, pad in axes)


def _pads_are_short(pooling: L.PoolingDescriptor) -> bool:
    if isinstance(pooling.padding, L.AutoPadding):
        return True
    return all(max(pad) < span for pad, span in zip(pooling.padding, pooling.spans(pooling.window), strict=True))


def _divisors(pooling: L.PoolingDescriptor, input: OutputSlot, count_padding: bool) -> Array:
    """Count the elements that each window sees, ready to broadcast. The spatial sizes are fixed."""
    sizes: Any = _sizes(pooling, input)
    counts: Any = pooling.layout.unpack(pooling.infer(input.info).shape)[1]
    seen = []
    for axis, (before, after) in enumerate(pooling.pads(sizes, pooling.window)):
        starts = np.arange(counts[axis])[:, None] * pooling.strides[axis] - before
        taps = starts + np.arange(pooling.window[axis]) * pooling.dilations[axis]
        seen.append(((taps >= -before * count_padding) & (taps < sizes[axis] + after * count_padding)).sum(1))
    return np.reshape(functools.reduce(np.multiply.outer, seen), pooling.layout.pack(1, counts, 1))


def _corrected(pooling: L.PoolingDescriptor, input: OutputSlot, average: OutputSlot, used: Any) -> OutputSlot | None:
    """Rescale an average whose divisors were `used` to those that `pooling` asks for."""
    factors = used / np.maximum(_divisors(pooling, input, pooling.count_padding), 1)
    if np.all(factors == 1):
        return average
    if is_quantized(input):
        return None
    return average * constant_like(input, np.sqrt(factors) if pooling.algorithm is _A.L2 else factors)


def _lowest(info: TensorInfo) -> float:
    if info.data_type.is_float:
        return -math.inf
    low, quantization = info.data_type.integer_range[0], info.quantization
    return (low - quantization.zero_point) * quantization.scale if quantization else low


@decomposes(L.PoolingDescriptor, priority=Priority.PARTS)
def with_the_other_divisor(pooling: L.PoolingDescriptor, input: OutputSlot) -> Results | None:
    """Pool with the opposite `count_padding`, and correct the averages at the edges."""
    other = pooling.with_changes(count_padding=not pooling.count_padding)
    if pooling.algorithm is _A.MAX or pooling.padding == no_padding(pooling):
        return L.apply(other, input) if pooling.count_padding else None
    if not are_fixed(_sizes(pooling, input)) or (pooling.count_padding and not pooling.ceil_mode):
        return None  # a Pad in front does without a correction
    return _corrected(pooling, input, L.apply(other, input), _divisors(pooling, input, other.count_padding))


@decomposes(L.PoolingDescriptor, priority=Priority.PARTS)
def padding_before_pooling(pooling: L.PoolingDescriptor, input: OutputSlot) -> Results | None:
    """Move padding and ceil mode into a Pad, and correct the windows that reach into it."""
    plain = pooling.with_changes(padding=no_padding(pooling), ceil_mode=False, count_padding=False)
    if pooling.padding == plain.padding and not pooling.ceil_mode:
        return None
    reach, sizes, is_max = _reach(pooling, input), _sizes(pooling, input), pooling.algorithm is _A.MAX
    result = L.apply(plain, padded_image(pooling, input, reach, _lowest(input.info) if is_max else 0))
    if not is_max and pooling.count_padding and not pooling.ceil_mode:
        return result
    if are_fixed(sizes):
        if not is_max:
            return _corrected(pooling, input, result, math.prod(pooling.window))
        sees_data = _divisors(pooling, input, False) > 0
        return result if sees_data.all() else L.where(result.network.add_constant(sees_data), result, 0)
    if is_max and _pads_are_short(pooling) and (max(pooling.dilations) == 1 or pooling.padding == plain.padding):
        return result
    if is_quantized(input):
        return None
    ones = L.fill(size_vector(input.network, pooling.layout.pack(1, sizes, 1)), constant_like(input, 1))
    if pooling.count_padding and not is_max:
        pads = window_pads(pooling, sizes, pooling.window)
        ones = padded_image(pooling, ones, pads, 1)
        reach = tuple((0, after - pad[1]) for (_, after), pad in zip(reach, pads, strict=True))
    share = L.apply(plain, padded_image(pooling, ones, reach))
    if is_max:
        return L.where(share > 0, result, 0)
    return result / L.maximum(share, 0.5 / math.prod(pooling.window))


@decomposes(L.PoolingDescriptor, priority=Priority.PARTS)
@in_floats
def l2_from_the_average(pooling: L.PoolingDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Compute L2 pooling as sqrt(average(x * x))."""
    if pooling.algorithm is not _A.L2:
        return None
    return L.sqrt(L.apply(pooling.with_changes(algorithm=_A.AVERAGE), input * input))


def window_slices(tensor: OutputSlot, axis: int, size: int, stride: int = 1, dilation: int = 1) -> list[OutputSlot]:
    """Slice out what each position of an unpadded window sees as it slides along one axis."""
    if size == stride == 1:
        return [tensor]
    return [sliced(tensor, axis, tap * dilation, (tap + 1 - size) * dilation or None, stride) for tap in range(size)]


@decomposes(L.PoolingDescriptor, priority=Priority.PARTS)
def pooling_of_slices(pooling: L.PoolingDescriptor, input: OutputSlot) -> Results | None:
    """Pool without padding by combining shifted slices, one axis at a time."""
    is_plain = pooling.padding == no_padding(pooling) and not pooling.ceil_mode and not pooling.requantize
    if not is_plain or pooling.algorithm is _A.L2 or sum(pooling.window) > _MOST_SLICES:
        return None
    if pooling.algorithm is _A.MAX:
        return _combined(pooling, input)
    return in_floats(lambda _, x: _combined(pooling, x) / math.prod(pooling.window))(pooling, input)


def _combined(pooling: L.PoolingDescriptor, x: OutputSlot) -> OutputSlot:
    axes = pooling.layout.spatial_axes(x.info.rank)
    for geometry in zip(axes, pooling.window, pooling.strides, pooling.dilations, strict=True):
        x = functools.reduce(L.maximum if pooling.algorithm is _A.MAX else L.add, window_slices(x, *geometry))
    return x
