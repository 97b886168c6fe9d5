"""Convolves each channel of bytes on its own, with a 32-bit lane for each channel.

for band of output rows, for share of the channels:        the tasks
    for block of channels:
        convert the band's input, with its padding, to words in scratch memory
        for row, for tile of columns:  sum the taps, add the bias, requantize, and store bytes
"""

from collections.abc import Iterable, Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers, byte_factor_type
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.integer.depthwise_words import ByteWords, FloatWords, Words
from netwright.backends.cpu.kernels.integer.packing import BytePacking, weight_steps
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
_MOST_UNROLLED_STEPS = 9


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
    is_symmetric: bool = True
    """Whether all of the weights' `signed_zero_points` are 0."""

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.window.channels * (self.window.taps + 8) * 2

    def _width(self, target: Target) -> int:
        return min(2, ceil_divide(self.window.channels, target.lanes)) * target.lanes

    def _takes_bytes(self, target: Target) -> bool:
        return byte_factor_type(target) is not None and self.is_symmetric and self.window.x.dilation == 1

    def packing(self, target: Target, zero_points: tuple[int, ...]) -> BlockPacking | BytePacking:
        """How weights with these zero points must be packed."""
        if self._takes_bytes(target):
            return BytePacking(zero_points, 1, self.window.y.taps, self._width(target), ByteWords.taps)
        return BlockPacking(zero_points, self._width(target))

    def emit(self, k: Kernel) -> None:
        window, y, x, width = self.window, self.window.y, self.window.x, self._width(k.target)
        tile, blocks = best_tile(x.count, 4), ceil_divide(window.channels, width)
        columns = span(x, parts(k, x.count, tile) * tile)
        rows = parts(k, y.count, parts(k, y.count, _LEAST_ROWS * y.dilation))
        bands, most_shares = parts(k, y.count, rows), min(window.channels // k.target.line_bytes, blocks)
        shares = greatest(k, least(k, quotient(k, TASKS, bands * window.batch), most_shares), 1)
        band = Elements(k.scratch(span(y, rows) * columns * width), np.int32)
        words = (ByteWords if self._takes_bytes(k.target) else FloatWords)(k, self.input)
        block_size = (words.header + y.taps * ceil_divide(x.taps, words.taps)) * width
        for task in k.tasks(window.batch * bands * shares):
            image, number, share = task.unravel((window.batch, bands, shares))
            top = number * rows
            height = (k.index(y.count) - top).minimum(rows)
            for block in k.range(share * blocks // shares, (share + 1) * blocks // shares):
                channel, weights = block * width, Elements(k.buffer(2), np.int32) + block * block_size
                for length in k.tile_length(channel, window.channels, width):
                    for row in k.range(0, y.span(height)):
                        line = band + row * (columns * width)
                        self._convert(k, words, line, columns, image, y.start(top) + row, channel, length)
                    biases = [self.finisher.bias(k, channel + offset) for offset, _ in k.vectors(length)]
                    starts = [words.start(bias, weights + n * k.lanes) for n, bias in enumerate(biases)]
                    write = self.finisher.writer(k, channel, length)
                    for row in k.range(0, height):
                        for column in k.range(0, x.count, tile):
                            corner = band + (row * (y.stride * columns) + column * x.stride) * width
                            totals = [[Accumulator(k, start) for _ in range(tile)] for start in starts]
                            self._add_products(k, words, totals, corner, columns, weights + words.header * width)
                            pixel = (image * y.count + top + row) * x.count + column
                            for n, place in self._places(k, column, tile):
                                pairs = zip(totals, biases, strict=True)
                                write(pixel + place, [words.sums(each[n].value, bias) for each, bias in pairs])

    def _places(self, k: Kernel, column: Index, tile: int) -> Iterator[tuple[int, Int]]:
        """Yield the positions to store of the tile at `column`, each with the one where it goes."""
        if isinstance(total := self.window.x.count, int):
            return ((n, n) for n in positions_below(k, column, total, tile))
        # LLVM would move each sum under its own condition, where it shares no loads with the others. So positions
        # beyond the row go to its last pixel, before that is written.
        last = total - 1 - column
        return ((n, last.minimum(n) if n else 0) for n in reversed(range(tile)))

    def _convert(
        self,
        k: Kernel,
        words: Words,
        line: Elements,
        columns: Int,
        image: Index,
        row: Index,
        channel: Index,
        length: int,
    ) -> None:
        """Write one padded row of a block of channels to `line`. It goes leftwards, as a word needs the next one."""
        window, width = self.window, self._width(k.target)
        start = least(k, window.x.before, columns)
        stop = least(k, start + window.x.size, columns)
        latest = [Accumulator(k, words.padding()) for _ in k.vectors(length)]

        def put(place: Elements, inputs: Iterable[Integers]) -> None:
            for n, (word, stored) in enumerate(zip(latest, inputs, strict=True)):
                word.value = words.word(stored, word.value)
                (place + n * k.lanes).store(word.value)

        has_data = row.within(window.y.size)
        for column in k.range(has_data.select(k.index(stop), 0), columns):
            for offset, _ in k.vectors(length):
                (line + column * width + offset).store(words.padding())
        with k.when(has_data):
            source = self.input.buffer(k, 1) + window.offset(image, row, k.index(0)) + channel
            for done, pixels in k.tiles(stop - start, 2):
                last = stop - start - 1 - done
                here, there = source + last * window.channels, line + (last + start) * width
                for n in range(pixels):
                    pixel = here + -n * window.channels
                    put(there + -n * width, [words.load(pixel + offset, count) for offset, count in k.vectors(length)])
            for done in k.range(0, start):
                put(line + (start - 1 - done) * width, [words.zero] * len(latest))

    def _add_products(
        self,
        k: Kernel,
        words: Words,
        sums: list[list[Accumulator]],
        corner: Elements,
        columns: Int,
        weights: Elements,
    ) -> None:
        y, x, width = self.window.y, self.window.x, self._width(k.target)
        steps = ceil_divide(x.taps, words.taps)
        for tap_y in range(y.taps) if y.taps * steps <= _MOST_UNROLLED_STEPS else k.range(0, y.taps):
            line, factors = corner + tap_y * (columns * (y.dilation * width)), weights + tap_y * (steps * width)
            for vector, totals in enumerate(sums):
                for step in range(steps):
                    factor = (factors + (step * width + vector * k.lanes)).load(k.lanes)
                    for n, total in enumerate(totals):
                        column = n * x.stride + step * words.taps * x.dilation
                        word = (line + (column * width + vector * k.lanes)).load(k.lanes)
                        total.value = words.multiply_add(total.value, word, factor)
