"""Replaces bytes by their entries in tables of 256: one table for all, or one for each channel.

A vector is looked up in a single table, so for the second kind it must hold one channel of many pixels:

for tile of as many pixels as a vector has bytes:          the tasks
    for block of 16 channels:
        transpose the block, look up each channel in its table, and transpose it back
"""

from collections.abc import Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.tables import ENTRIES, look_up_lanes, looked_up
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.integer.elementwise import Stream
from netwright.backends.cpu.kernels.integer.tiling import parts
from netwright.core import Dim, dims

_BLOCK = 16
"""The bytes in 128 bits, within which shuffles are cheap on every processor."""
_SCALAR_TILE = 32
_SCALAR_UNROLL = 4


def _look_up_one(output: Elements, input: Elements, table: Elements) -> None:
    output.store((table + input.load(1, bits=64).first()).load(1))


@attrs.frozen
class LookUp(Stream):
    """Replaces each byte by its entry in the third buffer, a table of 256."""

    def emit(self, k: Kernel) -> None:
        output, input, table = (Elements(k.buffer(n), np.uint8) for n in range(3))
        lanes = look_up_lanes(k.target)
        for at, count in self._stretches(k, lanes or _SCALAR_UNROLL):
            if count == lanes:
                (output + at).store(looked_up((input + at).load(count), table, k.target))
                continue
            for n in range(count) if count <= _SCALAR_UNROLL else k.range(0, count):
                _look_up_one(output + at + n, input + at + n, table)


@attrs.frozen
class ChannelLookUp(KernelSpec):
    """Replaces each byte of [pixels, channels] by its entry in its channel's table.

    Buffers: the output, the input, the tables [any, 256], and the number of each channel's table, as int32.
    """

    pixels: Dim = attrs.field(eq=False)
    channels: int

    @property
    def sizes(self) -> tuple[Dim, ...]:
        return (self.pixels,)

    @property
    def cost(self) -> Dim:
        return dims.product([self.pixels, self.channels, STREAMING_COST])

    def emit(self, k: Kernel) -> None:
        lanes = look_up_lanes(k.target) if self.channels >= _BLOCK else None
        tile, pixels = lanes or _SCALAR_TILE, k.size(0)
        lines = Elements(k.scratch(_BLOCK * tile // 4), np.uint8)
        spare_output, spare_input = (Elements(k.scratch(tile * self.channels // 4), np.uint8) for _ in range(2))
        for task in k.tasks(parts(k, pixels, tile)):
            output, input = (Elements(k.buffer(n), np.uint8) + task * (tile * self.channels) for n in range(2))
            count = (pixels - task * tile).minimum(tile)
            if not lanes:
                self._look_up_singly(k, output, input, count)
                continue
            # A short tile goes through scratch memory, which has room for a whole one.
            is_short = count < tile
            with k.when(is_short):
                _copy(k, spare_input, input, count * self.channels, lanes)
            self._look_up_tile(
                k, spare_output.where(is_short, output), spare_input.where(is_short, input), lines, lanes
            )
            with k.when(is_short):
                _copy(k, output, spare_output, count * self.channels, lanes)

    def _table(self, k: Kernel, channel: Index) -> Elements:
        number = (Elements(k.buffer(3), np.int32) + channel).load(1).first()
        return Elements(k.buffer(2), np.uint8) + number * ENTRIES

    def _look_up_singly(self, k: Kernel, output: Elements, input: Elements, pixels: Index) -> None:
        for channel in k.range(0, self.channels):
            table = self._table(k, channel)
            for first, count in k.tiles(pixels, _SCALAR_UNROLL):
                at = first * self.channels + channel
                for n in range(count):
                    _look_up_one(output + at + n * self.channels, input + at + n * self.channels, table)

    def _look_up_tile(self, k: Kernel, output: Elements, input: Elements, lines: Elements, lanes: int) -> None:
        offsets = [[pixel * self.channels for pixel in range(n, lanes, _BLOCK)] for n in range(_BLOCK)]
        for start in k.range(0, self.channels, _BLOCK):
            first = start.minimum(self.channels - _BLOCK)  # the last block may overlap the one before
            source, destination = input + first, output + first
            rows = [Integers.joined([(source + at).load(_BLOCK) for at in each]) for each in offsets]
            for n, line in enumerate(_transposed(rows)):
                (lines + n * lanes).store(line)
            for channel in k.range(0, _BLOCK):
                place = lines + channel * lanes
                place.store(looked_up(place.load(lanes), self._table(k, first + channel), k.target))
            rows = _transposed([(lines + n * lanes).load(lanes) for n in range(_BLOCK)])
            for row, each in zip(rows, offsets, strict=True):
                for n, at in enumerate(each):
                    (destination + at).store(row.shuffled(range(n * _BLOCK, (n + 1) * _BLOCK)))


def _copy(k: Kernel, destination: Elements, source: Elements, length: Index, lanes: int) -> None:
    for at, count in k.tiles(length, lanes):
        (destination + at).store((source + at).load(count))


def _transposed(rows: Sequence[Integers]) -> list[Integers]:
    """Transpose each square of 16 by 16 bytes that lies side by side in 16 vectors, by interleaving four times."""
    lanes, half = rows[0].lanes, _BLOCK // 2
    low = [lane // _BLOCK * _BLOCK + lane % _BLOCK // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + half for lane in low]
    for _ in range(4):
        rows = [rows[n].shuffled(order, rows[n + half]) for n in range(half) for order in (low, high)]
    return list(rows)
