"""Register tiles of a product between some pixels of one row and a panel of weights."""

from collections.abc import Sequence

import attrs

from netwright.backends.cpu.language import Kernel, Variable, ceil_divide
from netwright.backends.cpu.target import Target
from netwright.backends.cpu.values import Pointer

_MOST_PIXELS = 8
_MOST_VECTORS = 4
_BUSY_SUMS = 9  # independent sums that hide the latency of a multiply-add
_UNROLL = 4


@attrs.frozen
class RowTile:
    pixels: int
    width: int
    """The output channels of a panel."""

    @staticmethod
    def best(target: Target, pixels: int, outputs: int) -> "RowTile":
        # Beside the sums, registers hold a row of weights and one input.
        tiles = [
            RowTile(height, vectors * target.lanes)
            for vectors in range(1, min(_MOST_VECTORS, ceil_divide(outputs, target.lanes)) + 1)
            for height in range(1, min(_MOST_PIXELS, pixels, (target.registers - vectors - 1) // vectors) + 1)
        ]
        return min(tiles, key=lambda tile: tile.cost(target, pixels, outputs))

    def cost(self, target: Target, pixels: int, outputs: int) -> float:
        """The time of a whole row for each input channel, in vector multiply-adds."""
        panels = [ceil_divide(min(self.width, outputs - at), target.lanes) for at in range(0, outputs, self.width)]
        each = sum(max(self.pixels * vectors, _BUSY_SUMS) + (self.pixels + vectors) / 8 for vectors in panels)
        return ceil_divide(pixels, self.pixels) * each

    def zeros(self, k: Kernel, length: int) -> list[list[Variable]]:
        """The sums of each pixel, for `length` output channels."""
        return [[k.variable(0) for _ in k.vectors(length)] for _ in range(self.pixels)]

    def accumulate(
        self, k: Kernel, sums: Sequence[Sequence[Variable]], inputs: Sequence[Pointer], panel: Pointer, depth: int
    ) -> None:
        for start, length in k.tiles(depth, _UNROLL):
            weights, sources = panel + start * self.width, [input + start for input in inputs]
            for step in range(length):
                factors = [(weights + (step * self.width + n * k.lanes)).load() for n in range(len(sums[0]))]
                for source, totals in zip(sources, sums, strict=True):
                    value = (source + step).load(stride=0)
                    for factor, total in zip(factors, totals, strict=True):
                        total.value = value.multiply_add(factor, total.value)
