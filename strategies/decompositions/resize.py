"""Builds Resize from weighted sums of gathers, by the tables that the backends use or by computed ones."""

import functools
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, DataType, OutputSlot
from netwright.layers.sizes import are_fixed, size_scalar
from netwright.layers.tensor.shorthands import axis_size, typed_like
from netwright.layers.vision.interpolation import AxisSamples
from netwright.strategies.decompositions.helpers import (
    along,
    as_type,
    constant_like,
    expanded,
    folded,
    in_floats,
    is_quantized,
    picked,
)
from netwright.strategies.decompositions.interpolation import filtered_taps, nearest_positions, source_coordinates
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_Outside = OutputSlot | None
"""Which positions of an axis take the extrapolation value."""


@decomposes(L.ResizeDescriptor, priority=Priority.FORMULA, inexact="a wide filter is a long sum in float32")
def resize_by_gathering(
    descriptor: L.ResizeDescriptor, x: OutputSlot, size: OutputSlot | None, scales: OutputSlot | None
) -> Results | None:
    """Resample one axis at a time, by gathering the taps of each output position."""
    if descriptor.requantize:
        return None
    if descriptor.method is L.ResizeMethod.NEAREST:
        return _resampled(descriptor, x, size, scales)
    return in_floats(lambda _, wide: _resampled(descriptor, wide, size, scales))(descriptor, x)


def _resampled(
    descriptor: L.ResizeDescriptor, x: OutputSlot, size: OutputSlot | None, scales: OutputSlot | None
) -> OutputSlot | None:
    axes = descriptor.resized_axes(x.info.rank)
    factors = descriptor.scales if scales is None else scales.constant
    olds: Any = [x.info.shape[axis] for axis in axes]
    news: Any = [UNKNOWN] * len(axes)
    known: Any = [None] * len(axes)
    if factors is not None:
        news, known = descriptor.targets(olds, None, [float(each) for each in factors])
    elif wanted := (size.info.elements if size is not None else descriptor.size):
        news, known = descriptor.targets(olds, wanted, None)
    masks = {}
    for index, (axis, old, new, scale) in enumerate(zip(axes, olds, news, known, strict=True)):
        if are_fixed([old, new]):
            samples = descriptor.sample_axis(index, old, new, scale)
            x = _along_one_axis(x, axis, samples)
            masks[axis] = x.network.add_constant(samples.outside) if samples.outside.any() else None
        elif _can_be_computed(descriptor, scale, has_scales=scales is not None or factors is not None):
            factor = (
                x.network.add_constant(np.float32(scale))
                if scale
                else None
                if scales is None
                else L.gather(scales, index)
            )
            factor = None if factor is None else as_type(factor, DataType.FLOAT32)
            count = _new_size(x, axis, new, None if size is None else L.gather(size, index), factor)
            x, masks[axis] = _along_a_varying_axis(descriptor, x, index, count, factor, scale)
        else:
            return None
    for axis, outside in masks.items():
        if outside is not None:
            if is_quantized(x):
                return None
            x = L.where(along(outside, axis, x.info.rank), constant_like(x, descriptor.extrapolation_value), x)
    return x


def _can_be_computed(descriptor: L.ResizeDescriptor, scale: float | None, *, has_scales: bool) -> bool:
    """Tell whether layers can compute the taps in a run.

    They cannot do what the tables work out in float64, where that decides a size or a tie, nor a filter of varying
    width.
    """
    is_nearest = descriptor.method is L.ResizeMethod.NEAREST
    if is_nearest and descriptor.coordinates is L.CoordinateMode.HALF_PIXEL_SYMMETRIC:
        return False
    return (has_scales or descriptor.aspect is L.AspectPolicy.STRETCH) and not (descriptor.antialias and scale is None)


def _new_size(x: OutputSlot, axis: int, new: Any, given: OutputSlot | None, factor: OutputSlot | None) -> OutputSlot:
    if given is not None:
        return as_type(given, DataType.INT64)
    if factor is not None and new is UNKNOWN:
        return L.cast(as_type(axis_size(x, axis), DataType.FLOAT32) * factor, DataType.INT64)
    return size_scalar(x.network, new)


def _along_a_varying_axis(
    descriptor: L.ResizeDescriptor,
    x: OutputSlot,
    index: int,
    count: OutputSlot,
    factor: OutputSlot | None,
    scale: float | None,
) -> tuple[OutputSlot, _Outside]:
    """Resample an axis whose sizes are known only in a run.

    `factor` is the scale as a tensor, and `scale` as a number if it is constant.
    """
    axis, rank = descriptor.resized_axes(x.info.rank)[index], x.info.rank
    places, old, new = (as_type(each, DataType.FLOAT32) for each in (L.arange(0, count), axis_size(x, axis), count))
    points, last = source_coordinates(descriptor, index, places, old, new, factor), folded(old - 1)
    outside = (points < 0) | (points > last) if descriptor.roi else None

    def inside(positions: OutputSlot) -> OutputSlot:
        return L.minimum(L.maximum(positions, 0), last)

    if descriptor.method is L.ResizeMethod.NEAREST:
        return L.gather(x, L.cast(inside(nearest_positions(descriptor, points)), DataType.INT32), axis), outside
    column = expanded(inside(points) if descriptor.roi else points, [1])
    positions, weights = filtered_taps(descriptor, column, min(scale or 1, 1) if descriptor.antialias else 1)
    if descriptor.exclude_outside:
        weights = L.where(L.equal(inside(positions), positions), weights, 0)
    weights = typed_like(weights / L.reduce_sum(weights, 1, keep_dims=True), x)
    weights = expanded(weights, range(2, rank - axis + 1))
    taps = L.gather(x, L.cast(inside(positions), DataType.INT32), axis)
    # A tap without weight would turn an infinity into NaN.
    return L.reduce_sum(L.where(L.equal(weights, 0), 0, taps) * weights, axis + 1), outside


def _along_one_axis(x: OutputSlot, axis: int, samples: AxisSamples) -> OutputSlot:
    """Resample an axis by its table, with a Gather for each tap."""
    indices, weights = samples.indices.astype(np.int32), samples.weights.copy()
    # A tap without weight would turn an infinity into NaN, so it shares the work of the heaviest one.
    heaviest, unused = weights.argmax(1)[:, None], weights == 0
    shares = unused | (np.arange(weights.shape[1]) == heaviest)
    is_needed = ~unused.all(0) if len(weights) else np.ones(1, bool)
    share = np.take_along_axis(weights, heaviest, 1) / (shares & is_needed).sum(1, keepdims=True)
    indices = np.where(shares, np.take_along_axis(indices, heaviest, 1), indices)[:, is_needed]
    weights = np.where(shares, share, weights)[:, is_needed]
    if indices.shape[1] == 1:
        return picked(x, axis, indices[:, 0])
    taps = zip(indices.T, weights.T, strict=True)
    terms = [L.gather(x, index, axis) * along(constant_like(x, weight), axis, x.info.rank) for index, weight in taps]
    return functools.reduce(L.add, terms)
