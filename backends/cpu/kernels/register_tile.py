"""The register tile at the heart of dense convolution: a few rows by one panel of columns."""

from collections.abc import Sequence

from netwright.backends.cpu.codegen.language import Kernel, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Pointer

MOST_ROWS = 8  # each takes an address register
_BUSY_SUMS = 9  # independent sums that hide the latency of a multiply-add
_UNROLL = 4


def tile_time(rows: int, vectors: int) -> float:
    """One step of a tile, counted in multiply-adds of vectors. Its loads are nearly free."""
    return max(rows * vectors, _BUSY_SUMS) + (rows + vectors) / 8


def most_rows(target: Target, vectors: int) -> int:
    """Beside the sums, registers hold a row of the panel and one factor."""
    return max(1, min(MOST_ROWS, (target.registers - vectors - 1) // vectors))


def tile_rows(target: Target, total: int, vectors: int) -> int:
    """The best height of the tiles that cover `total` rows."""
    most = max(1, min(most_rows(target, vectors), total))
    return min(range(most, 0, -1), key=lambda rows: ceil_divide(total, rows) * tile_time(rows, vectors))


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
