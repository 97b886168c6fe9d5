"""Reads images at positions that are themselves data."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout, mix_channels
from netwright.core import Array
from netwright.layers.vision.interpolation import SamplingDescriptor

# Coordinates are held to this before they become indices, so that infinity is merely far outside.
_FARTHEST = 2.0**40


@ref_workload(L.GridSampleDescriptor)
class RefGridSampleWorkload(RefWorkload[L.GridSampleDescriptor]):
    def compute(self, input: Array, grid: Array) -> Array:
        sampling, x = self.parameters, channels_last(input, self.parameters.layout)
        units = zip(np.moveaxis(grid, -1, 0)[::-1], x.shape[1:-1], strict=True)
        points = [(u + 1) / 2 * (n - 1) if sampling.align_corners else ((u + 1) * n - 1) / 2 for u, n in units]
        return in_layout(_read(x, points, sampling), sampling.layout)


@ref_workload(L.AffineGridDescriptor)
class RefAffineGridWorkload(RefWorkload[L.AffineGridDescriptor]):
    def compute(self, matrices: Array, size: Array) -> Array:
        aligned = self.parameters.align_corners
        axes = [np.linspace(-1, 1, n) if aligned else (2 * np.arange(n) + 1) / n - 1 for n in size.tolist()]
        points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size.tolist())], axis=-1)
        return np.asarray(np.einsum("...j,nij->n...i", points, matrices))


@ref_workload(L.DeformableConvolutionDescriptor)
class RefDeformableConvolutionWorkload(RefWorkload[L.DeformableConvolutionDescriptor]):
    def compute(self, input: Array, weights: Array, offsets: Array, bias: Array | None, mask: Array | None) -> Array:
        window, layout = self.parameters, self.parameters.layout
        x, kernels, offsets = (channels_last(each, layout) for each in (input, weights, offsets))
        kernel, pixels, parts = kernels.shape[1:-1], offsets.shape[:-1], window.offset_groups
        offsets = offsets.reshape(*pixels, parts, *kernel, len(kernel))
        masks = np.ones(offsets.shape[:-1], x.dtype) if mask is None else channels_last(mask, layout)
        masks = masks.reshape(*offsets.shape[:-1], 1)
        befores = [before for before, _ in window.pads(x.shape[1:-1], kernel)]
        corners = np.moveaxis(np.indices(pixels[1:]), 0, -1) * window.strides - befores
        total = np.zeros((*pixels, len(kernels)), x.dtype)
        for tap in np.ndindex(kernel):
            regular, seen = (corners + np.multiply(tap, window.dilations)).astype(x.dtype), []
            for part, channels in enumerate(np.split(x, parts, axis=-1)):
                at: Any = (..., part, *tap, slice(None))
                points = np.moveaxis(regular + offsets[at], -1, 0)
                seen.append(_read(channels, list(points), L.GridSampleDescriptor()) * masks[at])
            total += mix_channels(np.concatenate(seen, axis=-1), kernels[:, *tap], window.groups)
        return in_layout(total if bias is None else total + bias, layout)


def _read(x: Array, points: Sequence[Array], sampling: L.GridSampleDescriptor) -> Array:
    """Interpolate channels-last images at `points`: pixel coordinates [batch, ...] for each spatial axis."""
    images = np.arange(len(x)).reshape(-1, *[1] * (points[0].ndim - 1))
    total = np.zeros((*points[0].shape, x.shape[-1]), x.dtype)
    for corner in itertools.product(*(_taps(*axis, sampling) for axis in zip(points, x.shape[1:-1], strict=True))):
        weight = np.asarray(math.prod(weight for _, weight in corner), x.dtype)[..., None]
        total += np.where(weight == 0, weight, x[images, *(index for index, _ in corner)] * weight)
    return total


def _taps(points: Array, size: int, sampling: L.GridSampleDescriptor) -> list[tuple[Array, Array]]:
    """The pixels that `points` read along one axis, with their weights."""
    points = points.clip(-_FARTHEST, _FARTHEST)
    if sampling.method is L.ResizeMethod.NEAREST:
        taps = [(np.rint(points), np.ones_like(points))]
    else:
        reach = 1 if sampling.method is L.ResizeMethod.BILINEAR else 2
        weigh, low = SamplingDescriptor(method=sampling.method).filter, np.floor(points)
        taps = [(low + step, weigh(np.abs(points - low - step))) for step in range(1 - reach, reach + 1)]
    return [_inside(np.nan_to_num(pixel).astype(np.int64), weight, size, sampling) for pixel, weight in taps]


def _inside(index: Array, weight: Array, size: int, sampling: L.GridSampleDescriptor) -> tuple[Array, Array]:
    """Bring pixel indices into the image, and change their weights, as the padding says."""
    if sampling.padding is L.GridPadding.REFLECTION:
        period = max(2 * (size - sampling.align_corners), 1)
        index = index % period
        index = np.where(index < size, index, period - index - (not sampling.align_corners))
    elif sampling.padding is L.GridPadding.ZEROS:
        weight = weight * ((index >= 0) & (index < size))
    return index.clip(0, size - 1), weight
