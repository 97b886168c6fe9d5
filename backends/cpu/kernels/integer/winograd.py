"""Convolves bytes with a 3x3 window by Winograd's F(2x2, 3x3), which takes 16 products for a tile in place of 36.

It is exact. With the weights' transform doubled along each axis, every number is whole and the sums come out four times
too large. Transformed steps need 16 bits, so it serves the targets that cannot multiply bytes anyway.

for block of tiles, for share of the panels:               the tasks
    transform each tile's 4x4 inputs to 16 points in scratch memory
    for panel:
        for point, for a few tiles:  sum the products over the channels
        for tile:  transform its 16 sums to 2x2 outputs, finish them, and store them
"""

import itertools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers, byte_factor_type, products_per_lane
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.integer.convolution import add_products, tallest_tile
from netwright.backends.cpu.kernels.integer.packing import StepPacking, weight_steps
from netwright.backends.cpu.kernels.integer.requantization import MOST_STEPS, Encoding, Finisher
from netwright.backends.cpu.kernels.integer.tiling import TASKS, best_tile, least, parts
from netwright.backends.cpu.kernels.window import Window
from netwright.core import Array, Dim

_POINTS = 16
_DOUBLED_WEIGHT_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int16)
_MOST_CHANNELS = 2**31 // (4 * 9 * MOST_STEPS**2)
_LEAST_CHANNELS = 16  # with fewer on either side, the transforms cost more than they save
_LEAST_SIDE = 4
_GROUPS = 4
"""The register tiles in a block, which share a panel's weights while those are in the first cache."""
_VECTORS = 2
_SKEW = 32  # keeps the points of a tile in different sets of the cache


def _input_transform(d: Sequence[Integers]) -> list[Integers]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _output_transform(m: Sequence[Integers]) -> list[Integers]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _along_both_axes(
    transform: Callable[[Sequence[Integers]], list[Integers]], square: Sequence[Integers]
) -> list[Integers]:
    """Transform 4x4 values, which come and go row by row."""
    rows = [transform(square[start : start + 4]) for start in range(0, _POINTS, 4)]
    columns = map(transform, zip(*rows, strict=True))
    return [value for row in zip(*columns, strict=True) for value in row]


@attrs.frozen
class PointPacking(StepPacking):
    """Packs the transforms of weights [O, 3, 3, I], with a run for each point."""

    def __call__(self, weights: Array) -> Array:
        steps, g = weight_steps(weights, self.zero_points).reshape(weights.shape), _DOUBLED_WEIGHT_TRANSFORM
        points = np.einsum("pt,oti->opi", np.kron(g, g), steps.reshape(len(steps), 9, -1))
        return self._panels(points, self.groups, self.runs)


