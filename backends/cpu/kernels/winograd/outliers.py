"""Finds the tiles that Winograd's method would spoil, and computes them directly.

The transforms mix all the pixels of a tile's input, and rely on the unwanted ones cancelling afterwards. So every
output of the tile inherits a NaN or an infinity, and a rounding error in proportion to the tile's largest pixel,
whether its own window holds that pixel or not.

A pixel's magnitude here is the largest product that it can add to a sum:

    magnitude[y, x] = max over c of |input[y, x, c]| * max over o, i, j of |weights[o, i, j, c]|

A tile has an outlier if a magnitude is huge or NaN, or is far above the smallest one that is not zero. Pixels of zeros,
as in padding and sparse maps, do not count. Instead, a window that holds nothing else is given an exact sum of zero.
"""

import math
from collections.abc import Sequence

import numpy as np

from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.codegen.values import Index, Mask, Pointer, Vector
from netwright.backends.cpu.kernels.register_tile import accumulate
from netwright.core import Array

_LARGEST_RATIO = 64  # on photographs, a trained ResNet-18's tiles stay under 20
_LARGEST_MAGNITUDE = 2.0**40
# With these bounds, no input or weight overflows in a transform without passing the largest magnitude.
_LEAST_SCALE, _LARGEST_SCALE = 2.0**-80, 2.0**80
_QUAD = 4  # divides the pixels of every tile


def channel_scales(weights: Array) -> Array:
    """The largest weight on each input channel. One that cannot be transformed gives NaN, which no tile passes."""
    # The output channels go first, since NumPy is slow to reduce short inner axes, as the taps may be.
    peaks = np.maximum(weights.max(0), -weights.min(0)).max((0, 1))
    return np.where(peaks < _LARGEST_SCALE, np.maximum(peaks, _LEAST_SCALE), np.nan)


class OutlierCheck:
    """Examines the tiles of a block, and keeps the findings for each in scratch memory."""

    def __init__(self, k: Kernel, scales: Pointer, channels: int, side: int, taps: int, block: int) -> None:
        self._k, self._scales, self._channels, self._side, self._taps = k, scales, channels, side, taps
        self._span = side + taps - 1
        self._magnitudes = k.scratch(self._span**2)
        self._flags = k.scratch(block).with_lanes(1)
        self._masks = k.scratch(block * side**2)

    def measure(self, source: Pointer, stride: Index) -> None:
        """Find the magnitudes of a tile's input, whose rows are `stride` apart."""
        k, span = self._k, self._span
        for y in k.range(0, span):
            peaks, row = [k.variable(0) for _ in range(span)], source + y * stride
            for at, length in k.tiles(self._channels, k.lanes):
                pixel, scales = row + at, (self._scales + at).load(length)
                for x, peak in enumerate(peaks):
                    peak.value = peak.value.unsigned_maximum(abs((pixel + x * self._channels).load(length) * scales))
            magnitudes = self._magnitudes + y * span
            for x, peak in enumerate(peaks):
                (magnitudes + x).store(peak.value.unsigned_lane_maximum(), 1)

    def classify(self, tile: Index) -> None:
        """Record the findings for the tile that was measured last, under its number in the block."""
        k, span, side, quads = self._k, self._span, self._side, self._magnitudes.with_lanes(_QUAD)
        largest, limit = k.variable(quads.filled(0)), k.variable(quads.filled(_LARGEST_MAGNITUDE))
        for at in k.range(0, span**2, _QUAD):
            quad = (quads + at).load()
            largest.value = largest.value.unsigned_maximum(quad)
            limit.value = limit.value.minimum(quad.if_above(0, quad * _LARGEST_RATIO, math.inf))
        has_outlier = (~(largest.value.unsigned_lane_maximum() < limit.value)).any()
        (self._flags + tile).store(has_outlier.select(self._flags.filled(1), 0))
        for y in k.range(0, side):
            corners = self._magnitudes.with_lanes(side) + y * span
            seen = k.variable(corners.filled(0))
            for row in k.range(0, self._taps * span, span):
                for x in range(self._taps):
                    seen.value += (corners + row + x).load()
            (self._masks.with_lanes(side) + (tile * side + y) * side).store(seen.value.if_above(0, 1, 0))

    def has_outlier(self, tile: Index) -> Mask:
        """Whether the tile with this number in the block must be computed directly."""
        return ((self._flags + tile).load() > 0).any()

    def masked(self, sums: Sequence[Vector], tile: Index, y: Index) -> list[Vector]:
        """The sums of a row of outputs, with zero for each whose window holds only zeros."""
        masks = self._masks + (tile * self._side + y) * self._side
        # Adding 0 turns -0 into 0.
        return [total.multiply_add((masks + x).load(stride=0), 0) for x, total in enumerate(sums)]


class DirectTile:
    """Computes a tile's sums for one panel of output channels, in the order of the direct kernel.

    It reads the layer's own weights [O, taps, taps, I], whose strides are the kernel's four sizes, so that a path which
    is seldom taken needs no packed copy of them.
    """

    def __init__(
        self, k: Kernel, weights: Pointer, outputs: int, channels: int, side: int, taps: int, width: int
    ) -> None:
        self._k, self._weights, self._outputs, self._channels = k, weights.with_lanes(1), outputs, channels
        self._side, self._taps, self._width = side, taps, width
        self._panel, self._sums = k.scratch(taps**2 * channels * width), k.scratch(side**2 * width)

    def pack(self, panel: Index) -> None:
        """Copy a panel's weights to scratch memory. Columns past the last output channel repeat it."""
        k, width = self._k, self._width
        for step in k.range(0, self._taps**2 * self._channels):
            y, x, channel = step.unravel((self._taps, self._taps, self._channels))
            source = self._weights + (y * k.size(1) + x * k.size(2) + channel * k.size(3))
            for column in k.range(0, width):
                output = (panel * width + column).minimum(self._outputs - 1)
                (self._panel.with_lanes(1) + (step * width + column)).store((source + output * k.size(0)).load())

    def compute(self, source: Pointer, stride: Index) -> None:
        """Multiply a tile's input, whose rows are `stride` apart, by the panel that was packed last."""
        k, side, width, run = self._k, self._side, self._width, self._taps * self._channels
        for y in k.range(0, side):
            sums = [[k.variable(0) for _ in k.vectors(width)] for _ in range(side)]
            for tap in k.range(0, self._taps):
                first = source + (y + tap) * stride
                rows = [first + x * self._channels for x in range(side)]
                accumulate(k, sums, rows, self._panel + tap * (run * width), width, run, unroll=1)
            results = self._sums + y * (side * width)
            for slot, total in enumerate(total for row in sums for total in row):
                (results + slot * k.lanes).store(total.value)

    def sums(self, y: Index, column: Index) -> list[Vector]:
        """One vector of the panel's channels, for each output in a row of the tile that was computed last."""
        first = self._sums + (y * (self._side * self._width) + column)
        return [(first + x * self._width).load() for x in range(self._side)]
