"""Computes in layers what `SamplingDescriptor.sample_axis` tabulates, for sizes or points known only in a run."""

import math
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.layers.tensor.shorthands import typed_like
from netwright.layers.vision.interpolation import SamplingDescriptor
from netwright.strategies.decompositions.helpers import constant_like, scaled

_C, _R = L.CoordinateMode, L.NearestRounding


class Taps(NamedTuple):
    """The positions that each point reads, along the last axis. They are floats, and may lie outside."""

    positions: OutputSlot
    weights: OutputSlot


def filtered_taps(sampling: SamplingDescriptor, points: OutputSlot, shrink: float = 1) -> Taps:
    """Find the taps of a linear or cubic filter at `points`, whose last axis has size 1.

    A `shrink` below 1 widens the filter.
    """
    is_linear = sampling.method is L.ResizeMethod.BILINEAR
    reach = math.ceil((1 if is_linear else 2) / shrink)
    below, steps = L.floor(points), constant_like(points, np.arange(1 - reach, reach + 1))
    distance = scaled(abs(points - below - steps), shrink)
    if is_linear:
        return Taps(below + steps, L.relu(1 - distance))
    a, rest = sampling.cubic_coefficient, L.relu(2 - distance)
    # Keys' kernel by its factors, so that it is exactly zero at 1 and 2.
    factor = L.where(distance <= 1, (distance * (a + 2) - 1) * distance - 1, rest * rest * a)
    return Taps(below + steps, (distance - 1) * factor)


def nearest_positions(sampling: SamplingDescriptor, points: OutputSlot) -> OutputSlot:
    """Round points to the positions that nearest-neighbour sampling reads."""
    rounding = sampling.nearest_rounding
    if rounding in (_R.FLOOR, _R.CEIL):
        return L.floor(points) if rounding is _R.FLOOR else L.ceil(points)
    below = L.floor(points)  # adding a half to the points would round
    rest = points - below - 0.5
    is_above = rest >= -sampling.tie_tolerance if rounding is _R.HALF_UP else rest > sampling.tie_tolerance
    return below + typed_like(is_above, points)


def source_coordinates(
    sampling: SamplingDescriptor,
    index: int,
    places: OutputSlot,
    old: OutputSlot,
    new: OutputSlot,
    scale: OutputSlot | None,
) -> OutputSlot:
    """Map the output positions `places` of the `index`th resized axis to coordinates in the input.

    The float32 steps are those of the tables, since their rounding decides ties.
    """
    divides, factor = sampling.divide_by_scale or scale is not None, new / old if scale is None else scale

    def stepped(values: OutputSlot) -> OutputSlot:
        return values / factor if divides else values * (old / new)

    def between_corners(values: OutputSlot) -> OutputSlot:
        gaps = L.maximum(new - 1, 1)
        return L.where(new > 1, values * (old - 1) / gaps if divides else values * ((old - 1) / gaps), stepped(values))

    match sampling.coordinates:
        case _C.ASYMMETRIC:
            return stepped(places)
        case _C.ALIGN_CORNERS:
            return between_corners(places)
        case _C.ALIGN_CORNERS_HALF_PIXEL:
            return between_corners(places + 0.5)
        case _C.TF_HALF_PIXEL_FOR_NN:
            return stepped(places + 0.5)
        case _C.HALF_PIXEL:
            return stepped(places + 0.5) - 0.5
        case _C.PYTORCH_HALF_PIXEL:
            return L.where(new > 1, stepped(places + 0.5) - 0.5, places)
        case _C.HALF_PIXEL_SYMMETRIC:
            return old / 2 * (1 - new / (factor * old)) + stepped(places + 0.5) - 0.5
        case _C.TF_CROP_AND_RESIZE:
            assert sampling.roi is not None
            start, end = map(np.float32, sampling.roi[index])
            spread = (old - 1) * float(start) + places * float(end - start) * (old - 1) / L.maximum(new - 1, 1)
            return L.where(new > 1, spread, (old - 1) * float((start + end) / 2))
