"""Sizes and emits the register tile at the heart of dense convolution: a few rows by one panel of columns.

for step in depth:
    factors = the vectors of panel[step]
    for row in rows:
        sums[row] += broadcast(row[step]) * factors
"""

import math
from collections.abc import Iterator, Sequence

import attrs

from netwright.backends.cpu.codegen.language import Kernel, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Pointer
from netwright.core import Dim

MOST_ROWS = 8  # each takes an address register
MOST_VECTORS = 4
_BUSY_SUMS = 9  # independent sums that hide the latency of a multiply-add
_UNROLL = 4


def tile_time(rows: int, vectors: int) -> float:
    """The time of one step of a tile, counted in multiply-adds of vectors. Its loads are nearly free."""
    return max(rows * vectors, _BUSY_SUMS) + (rows + vectors) / 8


def most_rows(target: Target, vectors: int) -> int:
    """The most rows that a tile of this width can have. Registers also hold a row of the panel and one factor."""
    return max(1, min(MOST_ROWS, (target.registers - vectors - 1) // vectors))


def tile_rows(target: Target, total: int, vectors: int) -> int:
    """The best height of the tiles that cover `total` rows."""
    most = max(1, min(most_rows(target, vectors), total))
    return min(range(most, 0, -1), key=lambda rows: ceil_divide(total, rows) * tile_time(rows, vectors))


def tile_heights(k: Kernel, rows: Index, heights: Sequence[int]) -> Iterator[int]:
    """Branch on the least of `heights`, which descend, that covers `rows`. If none does, it is the first."""
    if len(heights) == 1:
        yield heights[0]
        return
    for height, lower in zip(heights, [*heights[1:], 0], strict=True):
        with k.when(rows > lower if height == heights[0] else (rows - lower - 1).within(height - lower)):
            yield height


def accumulate(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    rows: Sequence[Pointer],
    panel: Pointer,
    width: int,
    depth: int,
    streams: Sequence[tuple[Pointer, int]] = (),
    unroll: int = _UNROLL,
) -> None:
    """Add the product of `rows`, of `depth` elements each, and `panel`, which is `depth` by `width`, to `sums`.

    Each of `streams` is where to prefetch meanwhile, and how many elements for each step.
    """
    for start, length in k.tiles(depth, unroll):
        weights, inputs = panel + start * width, [row + start for row in rows]
        for stream, pace in streams:
            for ahead in range(0, length * pace, k.target.line_bytes // 4):
                (stream + start * pace + ahead).prefetch()
        for step in range(length):
            factors = [(weights + (step * width + n * k.lanes)).load() for n in range(len(sums[0]))]
            for input, totals in zip(inputs, sums, strict=True):
                value = (input + step).load(stride=0)
                for factor, total in zip(factors, totals, strict=True):
                    total.value = value.multiply_add(factor, total.value)


@attrs.frozen
class RowTile:
    """The size of a tile that keeps to one row of an image: so many `pixels` by one panel."""

    pixels: int
    width: int
    """The output channels of a panel."""

    @staticmethod
    def best(target: Target, columns: Dim, outputs: int) -> "RowTile":
        """The fastest tile for a row of so many columns and output channels."""
        pixels = columns if isinstance(columns, int) else math.factorial(MOST_ROWS)  # which favours no height
        tiles = [
            RowTile(tile_rows(target, pixels, vectors), vectors * target.lanes)
            for vectors in range(1, min(MOST_VECTORS, ceil_divide(outputs, target.lanes)) + 1)
        ]
        return min(tiles, key=lambda tile: tile.cost(target, pixels, outputs))

    def cost(self, target: Target, pixels: int, outputs: int) -> float:
        """The time of a whole row for each input channel, in vector multiply-adds."""
        panels = [ceil_divide(min(self.width, outputs - at), target.lanes) for at in range(0, outputs, self.width)]
        each = sum(tile_time(self.pixels, vectors) for vectors in panels)
        return ceil_divide(pixels, self.pixels) * each

    def fitted(self, k: Kernel, columns: Dim, left: Index) -> Iterator["RowTile"]:
        """Branch on the tile for a row's `left` remaining pixels. If `columns` has a name, the last may be shorter."""
        heights = [self.pixels]
        while not isinstance(columns, int) and heights[-1] > 2 and heights[-1] * self.width > _BUSY_SUMS * k.lanes:
            heights.append(heights[-1] - 2)
        return (RowTile(height, self.width) for height in tile_heights(k, left, heights))

    def zeros(self, k: Kernel, length: int) -> list[list[Variable]]:
        """Start the sums of each pixel, for `length` output channels."""
        return [[k.variable(0) for _ in k.vectors(length)] for _ in range(self.pixels)]
