"""Works out, for one resampled axis, which input positions each output position reads, and with what weights."""

import math
from enum import auto

import attrs
import numpy as np

from netwright.core import Array, Choice, layer_type, require
from netwright.layers.requantization import RequantizingDescriptor

# ONNX Runtime takes a coordinate this close to a half for a tie.
_ONNX_TIE_TOLERANCE = 1e-6


class ResizeMethod(Choice):
    """How a value between input positions is found."""

    NEAREST = auto()
    """It is that of one neighbour."""
    BILINEAR = auto()
    """Linear along each resized axis, however many there are."""
    CUBIC = auto()
    """Keys' cubic convolution, of four neighbours along each resized axis."""


class NearestRounding(Choice):
    """How a source coordinate becomes an index."""

    FLOOR = auto()
    """It is rounded down."""
    CEIL = auto()
    """It is rounded up."""
    HALF_UP = auto()
    """To the nearest, and a tie upwards."""
    HALF_DOWN = auto()
    """To the nearest, and a tie downwards, which is ONNX's default."""


class CoordinateMode(Choice):
    """The source coordinate of output position `i`, where `step` is old size / new size."""

    ASYMMETRIC = auto()
    """i * step"""
    ALIGN_CORNERS = auto()
    """i * (old - 1) / (new - 1)"""
    HALF_PIXEL = auto()
    """(i + 0.5) * step - 0.5"""
    PYTORCH_HALF_PIXEL = auto()
    """As HALF_PIXEL, but 0 when the new size is 1."""
    HALF_PIXEL_SYMMETRIC = auto()
    """As HALF_PIXEL, but centred when a scale gives a fractional size."""
    TF_HALF_PIXEL_FOR_NN = auto()
    """(i + 0.5) * step"""
    ALIGN_CORNERS_HALF_PIXEL = auto()
    """(i + 0.5) * (old - 1) / (new - 1): TFLite's nearest neighbour with both flags."""
    TF_CROP_AND_RESIZE = auto()
    """Evenly over `roi`, with `extrapolation_value` outside the input."""

    @property
    def usual_rounding(self) -> NearestRounding:
        """The rounding that Arm NN and TFLite use with these coordinates."""
        floors = self in (CoordinateMode.ASYMMETRIC, CoordinateMode.TF_HALF_PIXEL_FOR_NN)
        return NearestRounding.FLOOR if floors else NearestRounding.HALF_UP


@attrs.frozen(eq=False)
class AxisSamples:
    """The table of one resized axis: position `i` is the sum of `input[indices[i]] * weights[i]`, unless `outside`."""

    indices: Array
    weights: Array
    outside: Array