@attrs.frozen
class IntegerWinograd(KernelSpec):
    """The 3x3 convolution of bytes, with the buffers of `IntegerConvolution`."""

    window: Window
    input: Encoding
    finisher: Finisher

    @staticmethod
    def suits(window: Window, outputs: int, target: Target) -> bool:
        """Whether an ungrouped convolution can run so, and is faster for it."""
        return (
            byte_factor_type(target) is None
            and all(
                (a.taps, a.stride, a.dilation) == (3, 1, 1) and a.typical >= _LEAST_SIDE for a in (window.y, window.x)
            )
            and min(window.channels, outputs) >= _LEAST_CHANNELS
            and window.channels <= _MOST_CHANNELS
        )

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.window.channels * self.finisher.channels * 2

    def packing(self, target: Target, zero_points: tuple[int, ...]) -> PointPacking:
        """How weights with these zero points must be packed."""
        return PointPacking(zero_points, 1, _POINTS, _VECTORS * target.lanes, products_per_lane(target))

    def emit(self, k: Kernel) -> None:
        window, channels, outputs, width = self.window, self.window.channels, self.finisher.channels, _VECTORS * k.lanes
        grid = window.batch, parts(k, window.y.count, 2), parts(k, window.x.count, 2)
        tiles = grid[1] * grid[2] * grid[0]
        group = best_tile(tiles, tallest_tile(k.target, _VECTORS))
        block, panels = _GROUPS * group, ceil_divide(outputs, width)
        blocks, pitch = parts(k, tiles, block), block * channels + _SKEW
        shares = least(k, parts(k, TASKS, blocks), panels)
        steps = ceil_divide(channels, products := products_per_lane(k.target))
        is_heavy = 2 * _POINTS * channels * outputs > k.target.cache_bytes
        points = Elements(k.scratch(_POINTS * pitch // 2), np.int16)
        spilled = Elements(k.scratch(block * _POINTS * width), np.int32)
        padding = Elements(k.scratch(ceil_divide(channels, 4)), self.input.data_type.numpy)
        for task in k.tasks(blocks * shares):
            number, share = task.unravel((blocks, shares))
            first = number * block
            count = (k.index(tiles) - first).minimum(block)
            with k.when((share < 1) | (task < k.first_task() + 1)):  # or else the task before has done it
                for at, length in k.tiles(channels, 4 * k.lanes):
                    (padding + at).store(self.input.zero(k).repeated(length, 8))
                for tile in k.range(0, count):
                    self._transform_input(k, points + tile * channels, pitch, (first + tile).unravel(grid), padding)
            for panel in k.range(share * panels // shares, (share + 1) * panels // shares):
                for point in k.range(0, _POINTS):
                    weights = Elements(k.buffer(2), np.int16) + (panel * _POINTS + point) * (steps * products * width)
                    for tile in k.range(0, count, group):
                        sums = [[Accumulator(k, Integers.of(k, 0)) for _ in range(_VECTORS)] for _ in range(group)]
                        source = points + point * pitch + tile * channels
                        add_products(k, sums, source, channels, weights, width, steps, prefetches=is_heavy)
                        corner = spilled + (tile * _POINTS + point) * width
                        for n, vector in itertools.product(range(group), range(_VECTORS)):
                            (corner + (n * _POINTS * width + vector * k.lanes)).store(sums[n][vector].value)
                for length in k.tile_length(panel * width, outputs, width):
                    for tile in k.range(0, count):
                        place = (first + tile).unravel(grid)
                        self._finish(k, spilled + tile * (_POINTS * width), place, panel * width, length)

    def _transform_input(self, k: Kernel, points: Elements, pitch: Int, tile: list[Index], padding: Elements) -> None:
        """Write the points of the tile at [image, row, column], `pitch` apart. `padding` is a pixel of zero points."""
        window, (image, row, column), pixels = self.window, tile, []
        for down, across in itertools.product(range(4), repeat=2):
            y, x = window.y.start(row * 2) + down, window.x.start(column * 2) + across
            pixel = self.input.buffer(k, 1) + window.offset(image, y, x)
            pixels.append(pixel.where(y.within(window.y.size) & x.within(window.x.size), padding))
        for at, count in k.tiles(window.channels, 2 * k.lanes):
            zero = self.input.zero(k).repeated(2 * k.lanes, 16)
            steps = [(pixel + at).load(2 * k.lanes, count, 16) - zero for pixel in pixels]
            for point, values in enumerate(_along_both_axes(_input_transform, steps)):
                (points + at + point * pitch).store(values, count)

    def _finish(self, k: Kernel, sums: Elements, tile: list[Index], channel: Index, length: int) -> None:
        """Turn the sums of the tile at [image, row, column] into `length` channels of its outputs."""
        y, x, (image, row, column), width = self.window.y, self.window.x, tile, _VECTORS * k.lanes
        for offset, _ in k.vectors(length):
            points = [(sums + (point * width + offset)).load(k.lanes) for point in range(_POINTS)]
            bias = self.finisher.bias(k, channel + offset)
            for n, fourfold in enumerate(_along_both_axes(_output_transform, points)):
                (sums + (n * width + offset)).store((fourfold >> 2) + bias)
        # A loop over the outputs, which now lie where the first sums did, emits the finisher once.
        write = self.finisher.writer(k, channel, length)
        for down in k.range(0, (y.count - row * 2).minimum(2)):
            for across in k.range(0, (x.count - column * 2).minimum(2)):
                pixel = (image * y.count + row * 2 + down) * x.count + column * 2 + across
                line = sums + (down * 2 + across) * width
                write(pixel, [(line + offset).load(k.lanes) for offset, _ in k.vectors(length)])
