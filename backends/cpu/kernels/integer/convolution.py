"""Convolves bytes, with exact 32-bit sums. `packing.py` explains the two kinds of product.

for band of output rows, for share of the panels:          the tasks
    copy the band's input, with its padding, to scratch memory: as 16-bit steps, or as the bytes that the target takes
    for panel, for row, for tile of pixels:
        sums = bias + the products over the window, two or four at a time where the processor can
        finish the sums, and store them
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers, byte_factor_type, products_per_lane
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.integer.packing import HEADER_STEPS, BytePacking, StepPacking
from netwright.backends.cpu.kernels.integer.requantization import Encoding, Finisher
from netwright.backends.cpu.kernels.integer.tiling import (
    TASKS,
    best_tile,
    greatest,
    least,
    part_length,
    parts,
    quotient,
    span,
)
from netwright.backends.cpu.kernels.register_tile import tile_heights
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.core import Dim, dims

_MOST_PIXELS = 8
_FEW_PIXELS = 2
_UNROLL = 2
_FIRST_CACHE_SHARE = 12 * 1024


class Factors:
    """Turns the input's bytes into what the target multiplies, which is of `dtype` and comes `products` to a sum."""

    def __init__(self, k: Kernel, input: Encoding) -> None:
        self._k, self._zero_point, byte_type = k, input.zero(k), byte_factor_type(k.target)
        self.are_bytes = byte_type is not None
        self.dtype = np.dtype(np.int8 if self.are_bytes else np.int16)
        self.products, self._bits = _products(k.target), 8 * self.dtype.itemsize
        # Flipping the top bit moves a byte to the other type's range.
        self.shift = byte_type.integer_range[0] - input.data_type.integer_range[0] if byte_type else 0
        self.zero = self._zero_point + self.shift if byte_type else Integers.of(k, 0, 1)
        """The factor that stands for zero, in one lane."""

    def copy(self, destination: Elements, source: Elements, length: Int) -> None:
        """Convert so many elements."""
        lanes = self._k.lanes * 32 // self._bits
        for start, stretch in self._k.tiles(length, 4 * lanes):
            for offset in range(0, stretch, lanes):
                count = min(lanes, stretch - offset)
                values = (source + start + offset).load(lanes, count, self._bits)
                values = values ^ -abs(self.shift) if self.are_bytes else values - self._zero_point.repeated(lanes, 16)
                (destination + start + offset).store(values, count)

    def clear(self, destination: Elements, length: Int) -> None:
        """Write so many elements of padding."""
        for at, count in self._k.tiles(length, self._k.lanes * 32 // self._bits):
            (destination + at).store(self.zero.repeated(count, self._bits))


def _products(target: Target) -> int:
    return 4 if byte_factor_type(target) else products_per_lane(target)


def tallest_tile(target: Target, vectors: int) -> int:
    """The most pixels whose sums stay in registers, beside a row of weights, an input and a product."""
    return max(1, min(_MOST_PIXELS, (target.registers - vectors - 2) // vectors))


def add_products(
    k: Kernel,
    sums: Sequence[Sequence[Accumulator]],
    source: Elements,
    pitch: int,
    weights: Elements,
    width: int,
    steps: int,
    prefetches: bool = False,
) -> None:
    """Add a run of `steps` to a tile of sums, whose pixels lie `pitch` apart, with weights from a panel of `width`.

    If it `prefetches`, it asks for the weights of the next run meanwhile.
    """
    products, itemsize = _products(k.target), weights.dtype.itemsize
    lanes, stride = k.lanes * products, width * products
    for start, length in k.tiles(steps, _UNROLL):
        values, here = source + start * products, weights + start * stride
        for offset in range(0, length * stride, k.target.line_bytes // itemsize) if prefetches else ():
            (here + (steps * stride + offset)).prefetch()
        for step in range(length):
            factors = [(here + (step * stride + n * lanes)).load(lanes) for n in range(len(sums[0]))]
            for pixel, row in enumerate(sums):
                at = values + (pixel * pitch + step * products)
                value = at.viewed(f"i{itemsize * products}").load(k.lanes, 1).reinterpreted(8 * itemsize)
                for factor, total in zip(factors, row, strict=True):
                    total.value = total.value.dot(value, factor, k.target)


@attrs.frozen
class IntegerConvolution(KernelSpec):
    """The convolution of bytes.

    Buffers: the output, the input, the packed weights, and those of the input's encoding and the finisher.
    If the window is a single pixel, the pixels of all images are laid out in rows of one tile.
    """

    window: Window
    groups: int
    input: Encoding
    finisher: Finisher
    is_symmetric: bool = True
    """Whether all of the weights' `signed_zero_points` are 0."""

    @property
    def cost(self) -> Dim:
        return dims.maximum(self.window.pixels, _MOST_PIXELS) * self._weight_count // 2

    @property
    def _weight_count(self) -> int:
        return self.finisher.channels * self.window.taps * self.window.channels // self.groups

    @property
    def _is_pointwise(self) -> bool:
        return all(axis.taps == axis.stride == 1 and axis.size == axis.count for axis in (self.window.y, self.window.x))

    def _width(self, target: Target) -> int:
        most = 4 if target.registers >= 32 or self.window.pixels in range(_FEW_PIXELS + 1) else 2
        return min(most, ceil_divide(self.finisher.channels // self.groups, target.lanes)) * target.lanes

    def _panel_size(self, target: Target) -> int:
        """The elements of one panel."""
        (runs, run), products = self.window.runs(self.groups), _products(target)
        steps = self.window.y.taps * runs * ceil_divide(run, products) + HEADER_STEPS * (products == 4)
        return steps * self._width(target) * products

    def packing(self, target: Target, zero_points: tuple[int, ...]) -> StepPacking:
        """How weights with these zero points must be packed."""
        runs = self.window.y.taps * self.window.runs(self.groups)[0]
        kind = BytePacking if byte_factor_type(target) else StepPacking
        return kind(zero_points, self.groups, runs, self._width(target), _products(target))

    def emit(self, k: Kernel) -> None:
        window, width, factors = self.window, self._width(k.target), Factors(k, self.input)
        vectors, group_outputs = width // k.lanes, self.finisher.channels // self.groups
        total = window.pixels if self._is_pointwise else window.x.count
        tile = best_tile(total, tallest_tile(k.target, vectors))
        # No tile fits every named size, so a shorter one serves a last few pixels, or a batch of one.
        tiles = [tile] if isinstance(total, int) or tile <= _FEW_PIXELS else [tile, _FEW_PIXELS]
        if self._is_pointwise:
            height = ceil_divide(window.pixels, tile)
            window = Window(1, Axis(size=height, count=height), Axis(size=tile, count=tile), window.channels)
        y, x = window.y, window.x
        columns = parts(k, x.count, tile) * tile
        pitch = span(x, columns) * window.channels
        group_panels, panel_size = ceil_divide(group_outputs, width), self._panel_size(k.target)
        panels = self.groups * group_panels
        rows, shares = self._division(k, window, pitch, panels, factors.dtype.itemsize)
        bands = parts(k, y.count, rows)
        band = Elements(k.scratch(span(y, rows) * pitch * factors.dtype.itemsize // 4 + 2), factors.dtype)
        weights, spilled = Elements(k.buffer(2), factors.dtype), Elements(k.scratch(tile * width), np.int32)
        needs_sums = factors.are_bytes and not self.is_symmetric
        input_sums = Elements(k.scratch(rows * columns), np.int32) if needs_sums else None
        for task in k.tasks(window.batch * bands * shares):
            image, number, share = task.unravel((window.batch, bands, shares))
            top, first_panel = number * rows, share * panels // shares
            height_here = (k.index(y.count) - top).minimum(rows)
            if self._is_pointwise:
                self._copy_pixels(k, factors, band, top * tile, rows * tile)
            else:
                self._copy_rows(k, factors, band, image, y.start(top), y.span(height_here), pitch)
            for panel in k.range(first_panel, (share + 1) * panels // shares):
                group, within = panel.unravel((self.groups, group_panels)) if self.groups > 1 else (k.index(0), panel)
                channel, first = group * group_outputs + within * width, band + group * (window.channels // self.groups)
                packed = weights + panel * panel_size
                if input_sums:
                    with k.when((within < 1) | (panel < first_panel + 1)):
                        ones = weights + panels * panel_size
                        for row, column, corner in self._corners(k, x, tile, first, height_here, pitch):
                            sums = [[Accumulator(k, Integers.of(k, 0))] for _ in range(tile)]
                            self._add_products(k, sums, corner, pitch, ones)
                            for n, (each,) in enumerate(sums):
                                (input_sums + (row * columns + column + n)).store(each.value, 1)
                for length in k.tile_length(within * width, group_outputs, width):
                    starts = [self._start(k, factors, packed, channel, offset) for offset, _ in k.vectors(length)]
                    for row, column, corner in self._corners(k, x, tile, first, height_here, pitch):
                        pixel = (image * y.count + top + row) * x.count + column
                        left = k.index(total) - (pixel if self._is_pointwise else column)
                        for pixels in tile_heights(k, left, tiles):
                            sums = [[Accumulator(k, start) for start in starts] for _ in range(pixels)]
                            self._add_products(k, sums, corner, pitch, packed)
                            for n, line in enumerate(sums):
                                for at, vector in enumerate(line):
                                    (spilled + (n * width + at * k.lanes)).store(vector.value)
                        # A loop over the spilled sums emits the finisher once, and leaves it the registers.
                        write = self.finisher.writer(k, channel, length)
                        for place in k.range(0, left.minimum(tile)):
                            own = input_sums and input_sums + (row * columns + column + place)
                            write(pixel + place, self._sums(k, spilled + place * width, packed, own, length))

    def _corners(
        self, k: Kernel, x: Axis, tile: int, band: Elements, rows: Index, pitch: Int
    ) -> Iterator[tuple[Index, Index, Elements]]:
        """Loop over a band's tiles, giving the row, the column, and where the first window starts."""
        for row in k.range(0, rows):
            line = band + row * (self.window.y.stride * pitch)
            for column in k.range(0, x.count, tile):
                yield row, column, line + column * (x.stride * self.window.channels)

    def _start(self, k: Kernel, factors: Factors, panel: Elements, channel: Index, offset: int) -> Integers:
        """What one vector of a panel's sums starts from."""
        bias = self.finisher.bias(k, channel + offset)
        if not factors.are_bytes:
            return bias
        return bias - (panel.viewed(np.int32) + offset).load(k.lanes) * factors.zero.repeated(k.lanes)

    def _sums(
        self, k: Kernel, spilled: Elements, panel: Elements, input_sum: Elements | None, length: int
    ) -> list[Integers]:
        """Load a pixel's sums, and take out what the weights' zero points have added."""
        zero_points, sums = panel.viewed(np.int32) + self._width(k.target), []
        for offset, _ in k.vectors(length):
            excess = (zero_points + offset).load(k.lanes) * input_sum.load(k.lanes, 1) if input_sum else 0
            sums.append((spilled + offset).load(k.lanes) - excess)
        return sums

    def _division(self, k: Kernel, window: Window, pitch: Int, panels: int, itemsize: int) -> tuple[Int, Int]:
        """The rows in a band, and the shares of panels. Each band reads all weights, so many want tall bands."""
        y, is_heavy = window.y, itemsize * self._weight_count > k.target.cache_bytes // 4
        room = k.target.cache_bytes // 8 if is_heavy else _FIRST_CACHE_SHARE
        rows = greatest(k, quotient(k, room, pitch * (itemsize * y.stride)), max(y.span(1) // y.stride, 1))
        fewest = 1 if is_heavy else least(k, y.count, quotient(k, TASKS, window.batch))
        bands = greatest(k, parts(k, y.count, rows), fewest)
        shares = least(k, parts(k, TASKS, bands * window.batch), max(panels // 4, 1))
        return parts(k, y.count, bands), shares

    def _copy_pixels(self, k: Kernel, factors: Factors, band: Elements, first: Index, pixels: Int) -> None:
        channels = self.window.channels
        for length in part_length(k, first, self.window.pixels, pixels):
            factors.copy(band, self.input.buffer(k, 1) + first * channels, length * channels)

    def _copy_rows(
        self, k: Kernel, factors: Factors, band: Elements, image: Index, top: Index, rows: Index, pitch: Int
    ) -> None:
        window = self.window
        start = least(k, window.x.before * window.channels, pitch)
        stop = least(k, start + window.x.size * window.channels, pitch)
        for row in k.range(0, rows):
            line, has_data = band + row * pitch, (top + row).within(window.y.size)
            with k.when(has_data):
                source = self.input.buffer(k, 1) + window.offset(image, top + row, k.index(0))
                factors.clear(line, start)
                factors.copy(line + start, source, stop - start)
                factors.clear(line + stop, pitch - stop)
            with k.when(~has_data):
                factors.clear(line, pitch)

    def _add_products(
        self, k: Kernel, sums: Sequence[Sequence[Accumulator]], corner: Elements, pitch: Int, panel: Elements
    ) -> None:
        y, x, channels, width = self.window.y, self.window.x, self.window.channels, self._width(k.target)
        (runs, run), products, itemsize = self.window.runs(self.groups), _products(k.target), panel.dtype.itemsize
        # A run's last step may read some elements too many, whose weights are zero.
        steps, stride = ceil_divide(run, products), width * products
        panel += HEADER_STEPS * stride * (itemsize == 1)
        for tap_y in k.range(0, y.taps):
            for tap_x in k.range(0, runs):
                source = corner + tap_y * (y.dilation * pitch) + tap_x * (x.dilation * channels)
                weights = panel + (tap_y * runs + tap_x) * (steps * stride)
                add_products(k, sums, source, x.stride * channels, weights, width, steps)
