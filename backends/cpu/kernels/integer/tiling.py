"""Divides the work of the kernels for bytes into parts, such as bands of rows and tiles of pixels.

The arithmetic here gives Python integers for fixed sizes, so that their code stays specialized, and indices otherwise.
"""

from collections.abc import Iterator

from netwright.backends.cpu.codegen.language import Kernel, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.backends.cpu.kernels.window import Axis

TASKS = 8
"""Enough to share among threads."""


def least(k: Kernel, a: Int, b: Int) -> Int:
    """The smaller of two numbers."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else k.index(a).minimum(b)


def greatest(k: Kernel, a: Int, b: Int) -> Int:
    """The larger of two numbers."""
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else k.index(a).maximum(b)


def quotient(k: Kernel, a: Int, b: Int) -> Int:
    """`a / b`, rounded down."""
    return a // b if isinstance(a, int) and isinstance(b, int) else k.index(a) // b


def parts(k: Kernel, total: Int, size: Int) -> Int:
    """How many parts of `size` cover `total`."""
    return quotient(k, total + (size - 1), size)


def part_length(k: Kernel, start: Index, total: Int, size: Int) -> Iterator[Int]:
    """`Kernel.tile_length`, which gives an index instead of branching if a size is not fixed."""
    if isinstance(total, int) and isinstance(size, int):
        yield from k.tile_length(start, total, size)
    else:
        yield (k.index(total) - start).minimum(size)


def span(axis: Axis, positions: Int) -> Int:
    """`Axis.span`, for any kind of number."""
    return (positions - 1) * axis.stride + axis.span(1)


def best_tile(total: Int, most: int) -> int:
    """The length of tile that wastes least on `total` pixels, if each tile costs about one more."""
    if not isinstance(total, int):
        return most
    return min(range(most, 0, -1), key=lambda size: ceil_divide(total, size) * (size + 1))


def positions_below(k: Kernel, start: Index, total: Int, tile: int) -> Iterator[int]:
    """Yield the positions in the tile at `start` that lie before `total`. Those in doubt come under a condition."""
    if not isinstance(total, int):
        yield 0
        for position in range(1, tile):
            with k.when(start + position < total):
                yield position
        return
    certain = total % tile or tile
    yield from range(certain)
    if certain < tile < total:
        with k.when(start < total - certain):
            yield from range(certain, tile)
