"""Multiplies by weights that are quantized in blocks, and gathers their rows. They stay packed until they are used.

A group is a stretch of the depth within one block. For each group, a panel holds a row of scales, any rows of zero
points and of minimums, and then rows of 32-bit words. A word has neighbouring integers of one column.

for block of rows, for panel of columns:         the tasks
    with few rows, for group, for word:
        sums += left[rows, step] * decoded(word, step), in registers, and scaled once for each group
    with more, for slice of the depth:
        scratch = decoded(slice), and sums += left[block, slice] @ scratch, tile by tile
    store the sums in the output
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int, Pointer, Vector
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.gather import checked_index
from netwright.backends.cpu.kernels.linalg import BLOCK_ROWS, row_blocks
from netwright.backends.cpu.kernels.matrices import Matrix, Tile
from netwright.backends.cpu.kernels.register_tile import tile_heights
from netwright.core import Array, Dim, Shape, dims
from netwright.core.types.bits import pack_bits

_WORD_BITS = 32
_LONGEST_GROUP = 128
_SLICE_BYTES = 16 * 1024  # of decoded weights, which stay in the first-level cache
_PREFETCH_FLOATS = 2048
_DECODING_COST = 3
_GATHERED_ROWS = 16  # in a task


@attrs.frozen
class Groups:
    """How the `depth` integers of a column are stored. Each stands for `(integer - zero_point) * scale - minimum`."""

    depth: int
    size: int
    """The integers in a group."""
    bits: int
    is_signed: bool
    has_zero_points: bool
    has_minimums: bool

    @staticmethod
    def size_for(depth: int, block: int, bits: int) -> int | None:
        """The size of the groups for blocks of this size, or None if a word would straddle two blocks."""
        each = _WORD_BITS // bits
        if block >= depth:
            return min(_LONGEST_GROUP, ceil_divide(depth, each) * each)
        return next((size for size in range(_LONGEST_GROUP, 0, -each) if block % size == 0), None)

    @property
    def per_word(self) -> int:
        """The integers in a word."""
        return _WORD_BITS // self.bits

    @property
    def header(self) -> int:
        """The rows of a group that come before its words."""
        return 1 + self.has_zero_points + self.has_minimums

    @property
    def rows(self) -> int:
        """All the rows of a group."""
        return self.header + self.size // self.per_word

    @property
    def count(self) -> int:
        """The groups of a column. A short last one takes as much room as the others."""
        return ceil_divide(self.depth, self.size)

    def panels(self, steps: Array, header: Sequence[Array], width: int) -> Array:
        """Pack integers [columns, depth] and header arrays [columns, groups] as [panels, groups, rows, width]."""
        panels = np.zeros((ceil_divide(len(steps), width), self.count, self.rows, width), np.uint32)
        stride = width * ceil_divide(2**20, width * self.depth)  # so that the temporaries stay in the cache
        for first in range(0, len(steps), stride):
            part = steps[first : first + stride]
            data = pack_bits(np.pad(part, [(0, 0), (0, self.count * self.size - self.depth)]), self.bits)
            rows = np.zeros((ceil_divide(len(part), width) * width, self.count, self.rows), np.uint32)
            rows[: len(part), :, self.header :] = data.view("<u4").reshape(len(part), self.count, -1)
            for row, values in enumerate(header):
                rows.view(np.float32)[: len(part), :, row] = values[first : first + stride]
            panels[first // width :][: len(rows) // width] = np.moveaxis(rows.reshape(-1, width, *rows.shape[1:]), 1, 3)
        return panels

    def decoded(
        self, k: Kernel, words: Vector, place: int | Integers, header: Sequence[Vector], scaled: bool = True
    ) -> Vector:
        """The weights of the integers that start at bit `place` of `words`. Unless `scaled`, in steps of the scale."""
        integers, top = Integers.bits_of(words), _WORD_BITS - self.bits
        if self.bits <= 4 and integers.can_look_up(k.target):
            half = 2 ** (self.bits - 1) * self.is_signed
            value = (integers >> place).looked_up([(n + half) % 2**self.bits - half for n in range(16)])
        elif self.is_signed:
            value = (integers << integers.filled(top) - place >> top).real()
        else:
            value = (integers >> place).low_bits(self.bits).real()
        value = value - header[1] if self.has_zero_points else value
        if not scaled:
            return value
        return value * header[0] - header[-1] if self.has_minimums else value * header[0]

    def steps(
        self, k: Kernel, group: Pointer, length: int, width: int, scaled: bool = True
    ) -> Iterator[tuple[Index, list[Vector]]]:
        """Loop over the first `length` steps of a panel's group, giving each one's number and vectors of weights."""
        offsets, line = range(0, width, k.lanes), k.target.line_bytes // 4
        headers = [[(group + (row * width + at)).load() for row in range(self.header)] for at in offsets]
        for ahead in range(0, self.header * width, line):
            (group + (_PREFETCH_FLOATS + ahead)).prefetch()
        for start, count in k.tiles(length, self.per_word):
            row = group + (start // self.per_word + self.header) * width
            for ahead in range(0, width, line):
                (row + (_PREFETCH_FLOATS + ahead)).prefetch()
            words = [(row + at).load() for at in offsets]
            for step in range(count):
                pairs = zip(words, headers, strict=True)
                yield start + step, [self.decoded(k, word, step * self.bits, header, scaled) for word, header in pairs]


@attrs.frozen
class BlockProduct(KernelSpec):
    """Multiplies rows by packed weights, as FullyConnected does.

    Buffers: the output, the input [rows, depth], the weights' panels, the epilogue's operands.
    """

    rows: Dim = attrs.field(eq=False)
    columns: int
    groups: Groups
    tile: Tile
    few: tuple[int, ...]
    """The heights, from the greatest down, of the tiles that decode in registers. More rows take `tile`."""
    has_many: bool
    """Whether there can be more rows."""
    epilogue: Epilogue

    @staticmethod
    def of(rows: Dim, columns: int, groups: Groups, epilogue: Epilogue, target: Target) -> "BlockProduct":
        """The kernel with the tiles that suit these sizes."""
        tile, few = Tile.fitting(target, rows, columns), (4, 2, 1) if target.registers >= 32 else (2, 1)
        if not isinstance(rows, int):
            return BlockProduct(rows, columns, groups, tile, few, True, epilogue)
        if rows <= few[0]:
            return BlockProduct(rows, columns, groups, tile, (rows,), False, epilogue)
        rest = (rows % tile.height,) if rows % tile.height and rows <= BLOCK_ROWS else ()
        return BlockProduct(rows, columns, groups, attrs.evolve(tile, lower=rest), (), True, epilogue)

    @property
    def sizes(self) -> Shape:
        return (self.rows,)

    @property
    def cost(self) -> Dim:
        return (self.rows + _DECODING_COST) * self.groups.depth * self.columns

    def emit(self, k: Kernel) -> None:
        groups, width, panels = self.groups, self.tile.width, ceil_divide(self.columns, self.tile.width)
        blocks, block_rows = row_blocks(k.size(0), self.tile.height)
        most = max(1, _SLICE_BYTES // (4 * width * groups.size)) * groups.size
        sums, decoded = k.scratch(BLOCK_ROWS * width), k.scratch(most * width)
        writer = ResultWriter(k, self.epilogue, self.columns, first=3)
        for task in k.tasks(blocks * panels):
            first, panel = task // panels * block_rows, task % panels
            rows = (k.size(0) - first).minimum(block_rows)
            left = Matrix(k.buffer(1) + first * groups.depth, groups.depth)
            weights = Matrix(k.buffer(2) + panel * (groups.count * groups.rows * width), groups.rows * width)
            is_many = k.size(0) > max(self.few, default=0)
            if self.few:
                with k.when(~is_many):
                    for height in tile_heights(k, rows, self.few):
                        self._in_registers(k, sums, [left.at((rows - 1).minimum(n)) for n in range(height)], weights)
            if self.has_many:
                with k.when(is_many):
                    for start in k.range(0, groups.depth, most):
                        length = (groups.depth - start).minimum(most)
                        self._decode(k, decoded, weights.at(start // groups.size), length)
                        steps: Int = length if groups.depth % most else most
                        self.tile.multiply(k, sums, left.at(0, start), decoded, rows, steps, resumes=start > 0)
            for count in k.tile_length(panel * width, self.columns, width):
                for row in k.range(0, rows):
                    totals = [k.variable((sums + (row * width + at)).load()) for at, _ in k.vectors(count)]
                    writer.store(totals, first + row, panel * width, count)

    def _in_registers(self, k: Kernel, result: Pointer, rows: Sequence[Matrix], weights: Matrix) -> None:
        """Write the product of a few rows and a panel, each of whose weights is used as soon as it is decoded."""
        groups, width = self.groups, self.tile.width
        self.tile.clear(k, result, len(rows))
        for start, length in k.tiles(groups.depth, groups.size):
            group = weights.at(start // groups.size).start
            sums = [[k.variable(0) for _ in k.vectors(width)] for _ in rows]
            for step, factors in groups.steps(k, group, length, width, scaled=groups.has_minimums):
                for row, totals in zip(rows, sums, strict=True):
                    value = row.at(0, start + step).start.load(stride=0)
                    for factor, total in zip(factors, totals, strict=True):
                        total.value = value.multiply_add(factor, total.value)
            for n, total in enumerate(total for totals in sums for total in totals):
                scale, place = 1 if groups.has_minimums else (group + n * k.lanes % width).load(), result + n * k.lanes
                place.store(total.value.multiply_add(scale, place.load()))

    def _decode(self, k: Kernel, result: Pointer, weights: Matrix, length: Index) -> None:
        """Write the floats of the groups that cover `length` steps of a panel."""
        groups, width = self.groups, self.tile.width
        for start in k.range(0, length, groups.size):
            for step, vectors in groups.steps(k, weights.at(start // groups.size).start, groups.size, width):
                for n, vector in enumerate(vectors):
                    (result + (start + step) * width + n * k.lanes).store(vector)


@attrs.frozen
class BlockGather(KernelSpec):
    """Decodes the rows of a packed table that indices pick. The table is in panels of width 1, one for each row.

    Buffers: the output, the table, the indices, and two int64 that become 1 and the index if one is out of range.
    """

    count: Dim = attrs.field(eq=False)
    limit: int = attrs.field(eq=False)
    groups: Groups
    index_bytes: int

    @property
    def sizes(self) -> Shape:
        return self.count, self.limit

    @property
    def cost(self) -> Dim:
        return dims.product((self.count, self.groups.depth, 2 * STREAMING_COST))

    def emit(self, k: Kernel) -> None:
        count, groups, lanes = k.size(0), self.groups, self.groups.per_word
        output, table = k.buffer(0).with_lanes(lanes), k.buffer(1).with_lanes(lanes)
        places = Integers.truncating(table.filled(0).lane_numbers()) * groups.bits
        for task in k.tasks(ceil_divide(count, _GATHERED_ROWS)):
            for n in k.range(task * _GATHERED_ROWS, count.minimum((task + 1) * _GATHERED_ROWS)):
                given = (Bytes.of(k, 2) + n * self.index_bytes).integer(self.index_bytes)
                index, is_inside = checked_index(k, given, k.size(1), Bytes.of(k, 3))
                with k.when(is_inside):
                    for start, length in k.tiles(groups.depth, groups.size):
                        group = table + (index * groups.count + start // groups.size) * groups.rows
                        header = [(group + row).load(stride=0) for row in range(groups.header)]
                        for step, taken in k.tiles(length, lanes):
                            word = (group + groups.header + step // lanes).load(stride=0)
                            (output + n * groups.depth + start + step).store(
                                groups.decoded(k, word, places, header), taken
                            )
