"""Writes a batched matrix product in tiles, whatever its factors are made of.

    C[batch, row, column] = the sum over `tap` and `k` of A[batch, row, tap, k] * B[batch, tap, k, column]

A convolution has a tap for each position in its window, and a plain product has one. Callbacks get only indices that
are in range, as C expressions that need no brackets, and they may add lines to the kernel. A vector starts at a
multiple of its width, as `Tensor.load` and `Result.store` expect.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs
import numpy as np

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel, smaller, vector_type
from netwright.backends.opencl.views import View
from netwright.core import Array

Left = Callable[[str, str, str], Callable[[str], str]]
"""`left(batch, row, tap)(k)` is a float of A. Work that all `k` share belongs in the outer call."""
Right = Callable[[str, str, str, str, int], str]
"""`right(batch, tap, k, column, width)` is a vector of B."""
Store = Callable[[str, str, str, str, int], None]
"""`store(batch, row, column, value, width)` takes a vector of C."""

_SUMS = 12  # with the factors, these fill 16 vector registers
_UNROLLED_DEPTH = 4  # a pixel's colours
_STAGED_DEPTH, _STAGED_ROWS, _STAGED_ACROSS = 16, 8, 16
_ENOUGH_ITEMS = 2**14  # to keep a GPU busy; a smaller product gets smaller tiles
_SMALL_GROUP, _LARGE_GROUP = 128, 256
_SKEW = 4  # spreads a column over the banks of local memory, and leaves a work-item's rows aligned


@attrs.frozen(kw_only=True)
class Product:
    """The sizes of a product."""

    batches: int = 1
    rows: int
    columns: int
    depth: int
    """The range of `k`. It may be 0."""
    taps: int = 1


@attrs.frozen
class Tile:
    """Each work-item sums `rows` by `vectors` of `width` lanes, and `down` by `across` of them share their factors."""

    rows: int
    vectors: int
    width: int
    down: int = 1
    across: int = 1

    @property
    def height(self) -> int:
        """The rows of C that those work-items cover together."""
        return self.rows * self.down

    @property
    def columns(self) -> int:
        """The columns of C that they cover together."""
        return self.vectors * self.width * self.across

    @property
    def is_staged(self) -> bool:
        """Whether several work-items share their factors, which then go through local memory."""
        return self.down * self.across > 1

    @staticmethod
    def of(product: Product, tuning: Tuning) -> "Tile":
        """Choose the tile for a product: a staged one if that pays and fits, or else one that fills the registers."""
        width = min(tuning.lanes, _power_of_two_above(product.columns))
        vectors = -(-product.columns // width)
        if tuning.stages and product.depth:
            affordable = product.batches * product.rows * vectors // _ENOUGH_ITEMS
            rows = min(_STAGED_ROWS, _power_of_two_above(max(2, affordable)), product.rows)
            across = min(_STAGED_ACROSS, _power_of_two_above(vectors), tuning.group_size)
            size = min(tuning.group_size, _SMALL_GROUP if affordable < 2 else _LARGE_GROUP)
            down = min(size // across, _power_of_two_above(-(-product.rows // rows)))
            while down:
                tile = Tile(rows, 1, width, down, across)
                staged_bytes = 4 * _STAGED_DEPTH * (tile.height + _SKEW + tile.columns)
                # Half of the memory, so that one group can compute while another loads.
                if tile.is_staged and staged_bytes <= tuning.local_bytes // 2:
                    return tile
                down //= 2
        count = 1 if vectors == 1 else 3 if vectors % 2 and not vectors % 3 else 2
        return Tile(min(_SUMS // max(count, 2), product.rows), count, width)


@attrs.frozen
class Panels:
    """Packs a constant B so that each tile reads it in order. It is a `Packing`."""

    shape: tuple[int, int, int]
    """The batches, the columns, and the taps times the depth."""
    width: int
    order: tuple[int, ...]

    @staticmethod
    def of(product: Product, tuning: Tuning, order: Sequence[int]) -> "Panels":
        """The packing for a product. `order` transposes the constant so that it comes as [batch, column, tap, k]."""
        shape = product.batches, product.columns, product.taps * product.depth
        return Panels(shape, Tile.of(product, tuning).columns, tuple(order))

    def __call__(self, constant: Array) -> Array:
        batches, columns, depth = self.shape
        matrices = constant.transpose(self.order).reshape(self.shape)
        if spare := -columns % self.width:
            matrices = np.pad(matrices, [(0, 0), (0, spare), (0, 0)])
        return matrices.reshape(batches, (columns + spare) // self.width, self.width, depth).swapaxes(2, 3)


def packed_right(kernel: Kernel, product: Product, packed: View) -> Right:
    """Make the right factor that reads what `Panels` made."""
    _, count, depth, size = packed.shape
    panels = kernel.reads(packed.reshaped((packed.size,)))

    def right(batch: str, tap: str, k: str, column: str, width: int) -> str:
        start = f"({batch} * {count} + {column} / {size}) * {depth * size} + {column} % {size}"
        return panels.load([f"{start} + ({tap} * {product.depth} + {k}) * {size}"], width)

    return right


def tiled_product(kernel: Kernel, product: Product, left: Left, right: Right, store: Store) -> None:
    """Write the body of `kernel`, and set its range."""
    tile = Tile.of(product, kernel.tuning)
    sums = _Sums(kernel, product, tile)
    batch, row, column = (_staged if tile.is_staged else _direct)(kernel, product, sums, left, right)
    sums.store(batch, row, column, store)


class _Sums:
    """A work-item's share of C, in registers."""

    def __init__(self, kernel: Kernel, product: Product, tile: Tile) -> None:
        self._kernel, self._product, self.tile, self.kind = kernel, product, tile, vector_type(tile.width)
        self._names = [[kernel.fresh("sum") for _ in range(tile.vectors)] for _ in range(tile.rows)]
        kernel.line(*(f"{self.kind} {name} = 0.0f;" for row in self._names for name in row))

    def row(self, row: str) -> str:
        """Name a row to read. Rows and columns past the end repeat the last, and are not stored."""
        rows = self._product.rows
        return self._kernel.let("int", smaller(row, rows - 1) if rows % self.tile.height else row, "row")

    def column(self, column: str) -> str:
        last = (self._product.columns - 1) // self.tile.width * self.tile.width
        overhangs = (last + self.tile.width) % self.tile.columns
        return self._kernel.let("int", smaller(column, last) if overhangs else column, "column")

    def add(self, lefts: Sequence[str], rights: Sequence[str]) -> None:
        vectors = [self._kernel.let(self.kind, each, "b") for each in rights]
        for left, names in zip(lefts, self._names, strict=True):
            factor = self._kernel.let("float", left, "a")
            self._kernel.line(*(f"{name} += {factor} * {vector};" for name, vector in zip(names, vectors, strict=True)))

    def store(self, batch: str, top: str, start: str, store: Store) -> None:
        kernel, tile, product = self._kernel, self.tile, self._product
        with each_row(kernel, self.kind, self._names, unroll=not kernel.tuning.is_cpu) as (step, values):
            row = kernel.let("int", f"{top} + {step}", "row")
            for vector, value in enumerate(values):
                column = kernel.let("int", f"{start} + {vector * tile.width}", "column")
                with kernel.block(f"if ({row} < {product.rows} && {column} < {product.columns})"):
                    store(batch, row, column, value, tile.width)


