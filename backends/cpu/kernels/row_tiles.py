"""Register tiles of a product between some pixels of one row and a panel of weights."""

import attrs

from netwright.backends.cpu.codegen.language import Kernel, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.kernels.register_tile import tile_rows, tile_time

_MOST_VECTORS = 4


@attrs.frozen
class RowTile:
    pixels: int
    width: int
    """The output channels of a panel."""

    @staticmethod
    def best(target: Target, pixels: int, outputs: int) -> "RowTile":
        tiles = [
            RowTile(tile_rows(target, pixels, vectors), vectors * target.lanes)
            for vectors in range(1, min(_MOST_VECTORS, ceil_divide(outputs, target.lanes)) + 1)
        ]
        return min(tiles, key=lambda tile: tile.cost(target, pixels, outputs))

    def cost(self, target: Target, pixels: int, outputs: int) -> float:
        """The time of a whole row for each input channel, in vector multiply-adds."""
        panels = [ceil_divide(min(self.width, outputs - at), target.lanes) for at in range(0, outputs, self.width)]
        each = sum(tile_time(self.pixels, vectors) for vectors in panels)
        return ceil_divide(pixels, self.pixels) * each

    def zeros(self, k: Kernel, length: int) -> list[list[Variable]]:
        """The sums of each pixel, for `length` output channels."""
        return [[k.variable(0) for _ in k.vectors(length)] for _ in range(self.pixels)]
