"""Resize as weighted sums of gathers, from the tables that the backends use."""

import functools
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.writing.rewrites import Results, decomposes
from netwright.formats.writing.sizes import are_fixed
from netwright.formats.writing.steps import along, constant_like, in_floats, is_quantized, picked
from netwright.layers.sampling import AxisSamples


def _samples(descriptor: L.ResizeDescriptor, x: OutputSlot, scales: OutputSlot | None) -> dict[int, AxisSamples] | None:
    axes = descriptor.resized_axes(x.info.rank)
    sizes: Any = [x.info.shape[axis] for axis in axes]
    factors = scales.constant.tolist() if scales and scales.constant is not None else descriptor.scales
    if (descriptor.size is None and factors is None) or not are_fixed([*sizes, *(descriptor.size or ())]):
        return None
    targets: Any = descriptor.targets(sizes, descriptor.size, factors)
    return {axis: descriptor.sample_axis(i, sizes[i], targets[0][i], targets[1][i]) for i, axis in enumerate(axes)}


@decomposes(L.ResizeDescriptor)
def resize_by_gathering(
    descriptor: L.ResizeDescriptor, x: OutputSlot, _: Any, scales: OutputSlot | None
) -> Results | None:
    if descriptor.requantize or (tables := _samples(descriptor, x, scales)) is None:
        return None
    if descriptor.method is L.ResizeMethod.NEAREST:
        return _resampled(descriptor, x, tables)
    return in_floats(lambda _, wide: _resampled(descriptor, wide, tables))(descriptor, x)


def _resampled(descriptor: L.ResizeDescriptor, x: OutputSlot, tables: dict[int, AxisSamples]) -> OutputSlot | None:
    for axis, samples in tables.items():
        x = _along_one_axis(x, axis, samples)
    for axis, samples in tables.items():
        if samples.outside.any():
            if is_quantized(x):
                return None
            outside = along(x.network.add_constant(samples.outside), axis, x.info.rank)
            x = L.where(outside, constant_like(x, descriptor.extrapolation_value), x)
    return x


def _along_one_axis(x: OutputSlot, axis: int, samples: AxisSamples) -> OutputSlot:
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