@contextmanager
def each_row(
    kernel: Kernel, kind: str, rows: Sequence[Sequence[str]], *, unroll: bool
) -> Iterator[tuple[str, list[str]]]:
    """Loop over rows of variables, so that an epilogue is compiled once. A GPU unrolls it, to stay in registers."""
    array, count = kernel.fresh("sums"), len(rows[0])
    kernel.line(f"{kind} {array}[] = {{{', '.join(name for row in rows for name in row)}}};")
    kernel.line(*["#pragma unroll 1"] * (not unroll))
    with kernel.loop(len(rows), unroll=unroll) as step:
        yield step, [f"{array}[{step} * {count} + {n}]" for n in range(count)]


def _direct(kernel: Kernel, product: Product, sums: _Sums, left: Left, right: Right) -> tuple[str, str, str]:
    """Write the sums where each work-item reads its own factors, through the cache. Returns its tile's place in C."""
    tile = sums.tile
    down, across = -(-product.rows // tile.rows), -(-product.columns // tile.columns)
    # The larger factor is read once, while the smaller one goes round.
    if product.columns * product.taps > product.rows:
        batch, x, y = _spread(kernel, product.batches, across, down)
    else:
        batch, y, x = _spread(kernel, product.batches, down, across)
    top, start = kernel.let("int", f"{y} * {tile.rows}", "top"), kernel.let("int", f"{x} * {tile.columns}", "start")
    if product.depth:
        rows = [sums.row(f"{top} + {n}") for n in range(tile.rows)]
        columns = [sums.column(f"{start} + {n * tile.width}") for n in range(tile.vectors)]
        kernel.line("#pragma unroll 1")
        with kernel.loop(product.taps) as tap:
            readers = [left(batch, row, tap) for row in rows]
            kernel.line("#pragma unroll" if product.depth <= _UNROLLED_DEPTH else "#pragma unroll 1")
            with kernel.loop(product.depth) as k:
                sums.add([read(k) for read in readers], [right(batch, tap, k, each, tile.width) for each in columns])
    return batch, top, start


def _staged(kernel: Kernel, product: Product, sums: _Sums, left: Left, right: Right) -> tuple[str, str, str]:
    """Write the sums where a group copies slices of both factors to local memory. Returns the work-item's place in C.

    Neighbouring work-items read neighbouring elements.
    """
    tile, total = sums.tile, product.taps * product.depth
    size, depth = tile.down * tile.across, min(_STAGED_DEPTH, total)
    counts = product.batches, -(-product.rows // tile.height), -(-product.columns // tile.columns)
    kernel.groups((math.prod(counts),), (size,))
    lefts, rights = kernel.fresh("lefts"), kernel.fresh("rights")
    kernel.line(f"__local float {lefts}[{depth}][{tile.height + _SKEW}] __attribute__((aligned(16)));")
    kernel.line(f"__local {sums.kind} {rights}[{depth}][{tile.across}];")
    batch, y, x = kernel.unravel(kernel.let("int", "get_group_id(0)", "group"), counts)
    top, start = kernel.let("int", f"{y} * {tile.height}", "top"), kernel.let("int", f"{x} * {tile.columns}", "start")
    item = kernel.let("int", "get_local_id(0)", "item")
    down, across = kernel.unravel(item, (tile.down, tile.across))

    def stage(shape: tuple[int, int], copy: Callable[[str, str], None]) -> None:
        with kernel.loop(math.prod(shape), step=size, unroll=math.prod(shape) <= _STAGED_DEPTH * size) as base:
            place = kernel.let("int", f"{base} + {item}", "place")
            with kernel.block(f"if ({place} < {math.prod(shape)})"):
                copy(*kernel.unravel(place, shape))

    def position(step: str) -> list[str]:
        return kernel.unravel(kernel.let("int", smaller(f"{first} + {step}", total - 1)), (product.taps, product.depth))

    def or_zero(step: str, value: str, kind: str) -> str:
        return f"{first} + {step} < {total} ? {value} : ({kind})(0.0f)" if total % depth else value

    def copy_left(row: str, step: str) -> None:
        tap, k = position(step)
        value = left(batch, sums.row(f"{top} + {row}"), tap)(k)
        kernel.line(f"{lefts}[{step}][{row}] = {or_zero(step, value, 'float')};")

    def copy_right(step: str, vector: str) -> None:
        tap, k = position(step)
        value = right(batch, tap, k, sums.column(f"{start} + {vector} * {tile.width}"), tile.width)
        kernel.line(f"{rights}[{step}][{vector}] = {or_zero(step, value, sums.kind)};")

    with kernel.loop(total, step=depth) as first:
        stage((tile.height, depth), copy_left)
        stage((depth, tile.across), copy_right)
        kernel.line("barrier(CLK_LOCAL_MEM_FENCE);")
        with kernel.loop(depth, unroll=True) as step:
            factors = [f"{lefts}[{step}][{down} * {tile.rows} + {n}]" for n in range(tile.rows)]
            sums.add(factors, [f"{rights}[{step}][{across}]"])
        kernel.line("barrier(CLK_LOCAL_MEM_FENCE);")
    return batch, f"{top} + {down} * {tile.rows}", f"{start} + {across} * {tile.width}"


def _spread(kernel: Kernel, *counts: int) -> list[str]:
    """`Kernel.grid` for work-items that each do much, in groups small enough to keep every core of a CPU busy."""
    if not kernel.tuning.is_cpu:
        return kernel.grid(*counts)
    return kernel.grid(*counts, most_items=_power_of_two_above(-(-math.prod(counts) // 64)))


def _power_of_two_above(least: int) -> int:
    return 1 << (least - 1).bit_length()
