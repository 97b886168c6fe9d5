"""Convolves each channel of bytes on its own. Short sums are exact in float32, whose multiply-add is one instruction.

for band of output rows, for share of the channels:        the tasks
    for block of channels:
        convert the band's input to float32 steps in scratch memory, where padding is zero
        for row, for tile of columns:  sum the taps, add the bias, requantize, and store bytes
"""

from collections.abc import Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int, Pointer
from netwright.backends.cpu.kernels.integer.packing import weight_steps
from netwright.backends.cpu.kernels.integer.requantization import MOST_STEPS, Encoding, Finisher
from netwright.backends.cpu.kernels.integer.tiling import (
    TASKS,
    best_tile,
    greatest,
    least,
    parts,
    positions_below,
    quotient,
    span,
)
from netwright.backends.cpu.kernels.window import Window
from netwright.core import Array, Dim

MOST_TAPS = 2**24 // MOST_STEPS**2
_LEAST_ROWS = 7  # neighbouring bands both convert the rows that they share
_MOST_UNROLLED_TAPS = 9


@attrs.frozen
class BlockPacking:
    """Packs weights [C, ...] as float32 steps [block, tap, `width` channels], filled up with zeros."""

    zero_points: tuple[int, ...]
    width: int

    def __call__(self, weights: Array) -> Array:
        steps = np.pad(weight_steps(weights, self.zero_points), [(0, -len(weights) % self.width), (0, 0)])
        return steps.reshape(-1, self.width, steps.shape[1]).swapaxes(1, 2).astype(np.float32)


@attrs.frozen
class IntegerDepthwise(KernelSpec):
    """The depthwise convolution of bytes.

    Buffers: the output, the input, the packed weights, and those of the input's encoding and the finisher.
    """

    window: Window
    input: Encoding
    finisher: Finisher

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.window.channels * (self.window.taps + 8) * 2

    def _width(self, target: Target) -> int:
        return min(2, ceil_divide(self.window.channels, target.lanes)) * target.lanes

    def packing(self, target: Target, zero_points: tuple[int, ...]) -> BlockPacking:
        """How weights with these zero points must be packed."""
        return BlockPacking(zero_points, self._width(target))

    def emit(self, k: Kernel) -> None:
        window, y, x, width = self.window, self.window.y, self.window.x, self._width(k.target)
        tile, blocks = best_tile(x.count, 4), ceil_divide(window.channels, width)
        columns = span(x, parts(k, x.count, tile) * tile)
        rows = parts(k, y.count, parts(k, y.count, _LEAST_ROWS * y.dilation))
        bands, most_shares = parts(k, y.count, rows), min(window.channels // k.target.line_bytes, blocks)
        shares = greatest(k, least(k, quotient(k, TASKS, bands * window.batch), most_shares), 1)
        band = k.scratch(span(y, rows) * columns * width)
        for task in k.tasks(window.batch * bands * shares):
            image, number, share = task.unravel((window.batch, bands, shares))
            top = number * rows
            height = (k.index(y.count) - top).minimum(rows)
            for block in k.range(share * blocks // shares, (share + 1) * blocks // shares):
                channel, weights = block * width, k.buffer(2) + block * (window.taps * width)
                for length in k.tile_length(channel, window.channels, width):
                    channels = [channel + offset for offset, _ in k.vectors(length)]
                    for row in k.range(0, y.span(height)):
                        line = band + row * (columns * width)
                        self._convert(k, line, columns, image, y.start(top) + row, channel, length)
                    for row in k.range(0, height):
                        for column in k.range(0, x.count, tile):
                            corner = band + (row * (y.stride * columns) + column * x.stride) * width
                            sums = [[k.variable(0) for _ in range(tile)] for _ in channels]
                            self._add_products(k, sums, corner, columns, weights)
                            biases = [self.finisher.bias(k, each) for each in channels]
                            write = self.finisher.writer(k, channel, length)
                            pixel = (image * y.count + top + row) * x.count + column
                            for n, place in self._places(k, column, tile):
                                totals = zip(sums, biases, strict=True)
                                write(pixel + place, [Integers.truncating(each[n].value) + b for each, b in totals])

    def _places(self, k: Kernel, column: Index, tile: int) -> Iterator[tuple[int, Int]]:
        """Yield the positions to store of the tile at `column`, each with the one where it goes."""
        if isinstance(total := self.window.x.count, int):
            return ((n, n) for n in positions_below(k, column, total, tile))
        # LLVM would move each sum under its own condition, where it shares no loads with the others. So positions
        # beyond the row go to its last pixel, before that is written.
        last = total - 1 - column
        return ((n, last.minimum(n) if n else 0) for n in reversed(range(tile)))

    def _convert(
        self, k: Kernel, line: Pointer, columns: Int, image: Index, row: Index, channel: Index, length: int
    ) -> None:
        """Write one padded row of a block of channels to `line`, as steps."""
        window, width = self.window, self._width(k.target)
        start = least(k, window.x.before, columns)
        stop = least(k, start + window.x.size, columns)

        def clear(first: Int, last: Int) -> None:
            for column in k.range(first, last):
                for offset, _ in k.vectors(length):
                    (line + column * width + offset).store(k.vector(0))

        has_data = row.within(window.y.size)
        with k.when(has_data):
            source = self.input.buffer(k, 1) + window.offset(image, row, k.index(0)) + channel
            zero = self.input.zero(k).repeated(k.lanes)
            clear(0, start)
            for first, pixels in k.tiles(stop - start, 2):
                here, there = source + first * window.channels, line + (first + start) * width
                for n in range(pixels):
                    for offset, count in k.vectors(length):
                        steps = (here + (n * window.channels + offset)).load(k.lanes, count, 32) - zero
                        (there + (n * width + offset)).store(steps.real())
            clear(stop, columns)
        with k.when(~has_data):
            clear(0, columns)

    def _add_products(
        self, k: Kernel, sums: list[list[Variable]], corner: Pointer, columns: Int, weights: Pointer
    ) -> None:
        y, x, width = self.window.y, self.window.x, self._width(k.target)
        is_small = self.window.taps <= _MOST_UNROLLED_TAPS
        for tap_y in range(y.taps) if is_small else k.range(0, y.taps):
            line, factors = corner + tap_y * (columns * (y.dilation * width)), weights + tap_y * (x.taps * width)
            for vector, totals in enumerate(sums):
                for tap_x in range(x.taps):
                    factor = (factors + (tap_x * width + vector * k.lanes)).load()
                    for n, total in enumerate(totals):
                        value = (line + ((n * x.stride + tap_x * x.dilation) * width + vector * k.lanes)).load()
                        total.value = value.multiply_add(factor, total.value)
