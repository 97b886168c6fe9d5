"""Reads an image at computed points, with one Gather for all the pixels around them."""

import functools
import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.layers.sizes import reshaped, size_scalar, sizes_of
from netwright.layers.tensor.shorthands import axis_size, typed_like, widened
from netwright.layers.vision.interpolation import SamplingDescriptor
from netwright.strategies.decompositions.helpers import (
    along,
    as_type,
    clipped,
    expanded,
    folded,
    in_floats,
    padded,
    swapped,
)
from netwright.strategies.decompositions.interpolation import Taps, filtered_taps
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_FARTHEST = 2.0**40
"""As in CpuRef, infinity is merely far outside."""


@decomposes(
    L.GridSampleDescriptor, priority=Priority.FORMULA, inexact="cubic sampling at a point that is NaN can differ"
)
def grid_sample_by_gathering(sampling: L.GridSampleDescriptor, image: OutputSlot, grid: OutputSlot) -> Results | None:
    """Build an NHWC GridSample as a weighted sum of gathered pixels."""
    if sampling.layout is not L.DataLayout.NHWC or sampling.requantize or not grid.info.data_type.is_float:
        return None
    if sampling.method is L.ResizeMethod.NEAREST:
        return _sampled(sampling, image, widened(grid))
    return in_floats(_sampled)(sampling, image, grid)


def _sampled(sampling: L.GridSampleDescriptor, image: OutputSlot, grid: OutputSlot) -> OutputSlot:
    (batch, *sizes, channels), counts = sizes_of(image), sizes_of(grid)[1:-1]
    points, rank = reshaped(grid, [batch, math.prod(counts), len(sizes)]), len(sizes)
    places: Any = None
    factors = []
    for axis in range(rank):
        size = axis_size(image, axis + 1)
        pixels, weights = _taps(sampling, L.gather(points, [rank - 1 - axis], 2), as_type(size, grid.info.data_type))
        others = [2 + other for other in range(rank) if other != axis]  # the taps of each axis have their own
        index = expanded(L.cast(pixels, DataType.INT32), others)
        places = index if places is None else places * as_type(size, DataType.INT32) + index
        factors.append(expanded(weights, others))
    weights = functools.reduce(L.multiply, factors)
    # Taps without weight read a pixel of zeros after the last, since zero times infinity would be NaN.
    table = padded(reshaped(image, [batch, math.prod(sizes), channels]), [(0, 0), (0, 1), (0, 0)])
    zeros = as_type(size_scalar(image.network, math.prod(sizes)), DataType.INT32)
    values = L.gather(table, L.where(L.equal(weights, 0), zeros, places), 1, batch_dims=1)
    if sampling.method is not L.ResizeMethod.NEAREST:
        values = L.reduce_sum(values * expanded(typed_like(weights, values), [rank + 2]), range(2, rank + 2))
    return reshaped(values, [batch, *counts, channels])


def _taps(sampling: L.GridSampleDescriptor, units: OutputSlot, size: OutputSlot) -> Taps:
    """Find the pixels that points from -1 to 1 read along one axis, and their weights."""
    points = (units + 1) / 2 * (size - 1) if sampling.align_corners else ((units + 1) * size - 1) / 2
    is_number = L.equal(points, points)
    near = L.where(is_number, clipped(points, -_FARTHEST, _FARTHEST), 0)
    if sampling.method is L.ResizeMethod.NEAREST:
        pixels, weights = L.round_even(near), near * 0 + 1
    else:
        pixels, weights = filtered_taps(SamplingDescriptor(method=sampling.method), near)
    if sampling.padding is L.GridPadding.REFLECTION:
        period = folded(L.maximum((size - int(sampling.align_corners)) * 2, 1))
        phase = pixels % period
        pixels = L.minimum(phase, period - phase - int(not sampling.align_corners))
    inside = L.minimum(L.maximum(pixels, 0), folded(size - 1))
    if sampling.padding is L.GridPadding.ZEROS:
        weights = L.where(L.equal(inside, pixels), weights, 0)
    return Taps(inside, weights if sampling.method is L.ResizeMethod.NEAREST else L.where(is_number, weights, points))


@decomposes(L.AffineGridDescriptor, priority=Priority.FORMULA)
def affine_grid_as_a_product(grid: L.AffineGridDescriptor, matrices: OutputSlot, size: OutputSlot) -> Results:
    """Multiply the homogeneous coordinates of every pixel by the matrices."""
    wide, rank = widened(matrices), size.info.size
    assert isinstance(rank, int)
    shape = as_type(size, DataType.INT64)
    columns = []
    for axis in reversed(range(rank)):
        count = L.gather(shape, axis)
        steps, total = typed_like(L.arange(0, count), wide), typed_like(count, wide)
        units = steps * 2 / L.maximum(total - 1, 1) if grid.align_corners else (steps * 2 + 1) / total
        columns.append(L.broadcast_to(along(units - 1, axis, rank), shape))
    columns.append(L.fill(shape, np.ones((), wide.info.data_type.numpy)))
    points = folded(L.reshape(L.stack(columns, -1), (1, -1, rank + 1)))
    sizes = L.concat([L.shape_of(matrices, end=1), shape, [rank]], 0)
    return typed_like(L.reshape(points @ swapped(wide), folded(sizes)), matrices)
