"""Emits what matrix products and attention share: strided matrices, copies of them, and a tile of run-time depth."""

from collections.abc import Iterator

import attrs

from netwright.backends.cpu.codegen.halves import HalfPointer
from netwright.backends.cpu.codegen.language import Kernel, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int, Mask, Pointer, Vector, transposed_square
from netwright.backends.cpu.kernels.register_tile import most_rows, tile_heights
from netwright.core import Dim

_UNROLL = 4
_PREFETCH_LINES = 32


@attrs.frozen(eq=False)
class Matrix:
    """A matrix in memory, whose element [i, j] lies at `start + i * row_step + j * column_step`."""

    start: Pointer
    row_step: Int
    column_step: Int = 1

    @staticmethod
    def dense(start: Pointer, rows: Int, columns: Int, is_stored_transposed: bool) -> "Matrix":
        """A matrix without gaps, stored row by row, or column by column if `is_stored_transposed`."""
        return Matrix(start, 1, rows) if is_stored_transposed else Matrix(start, columns)

    @property
    def transposed(self) -> "Matrix":
        """The same memory, with rows and columns exchanged."""
        return Matrix(self.start, self.column_step, self.row_step)

    def at(self, row: Int, column: Int = 0) -> "Matrix":
        """The part of the matrix from that element on."""
        return attrs.evolve(self, start=self.start + row * self.row_step + column * self.column_step)


def _runs(k: Kernel, total: Int, size: int) -> Iterator[tuple[Index, int]]:
    """Loop like `k.tiles`, but over a total that may be known only at run time. Its remainder then comes one by one."""
    if isinstance(total, int):
        yield from k.tiles(total, size)
        return
    whole = total // size * size
    yield from ((start, size) for start in k.range(0, whole, size))
    yield from ((start, 1) for start in k.range(whole, total))


def copy_rows(k: Kernel, target: Matrix, source: Matrix, rows: Int, columns: Int) -> None:
    """Copy between matrices whose rows are both contiguous."""
    for row in k.range(0, rows):
        for column, count in _runs(k, columns, k.lanes):
            value = source.at(row, column).start.load(count, stride=int(count > 1))
            target.at(row, column).start.store(value, count)


def copy_transposed(k: Kernel, target: Matrix, source: Matrix, rows: Int, columns: Int) -> None:
    """Copy the source's `rows` to the target's columns. The rows of both are contiguous."""
    whole_rows, whole_columns = rows // k.lanes * k.lanes, columns // k.lanes * k.lanes
    for row in k.range(0, whole_rows, k.lanes):
        for column in k.range(0, whole_columns, k.lanes):
            square = [source.at(row + n, column).start.load() for n in range(k.lanes)]
            for n, line in enumerate(transposed_square(row.builder, [each.value for each in square])):
                target.at(column + n, row).start.store(Vector(row.builder, line))
    for row in k.range(0, rows):
        for column in k.range((row < whole_rows).select(k.index(whole_columns), 0), columns):
            target.at(column, row).start.store(source.at(row, column).start.load(stride=0), 1)


@attrs.frozen
class Tile:
    """The sums that stay in registers: `height` rows of a panel that is `width` floats wide."""

    height: int
    width: int
    lower: tuple[int, ...] = ()
    """Lesser heights, from the greatest down, for the rows that remain after the whole tiles."""

    @staticmethod
    def tallest(target: Target, vectors: int) -> "Tile":
        """The tile of so many vectors that fills the registers."""
        return Tile(most_rows(target, vectors), vectors * target.lanes)

    @staticmethod
    def fitting(target: Target, rows: Dim, columns: int) -> "Tile":
        """The best tile for a product of this size.

        Its width does not depend on `rows`, so neither do packed weights.
        """
        tiles = [Tile.tallest(target, vectors) for vectors in range(4 if target.registers >= 32 else 3, 0, -1)]
        # Of equals the widest wins. A single vector needs a load for every multiply-add.
        best = min(tiles, key=lambda tile: ceil_divide(columns, tile.width) * max(tile.width, 1.5 * target.lanes))
        if not isinstance(rows, int):
            return attrs.evolve(
                best, lower=tuple(sorted({best.height * 2 // 3, 2, 1} - {0, best.height}, reverse=True))
            )
        return attrs.evolve(best, height=1) if rows == 1 else best

    def clear(self, k: Kernel, panel: Pointer, rows: Int) -> None:
        """Fill `rows` rows of a panel with zeros."""
        for at in k.range(0, rows * self.width, k.lanes):
            (panel + at).store(k.vector(0))

    def multiply(
        self,
        k: Kernel,
        result: Pointer,
        left: Matrix,
        panel: Pointer,
        rows: Int,
        depth: Int,
        resumes: Mask | None = None,
        streams: bool = False,
    ) -> None:
        """Write `left @ panel` to `result`, a panel with room for whole tiles, or add it where `resumes` holds.

        A panel that `streams` comes from memory, where the next to be used follows it.
        """
        width, offsets = self.width, range(0, self.width, k.lanes)
        line = k.target.line_bytes // (2 if isinstance(panel, HalfPointer) else 4)
        tiles = (k.index(rows) + (self.height - 1)) // self.height
        share = (tiles + (width - 1)) // tiles.maximum(1)
        for tile, height in self._tiles(k, tiles, rows):
            first = tile * self.height
            # A last tile that is short computes the last row more than once.
            sources = [left.at((first + row).minimum(rows - 1)) for row in range(height)]
            corner = result + first * width
            places = [corner + (row * width + offset) for row in range(height) for offset in offsets]
            sums = [k.variable(0) for _ in places]
            if resumes is not None:
                with k.when(resumes):
                    for total, place in zip(sums, places, strict=True):
                        total.value = place.load()
            upcoming = panel + (tile * share + width) * depth
            for start, length in _runs(k, depth, _UNROLL):
                here, values = panel + start * width, [source.at(0, start) for source in sources]
                if streams:
                    # Each tile fetches its share of the next panel, whose first tile would otherwise wait.
                    (upcoming + start * share).prefetch()
                    for ahead in range(0, length * width, line):
                        (here + (_PREFETCH_LINES * line + ahead)).prefetch()
                for step in range(length):
                    factors, totals = [(here + (step * width + offset)).load() for offset in offsets], iter(sums)
                    for source in values:
                        value = source.at(0, step).start.load(stride=0)
                        for factor, total in zip(factors, totals, strict=False):
                            total.value = value.multiply_add(factor, total.value)
            for total, place in zip(sums, places, strict=True):
                place.store(total.value)

    def _tiles(self, k: Kernel, count: Index, rows: Int) -> Iterator[tuple[Index, int]]:
        """Loop over the tiles that cover `rows`, giving each one's number and height."""
        for tile in k.range(0, count):
            for height in tile_heights(k, k.index(rows) - tile * self.height, (self.height, *self.lower)):
                yield tile, height
