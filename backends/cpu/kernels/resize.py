"""Interpolates along two neighbouring axes, with taps and weights that come from tables.

for output row:                                  the tasks
    blend its input rows into one scratch row
    for column:  blend pixels of the scratch row into the output
"""

import functools
from collections.abc import Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Int, Pointer, Vector
from netwright.core import Array, Dim, Shape
from netwright.layers.vision.interpolation import AxisSamples

_MOST_UNROLLED_VECTORS = 4


def tap_table(samples: AxisSamples, stride: int) -> Array:
    """Tabulate an axis's samples: for each position and tap, an int32 offset and the bits of a float32 weight.

    A tap without weight must add nothing even to an infinity, so it takes a share of the heaviest tap instead.
    """
    heaviest = samples.weights.argmax(axis=1, keepdims=True)
    shares = (samples.weights == 0) | (np.arange(samples.weights.shape[1]) == heaviest)
    share = samples.weights.max(axis=1, keepdims=True) / shares.sum(axis=1, keepdims=True)
    indices = np.where(shares, np.take_along_axis(samples.indices, heaviest, 1), samples.indices)
    weights = np.where(shares, share, samples.weights).astype(np.float32)
    return np.stack([(indices * stride).astype(np.int32), weights.view(np.int32)], axis=-1)


@attrs.frozen
class Interpolate(KernelSpec):
    """Resizes images [images, height, width, channels].

    Buffers: the output, the input, and the `tap_table`s of the rows (in rows) and the columns (in elements).
    """

    images: Dim = attrs.field(eq=False)
    input_size: tuple[Dim, Dim] = attrs.field(eq=False)
    output_size: tuple[Dim, Dim] = attrs.field(eq=False)
    pitch: Dim = attrs.field(eq=False)
    """The elements from one pixel of the output to the next."""
    channels: Dim
    taps: tuple[int, int]

    @property
    def cost(self) -> Dim:
        return self.images * self.output_size[0] * self.output_size[1] * self.channels * 2 * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return self.images, self.input_size[0], self.input_size[1] * self.channels, *self.output_size, self.pitch

    def emit(self, k: Kernel) -> None:
        images, input_height, row_length, height, width, pitch = map(k.size, range(6))
        blended = k.scratch(row_length + k.lanes)
        for task in k.tasks(images * height):
            image = k.buffer(1) + task // height * input_height * row_length
            rows = [(image + row * row_length, weight) for row, weight in self._taps(k, 0, task % height)]
            for at, count in k.tiles(row_length, k.lanes):
                (blended + at).store(_blend(rows, at, count), count)
            for column in k.range(0, width):
                pixels = [(blended + offset, weight) for offset, weight in self._taps(k, 1, column)]
                self._pixel(k, k.buffer(0) + (task * width + column) * pitch, pixels)

    def _pixel(self, k: Kernel, output: Pointer, pixels: Sequence[tuple[Pointer, Vector]]) -> None:
        if not isinstance(self.channels, int):
            for start, length in k.tiles(self.channels, k.lanes):
                (output + start).store(_blend(pixels, start, k.lanes), length)
            return
        count = min(self.channels, k.lanes)
        last = self.channels - count
        is_short = self.channels <= _MOST_UNROLLED_VECTORS * k.lanes
        for at in range(0, last, count) if is_short else k.range(0, last, count):
            (output + at).store(_blend(pixels, at, k.lanes))
        (output + last).store(_blend(pixels, last, k.lanes), count)

    def _taps(self, k: Kernel, axis: int, position: Index) -> list[tuple[Index, Vector]]:
        entries = [(position * self.taps[axis] + tap) * 2 for tap in range(self.taps[axis])]
        offsets, weights = Bytes.of(k, 2 + axis), k.buffer(2 + axis) + 1
        return [((offsets + entry * 4).integer(4), (weights + entry).load(stride=0)) for entry in entries]


def _blend(taps: Sequence[tuple[Pointer, Vector]], at: Int, count: int) -> Vector:
    (first, factor), *others = (((source + at).load(count), weight) for source, weight in taps)
    return functools.reduce(lambda total, tap: tap[0].multiply_add(tap[1], total), others, first * factor)
