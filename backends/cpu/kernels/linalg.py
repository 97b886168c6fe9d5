"""Computes matrix products whose row counts are run-time sizes, so that every sequence length shares their code.

for block of rows, for panel of columns:         the tasks
    for slice of the depth that fits the cache:
        scratch[block, panel] += left[block, slice] @ right[slice, panel], tile by tile
    store the scratch sums in the output
"""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.halves import HALVES, converts_float16, floats_at
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.matrices import Matrix, Tile, copy_rows, copy_transposed
from netwright.core import Array, DataType, Dim, Shape, dims
from netwright.core.types.chunks import everywhere

BLOCK_ROWS = 192  # that share one reading of a panel
_LEAST_COSTED_ROWS = 8  # fewer wait for memory instead
_LEAST_NARROWED = 1 << 16  # fewer weights stay in the cache anyway
_MOST_NARROWED_ROWS = 32  # more wait for arithmetic, to which widening only adds


def row_blocks(rows: Index, height: int) -> tuple[Index, Index]:
    """How many blocks of rows there are, and their size: whole tiles, about equally many in each."""
    most = BLOCK_ROWS // height * height
    count = ((rows + (most - 1)) // most).maximum(1)
    size = (rows + count * height - 1) // (count * height) * height
    return count, size


def _slices(k: Kernel, depth: Int, most: int) -> Iterator[tuple[Index, Int]]:
    """Loop over the parts of the depth: the start and the length. An empty sum has one, which gives the zeros."""
    if isinstance(depth, int) and depth <= most:
        yield k.index(0), depth
        return
    for start in k.range(0, k.index(depth).maximum(1), most):
        yield start, (k.index(depth) - start).minimum(most)


def _slice_depth(k: Kernel, tile: Tile) -> int:
    """The most steps in a slice. So much of a panel, and what is fetched meanwhile, leave most of the cache to rows."""
    return max(4, k.target.cache_bytes // 8 // (tile.width * 4) // 16 * 16)


def narrowest_type(weights: Array, rows: Dim, target: Target) -> DataType:
    """The type to pack weights in. Float32 ones often began as 16-bit ones, which hold them in half the memory."""
    if (own := DataType.of(weights.dtype)) in HALVES:
        return own
    if weights.size < _LEAST_NARROWED or (isinstance(rows, int) and rows > _MOST_NARROWED_ROWS):
        return own
    in_order = weights.T if weights.flags.f_contiguous else weights
    if everywhere(lambda part: part.view(np.uint32) << 16 == 0, in_order):
        return DataType.BFLOAT16
    return DataType.FLOAT16 if converts_float16(target) and everywhere(_fits_float16, in_order) else own


def _fits_float16(weights: Array) -> bool:
    if np.any(weights.view(np.uint32) & 0x1FFF):  # this is far quicker than converting
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(weights.astype(np.float16), weights)


@attrs.frozen
class PackedProduct(KernelSpec):
    """Multiplies rows by constant weights, as FullyConnected does.

    Buffers: the output, the input [rows, depth], the packed weights, the epilogue's operands.
    """

    rows: Dim = attrs.field(eq=False)
    depth: int
    columns: int
    tile: Tile
    epilogue: Epilogue
    stored: DataType = DataType.FLOAT32
    """The type of the packed weights. Those of 16 bits are widened as they are read."""

    @staticmethod
    def of(
        rows: Dim, weights_shape: Sequence[int], epilogue: Epilogue, target: Target, stored: DataType = DataType.FLOAT32
    ) -> "PackedProduct":
        """The kernel for weights [columns, depth], with the tile that suits them."""
        columns, depth = weights_shape
        return PackedProduct(rows, depth, columns, Tile.fitting(target, rows, columns), epilogue, stored)

    @property
    def sizes(self) -> Shape:
        return (self.rows,)

    @property
    def cost(self) -> Dim:
        return dims.maximum(self.rows, _LEAST_COSTED_ROWS) * self.depth * self.columns

    @property
    def packing(self) -> PanelPacking:
        """How the weights must be packed."""
        return PanelPacking(1, self.tile.width, self.stored)

    def emit(self, k: Kernel) -> None:
        tile, width, panels = self.tile, self.tile.width, ceil_divide(self.columns, self.tile.width)
        blocks, block_rows = row_blocks(k.size(0), tile.height)
        sums = k.scratch(BLOCK_ROWS * width)
        writer = ResultWriter(k, self.epilogue, self.columns, first=3)
        for task in k.tasks(blocks * panels):
            first, panel = task // panels * block_rows, task % panels
            rows = (k.size(0) - first).minimum(block_rows)
            for start, length in _slices(k, self.depth, _slice_depth(k, tile)):
                left = Matrix(k.buffer(1) + first * self.depth + start, self.depth)
                weights = floats_at(k.buffer(2), self.stored, k.target) + (panel * self.depth + start) * width
                tile.multiply(k, sums, left, weights, rows, length, resumes=start > 0, streams=True)
            for length in k.tile_length(panel * width, self.columns, width):
                for row in k.range(0, rows):
                    totals = [k.variable((sums + (row * width + at)).load()) for at, _ in k.vectors(length)]
                    writer.store(totals, first + row, panel * width, length)


@attrs.frozen
class MatrixBatch(KernelSpec):
    """The base of the kernels that multiply matrices [rows, depth] by matrices [depth, columns], both computed."""

    rows: Dim = attrs.field(eq=False)
    depth: Dim = attrs.field(eq=False)
    columns: Dim = attrs.field(eq=False)
    batch: tuple[tuple[Dim, Dim, Dim], ...] = attrs.field(eq=len)
    """For each axis: its size, and how many matrices the left and the right operand advance along it."""

    @property
    def sizes(self) -> Shape:
        return self.rows, self.depth, self.columns, self.matrices, *(n for axis in self.batch for n in axis)

    @property
    def matrices(self) -> Dim:
        """How many products there are."""
        return dims.product(size for size, _, _ in self.batch)


@attrs.frozen
class BatchProduct(MatrixBatch):
    """Multiplies batches of computed matrices. Each task packs its panel of the right one for itself.

    Buffers: the output [*batch, rows, columns], the left matrices, the right ones.
    """

    transpose_left: bool
    transpose_right: bool
    tile: Tile

    @property
    def cost(self) -> Dim:
        rows, columns = dims.maximum(self.rows, _LEAST_COSTED_ROWS), dims.maximum(self.columns, self.tile.width)
        return self.matrices * rows * self.depth * columns

    def emit(self, k: Kernel) -> None:
        all_rows, depth, all_columns, matrices, *batch = map(k.size, range(len(self.sizes)))
        tile, width, most = self.tile, self.tile.width, _slice_depth(k, self.tile)
        (blocks, block_rows), panels = row_blocks(all_rows, tile.height), (all_columns + (width - 1)) // width
        sums, packed = k.scratch(BLOCK_ROWS * width), Matrix(k.scratch(most * width), width)
        for task in k.tasks(matrices * blocks * panels):
            matrix, row, column = task // panels // blocks, task // panels % blocks * block_rows, task % panels * width
            rows, columns = (all_rows - row).minimum(block_rows), (all_columns - column).minimum(width)
            left_at, right_at = operand_positions(k, matrix, batch)
            left = Matrix.dense(k.buffer(1) + left_at * all_rows * depth, all_rows, depth, self.transpose_left)
            right = Matrix.dense(k.buffer(2) + right_at * depth * all_columns, depth, all_columns, self.transpose_right)
            for start, length in _slices(k, depth, most):
                with k.when(columns < width):
                    tile.clear(k, packed.start, length)
                if self.transpose_right:
                    copy_transposed(k, packed, right.at(start, column).transposed, columns, length)
                else:
                    copy_rows(k, packed, right.at(start, column), length, columns)
                tile.multiply(k, sums, left.at(row, start), packed.start, rows, length, resumes=start > 0)
            output = Matrix(k.buffer(0), all_columns).at(matrix * all_rows + row, column)
            copy_rows(k, output, Matrix(sums, width), rows, columns)


def operand_positions(k: Kernel, matrix: Index, batch: Sequence[Index]) -> tuple[Index, Index]:
    """The numbers of the left and the right matrix that give the output's `matrix`, with broadcasting."""
    left = right = k.index(0)
    for axis in reversed(range(0, len(batch), 3)):
        size, left_step, right_step = batch[axis : axis + 3]
        position, matrix = matrix % size, matrix // size
        left, right = left + position * left_step, right + position * right_step
    return left, right
