"""Convolves bytes, with exact 32-bit sums of 16-bit products.

for band of output rows, for share of the panels:          the tasks
    widen the band's input to 16-bit steps in scratch memory, where padding is zero
    for panel, for row, for tile of pixels:
        sums = bias + the products over the window, two at a time where the processor can
        requantize the sums, and store them as bytes
"""

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers, products_per_lane
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.integer.requantization import Encoding, Requantizer
from netwright.backends.cpu.kernels.integer.tiling import (
    TASKS,
    best_tile,
    greatest,
    least,
    part_length,
    parts,
    positions_below,
    quotient,
    span,
)
from netwright.backends.cpu.kernels.register_tile import tile_heights
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.core import Array, Dim, dims

_MOST_PIXELS = 8
_FEW_PIXELS = 2
_UNROLL = 2
_FIRST_CACHE_SHARE = 12 * 1024


def weight_steps(weights: Array, zero_points: tuple[int, ...]) -> Array:
    """Subtract the zero points from weights [O, ...], giving 16-bit steps [O, all the rest]."""
    return weights.reshape(len(weights), -1) - np.array(zero_points, np.int16)[:, None]


@attrs.frozen
class PairPacking:
    """Packs weights [O, ...] as [group, panel, run, step, `width` outputs, `products`], filled up with zeros."""

    zero_points: tuple[int, ...]
    groups: int
    runs: int
    width: int
    products: int

    def __call__(self, weights: Array) -> Array:
        steps = weight_steps(weights, self.zero_points).reshape(self.groups, len(weights) // self.groups, self.runs, -1)
        _, outputs, _, run = steps.shape
        filled = np.pad(steps, [(0, 0), (0, -outputs % self.width), (0, 0), (0, -run % self.products)])
        split = filled.reshape(self.groups, -1, self.width, self.runs, ceil_divide(run, self.products), self.products)
        return split.transpose(0, 1, 3, 4, 2, 5)


@attrs.frozen
class IntegerConvolution(KernelSpec):
    """The convolution of bytes. Buffers: the output, the input, the packed weights, the requantizer's table.

    If the window is a single pixel, the pixels of all images are laid out in rows of one tile.
    """

    window: Window
    groups: int
    input: Encoding
    requantizer: Requantizer

    @property
    def cost(self) -> Dim:
        return dims.maximum(self.window.pixels, _MOST_PIXELS) * self._weight_count // 2

    @property
    def _weight_count(self) -> int:
        return self.requantizer.channels * self.window.taps * self.window.channels // self.groups

    @property
    def _is_pointwise(self) -> bool:
        return all(axis.taps == axis.stride == 1 and axis.size == axis.count for axis in (self.window.y, self.window.x))

    def _width(self, target: Target) -> int:
        most = 4 if target.registers >= 32 or self.window.pixels in range(_FEW_PIXELS + 1) else 2
        return min(most, ceil_divide(self.requantizer.channels // self.groups, target.lanes)) * target.lanes

    def packing(self, target: Target, zero_points: tuple[int, ...]) -> PairPacking:
        """How weights with these zero points must be packed."""
        runs = self.window.y.taps * self.window.runs(self.groups)[0]
        return PairPacking(zero_points, self.groups, runs, self._width(target), products_per_lane(target))

    def emit(self, k: Kernel) -> None:
        window, width, outputs = self.window, self._width(k.target), self.requantizer.channels
        vectors, group_outputs = width // k.lanes, outputs // self.groups
        # Beside the sums, registers hold a row of weights, an input and a product.
        most = max(1, min(_MOST_PIXELS, (k.target.registers - vectors - 2) // vectors))
        total = window.pixels if self._is_pointwise else window.x.count
        tile = best_tile(total, most)
        # No tile fits every named size, so a shorter one serves a last few pixels, or a batch of one.
        tiles = [tile] if isinstance(total, int) or tile <= _FEW_PIXELS else [tile, _FEW_PIXELS]
        if self._is_pointwise:
            height = ceil_divide(window.pixels, tile)
            window = Window(1, Axis(size=height, count=height), Axis(size=tile, count=tile), window.channels)
        y, x = window.y, window.x
        pitch = span(x, parts(k, x.count, tile) * tile) * window.channels
        group_panels = ceil_divide(group_outputs, width)
        panels = self.groups * group_panels
        rows, shares = self._division(k, window, pitch, panels)
        bands = parts(k, y.count, rows)
        band = Elements(k.scratch(span(y, rows) * pitch // 2 + 2), np.int16)
        table = Elements(k.buffer(3), np.int32)
        for task in k.tasks(window.batch * bands * shares):
            image, number, share = task.unravel((window.batch, bands, shares))
            top = number * rows
            height_here = (k.index(y.count) - top).minimum(rows)
            if self._is_pointwise:
                self._widen_pixels(k, band, top * tile, rows * tile)
            else:
                self._widen_rows(k, band, image, y.start(top), y.span(height_here), pitch)
            for panel in k.range(share * panels // shares, (share + 1) * panels // shares):
                group, within = panel.unravel((self.groups, group_panels)) if self.groups > 1 else (k.index(0), panel)
                channel, first = group * group_outputs + within * width, band + group * (window.channels // self.groups)
                for length in k.tile_length(within * width, group_outputs, width):
                    channels = [channel + offset for offset, _ in k.vectors(length)]
                    for row in k.range(0, height_here):
                        pixel = ((image * y.count + top) + row) * x.count
                        for column in k.range(0, x.count, tile):
                            corner = first + row * (y.stride * pitch) + column * (x.stride * window.channels)
                            start = pixel if self._is_pointwise else column
                            for pixels in tile_heights(k, total - start, tiles):
                                biases = [self.requantizer.bias(k, table, each) for each in channels]
                                sums = [[Accumulator(k, bias) for bias in biases] for _ in range(pixels)]
                                self._add_products(k, sums, corner, pitch, panel)
                                rescalers = [self.requantizer.rescaler(k, table, each) for each in channels]
                                output = self.requantizer.output.buffer(k, 0) + (pixel + column) * outputs + channel
                                for n in positions_below(k, start, total, pixels):
                                    steps = [scale(each.value) for scale, each in zip(rescalers, sums[n], strict=True)]
                                    self.requantizer.output.store(output + n * outputs, steps, length)

    def _division(self, k: Kernel, window: Window, pitch: Int, panels: int) -> tuple[Int, Int]:
        """The rows in a band, and the shares of panels. Each band reads all weights, so many want tall bands."""
        y, is_heavy = window.y, 2 * self._weight_count > k.target.cache_bytes // 4
        room = k.target.cache_bytes // 8 if is_heavy else _FIRST_CACHE_SHARE
        rows = greatest(k, quotient(k, room, pitch * (2 * y.stride)), max(y.span(1) // y.stride, 1))
        fewest = 1 if is_heavy else least(k, y.count, quotient(k, TASKS, window.batch))
        bands = greatest(k, parts(k, y.count, rows), fewest)
        shares = least(k, parts(k, TASKS, bands * window.batch), max(panels // 4, 1))
        return parts(k, y.count, bands), shares

    def _widen(self, k: Kernel, destination: Elements, source: Elements, length: Int) -> None:
        for start, stretch in k.tiles(length, 8 * k.lanes):
            for offset in range(0, stretch, 2 * k.lanes):
                count = min(2 * k.lanes, stretch - offset)
                steps = self.input.steps(source + start + offset, 2 * k.lanes, count, 16)
                (destination + start + offset).store(steps, count)

    def _widen_pixels(self, k: Kernel, band: Elements, first: Index, pixels: Int) -> None:
        channels = self.window.channels
        for length in part_length(k, first, self.window.pixels, pixels):
            self._widen(k, band, self.input.buffer(k, 1) + first * channels, length * channels)

    def _widen_rows(self, k: Kernel, band: Elements, image: Index, top: Index, rows: Index, pitch: Int) -> None:
        window = self.window
        start = least(k, window.x.before * window.channels, pitch)
        stop = least(k, start + window.x.size * window.channels, pitch)

        def clear(destination: Elements, length: Int) -> None:
            for at, count in k.tiles(length, 2 * k.lanes):
                (destination + at).store(Integers.of(k, 0, count, 16))

        for row in k.range(0, rows):
            line, has_data = band + row * pitch, (top + row).within(window.y.size)
            with k.when(has_data):
                source = self.input.buffer(k, 1) + window.offset(image, top + row, k.index(0))
                clear(line, start)
                self._widen(k, line + start, source, stop - start)
                clear(line + stop, pitch - stop)
            with k.when(~has_data):
                clear(line, pitch)

    def _add_products(
        self, k: Kernel, sums: list[list[Accumulator]], corner: Elements, pitch: Int, panel: Index
    ) -> None:
        y, x, channels = self.window.y, self.window.x, self.window.channels
        (runs, run), products = self.window.runs(self.groups), products_per_lane(k.target)
        # An odd run's last pair reads one element too many, whose weight is zero.
        steps, lanes, stride = ceil_divide(run, products), k.lanes * products, self._width(k.target) * products
        for tap_y in k.range(0, y.taps):
            for tap_x in k.range(0, runs):
                source = corner + tap_y * (y.dilation * pitch) + tap_x * (x.dilation * channels)
                weights = Elements(k.buffer(2), np.int16) + ((panel * y.taps + tap_y) * runs + tap_x) * (steps * stride)
                for start, length in k.tiles(steps, _UNROLL):
                    values, here = source + start * products, weights + start * stride
                    for step in range(length):
                        factors = [(here + (step * stride + n * lanes)).load(lanes) for n in range(len(sums[0]))]
                        for pixel, row in enumerate(sums):
                            at = values + (pixel * x.stride * channels + step * products)
                            value = at.viewed(f"i{2 * products}").load(k.lanes, 1).reinterpreted(16)
                            for factor, total in zip(factors, row, strict=True):
                                total.value = total.value.dot(value, factor, k.target)
