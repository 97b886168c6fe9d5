"""Multiplies batches of computed matrices of bytes, with exact 32-bit sums of 16-bit products.

for matrix, for block of rows, for share of the panels:          the tasks
    widen the rows to steps in scratch memory
    for panel:
        pack its steps in scratch memory
        for tile of rows:  sums = the products over the depth; finish and store them
"""

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers, products_per_lane
from netwright.backends.cpu.codegen.language import Kernel, ceil_divide
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.integer.requantization import ComputedEncoding, Encoding, Requantizer
from netwright.backends.cpu.kernels.integer.tiling import TASKS
from netwright.backends.cpu.kernels.linalg import MatrixBatch, operand_positions
from netwright.backends.cpu.kernels.register_tile import tile_heights
from netwright.core import Dim

_VECTORS = 2
_BLOCK_TILES = 16  # that share one packing of a panel


@attrs.frozen
class IntegerBatchProduct(MatrixBatch):
    """Multiplies the steps of matrices [rows, depth] by those of matrices [depth, columns].

    Buffers: the output [*batch, rows, columns], the left matrices, the right ones, and those of the encodings and the
    requantizer.
    """

    left: Encoding
    right: Encoding
    requantizer: Requantizer | None = None
    """It has one vector of equal channels. Without it, the output is the sums."""
    varies: tuple[bool, ...] = (False, False)
    """Whether a computed zero point differs for each row on the left, and for each column on the right."""

    @property
    def cost(self) -> Dim:
        return self.matrices * (self.rows + 16) * (self.depth + 16) * self.columns // 2

    def emit(self, k: Kernel) -> None:
        all_rows, depth, all_columns, matrices, *batch = map(k.size, range(len(self.sizes)))
        products, width = products_per_lane(k.target), _VECTORS * k.lanes
        height, steps = min(8, (k.target.registers - _VECTORS - 2) // _VECTORS), ceil_divide(depth, products)
        block, pitch = _BLOCK_TILES * height, steps * products
        blocks, panels = ceil_divide(all_rows, block), ceil_divide(all_columns, width)
        shares = ceil_divide(k.index(TASKS), (matrices * blocks).maximum(1)).minimum(panels)
        band = Elements(k.scratch(ceil_divide(all_rows.minimum(block), height) * height * pitch // 2 + 1), np.int16)
        packed = Elements(k.scratch(pitch * (width // 2)), np.int16)
        spilled = Elements(k.scratch(height * width), np.int32)
        for task in k.tasks(matrices * blocks * shares):
            matrix, number, share = task.unravel((matrices, blocks, shares))
            top, (left_at, right_at) = number * block, operand_positions(k, matrix, batch)
            rows = (all_rows - top).minimum(block)
            for row in k.range(0, rows):
                source = self.left.buffer(k, 1) + (left_at * all_rows + top + row) * depth
                self._widen_row(k, band + row * pitch, source, top + row)
            for panel in k.range(share * panels // shares, (share + 1) * panels // shares):
                column, columns = panel * width, (all_columns - panel * width).minimum(width)
                self._pack(k, packed, self.right.buffer(k, 2) + right_at * depth * all_columns, column, columns)
                for first in k.range(0, rows, height):
                    for count in tile_heights(k, rows - first, [height, 2]):
                        self._multiply(k, spilled, [band + (first + n) * pitch for n in range(count)], packed, steps)
                    start = (matrix * all_rows + top + first) * all_columns + column
                    self._store(k, spilled, start, (rows - first).minimum(height), columns)

    def _zero(self, k: Kernel, side: int, position: Index, count: int) -> Integers:
        """The zero points of an operand, as 16-bit integers for `count` rows or columns from `position` on."""
        encoding = (self.left, self.right)[side]
        if isinstance(encoding, ComputedEncoding) and self.varies[side]:
            return (encoding.buffer(k, encoding.position) + position).load(count, bits=16)
        return encoding.zero(k).repeated(count, 16)

    def _widen_row(self, k: Kernel, line: Elements, source: Elements, row: Index) -> None:
        zero, depth = self._zero(k, 0, row, 1), k.size(1)
        for at, count in k.tiles(depth, 2 * k.lanes):
            (line + at).store((source + at).load(count, bits=16) - zero.repeated(count, 16))
        (line + depth).store(Integers.of(k, 0, 1))  # completes an odd depth's last pair

    def _pack(self, k: Kernel, packed: Elements, matrix: Elements, column: Index, columns: Index) -> None:
        """Write some columns' steps as [step, column, the products of one sum]."""
        depth, pitch, products = k.size(1), k.size(2), products_per_lane(k.target)
        for offset, count in k.tiles(columns, k.lanes):
            zero, source = self._zero(k, 1, column + offset, count), matrix + column + offset
            order = [lane + n * count for lane in range(count) for n in range(products)]
            for row in k.range(0, depth, products):
                lines = [(source + (row + n).minimum(depth - 1) * pitch).load(count, bits=16) for n in range(products)]
                mixed = (lines[0] - zero).shuffled(order, lines[-1] - zero)
                (packed + (row * (_VECTORS * k.lanes) + offset * products)).store(mixed)

    def _multiply(self, k: Kernel, spilled: Elements, lines: list[Elements], packed: Elements, steps: Index) -> None:
        products = products_per_lane(k.target)
        lanes = k.lanes * products
        sums = [[Accumulator(k, Integers.of(k, 0)) for _ in range(_VECTORS)] for _ in lines]
        for step in k.range(0, steps):
            factors = [(packed + (step * _VECTORS + n) * lanes).load(lanes) for n in range(_VECTORS)]
            for line, row in zip(lines, sums, strict=True):
                value = (line + step * products).viewed(f"i{2 * products}").load(k.lanes, 1).reinterpreted(16)
                for factor, total in zip(factors, row, strict=True):
                    total.value = total.value.dot(value, factor, k.target)
        for n, total in enumerate(each for row in sums for each in row):
            (spilled + n * k.lanes).store(total.value)

    def _store(self, k: Kernel, spilled: Elements, start: Index, rows: Index, columns: Index) -> None:
        width, requantizer = _VECTORS * k.lanes, self.requantizer
        for offset, length in k.tiles(columns, width):
            rescale = requantizer and requantizer.rescaler(k, k.index(0))
            for row in k.range(0, rows):
                place, line = start + row * k.size(2) + offset, spilled + row * width + offset
                sums = [(line + at).load(k.lanes, count) for at, count in k.vectors(length)]
                if requantizer and rescale:
                    requantizer.output.store(
                        k, requantizer.output.buffer(k, 0) + place, list(map(rescale, sums)), length
                    )
                else:
                    (Elements(k.buffer(0), np.int32) + place).store(Integers.joined(sums), length)