@layer_type()
class SamplingDescriptor(RequantizingDescriptor):
    """The fields of Resize that say how an axis is resampled, and the tables that follow from them."""

    method: ResizeMethod = ResizeMethod.NEAREST
    coordinates: CoordinateMode = CoordinateMode.HALF_PIXEL
    """Where each output position lies in the input."""
    nearest_rounding: NearestRounding = NearestRounding.HALF_UP
    """How "nearest" turns a coordinate into an index."""
    divide_by_scale: bool = False
    """Whether float32 coordinates are divided by new / old, as in ONNX Runtime, rather than multiplied by old / new, as
    in Arm NN and TFLite. At a tie the two can pick different neighbours. A given scale always divides."""
    antialias: bool = False
    """Whether shrinking widens the filter to cover every input position. To match PyTorch, set `exclude_outside`
    too."""
    exclude_outside: bool = False
    """Whether positions beyond the edge lose their weight, rather than repeat the edge."""
    cubic_coefficient: float = -0.75
    """The parameter `a` of Keys' kernel."""
    roi: tuple[tuple[float, float], ...] | None = None
    """For TF_CROP_AND_RESIZE: the (start, end) of each resized axis, from 0 to 1."""
    extrapolation_value: float = 0.0
    """The result where `roi` lies outside the input."""

    def __attrs_post_init__(self) -> None:
        crops = self.coordinates is CoordinateMode.TF_CROP_AND_RESIZE
        require(crops == (self.roi is not None), "`roi` and the coordinates 'tf_crop_and_resize' go together")
        require(not self.antialias or self.method is not ResizeMethod.NEAREST, "'nearest' cannot antialias")

    @property
    def tie_tolerance(self) -> float:
        """How close to a half a coordinate must be to be rounded as the half is."""
        return _ONNX_TIE_TOLERANCE if self.divide_by_scale else 0

    def sample_axis(self, index: int, old: int, new: int, scale: float | None) -> AxisSamples:
        """The samples of the `index`th resized axis. `scale` is None when it is simply new / old."""
        if not new:
            return AxisSamples(np.zeros((0, 1), np.int64), np.zeros((0, 1)), np.zeros(0, bool))
        sources = self._source_coordinates(index, old, new, scale).astype(np.float64)
        outside = ((sources < 0) | (sources > old - 1)) & (self.roi is not None)
        if self.method is ResizeMethod.NEAREST:
            indices, weights = self._nearest(sources)[:, None], np.ones((new, 1))
        else:
            shrink = min(scale or new / old, 1) if self.antialias else 1
            reach = math.ceil((1 if self.method is ResizeMethod.BILINEAR else 2) / shrink)
            indices = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
            weights = self.filter(np.abs(indices - sources[:, None]) * shrink)
            if self.exclude_outside:
                weights = weights * ((indices >= 0) & (indices < old) | outside[:, None])
            weights = weights / weights.sum(axis=1, keepdims=True)
        return AxisSamples(indices.clip(0, old - 1).astype(np.int64), weights, outside)

    def _source_coordinates(self, index: int, old: int, new: int, scale: float | None) -> Array:
        f32, positions = np.float32, np.arange(new, dtype=np.float32)
        divides = self.divide_by_scale or scale is not None
        factor = f32(new) / f32(old) if scale is None else f32(scale)

        def stepped(values: Array) -> Array:
            return values / factor if divides else values * (f32(old) / f32(new))

        def between_corners(values: Array) -> Array:
            if new == 1:
                return stepped(values)
            return values * f32(old - 1) / f32(new - 1) if divides else values * (f32(old - 1) / f32(new - 1))

        match self.coordinates:
            case CoordinateMode.ASYMMETRIC:
                return stepped(positions)
            case CoordinateMode.ALIGN_CORNERS:
                return between_corners(positions)
            case CoordinateMode.ALIGN_CORNERS_HALF_PIXEL:
                return between_corners(positions + 0.5)
            case CoordinateMode.TF_HALF_PIXEL_FOR_NN:
                return stepped(positions + 0.5)
            case CoordinateMode.PYTORCH_HALF_PIXEL if new == 1:
                return positions
            case CoordinateMode.HALF_PIXEL | CoordinateMode.PYTORCH_HALF_PIXEL:
                return stepped(positions + 0.5) - 0.5
            case CoordinateMode.HALF_PIXEL_SYMMETRIC:
                offset = f32(old / 2) * (1 - f32(new) / (factor * f32(old)))
                return np.asarray(offset + stepped(positions.astype(np.float64) + 0.5) - 0.5, f32)
            case CoordinateMode.TF_CROP_AND_RESIZE:
                assert self.roi is not None
                start, end = map(f32, self.roi[index])
                if new == 1:
                    return np.asarray(positions + (start + end) / 2 * f32(old - 1))
                return np.asarray(start * f32(old - 1) + positions * (end - start) * f32(old - 1) / f32(new - 1))

    def _nearest(self, sources: Array) -> Array:
        half = 0.5 + self.tie_tolerance
        shift = {NearestRounding.HALF_UP: half, NearestRounding.HALF_DOWN: -half}.get(self.nearest_rounding, 0)
        downwards = self.nearest_rounding in (NearestRounding.FLOOR, NearestRounding.HALF_UP)
        return np.asarray((np.floor if downwards else np.ceil)(sources + shift))

    def filter(self, distance: Array) -> Array:
        """The weight of a position at this distance from the source coordinate."""
        if self.method is ResizeMethod.BILINEAR:
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient  # Keys' cubic convolution kernel
        near, far = np.polyval([a + 2, -(a + 3), 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        return np.select([distance <= 1, distance < 2], [near, far])
