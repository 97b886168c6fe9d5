"""Emits the steps of attention: scoring the keys, reading the mask, the softmax, and mixing the values.

A panel holds a row for each key, or for each element of a query, with a query in each lane.
"""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.common.formulas import evaluate
from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.codegen.values import Index, Int, Mask, Pointer, Vector, transposed_square
from netwright.backends.cpu.kernels.matrices import Matrix
from netwright.backends.cpu.kernels.register_tile import accumulate, most_rows

_TANH = L.ActivationDescriptor(function=L.ActivationFunction.TANH, alpha=1.0, beta=1.0)
_MOST_MIXED_VECTORS = 8


def store_transposed(panel: Pointer, width: int, lines: Sequence[Vector], rows: int) -> None:
    """Write a square of vectors as the columns of a panel, down to so many of its `rows`."""
    for row, line in enumerate(transposed_square(panel.builder, [each.value for each in lines])[:rows]):
        (panel + row * width).store(Vector(panel.builder, line))


def score_panel(k: Kernel, scores: Pointer, key: Matrix, queries: Pointer, width: int, keys: Index, size: int) -> None:
    """Write `key @ queries` to the panel `scores`, which has room for whole tiles."""
    height = most_rows(k.target, width // k.lanes)
    for first in k.range(0, keys, height):
        rows = [key.at((first + row).minimum(keys - 1)).start for row in range(height)]
        sums = [[k.variable(0) for _ in k.vectors(width)] for _ in rows]
        accumulate(k, sums, rows, queries, width, size)
        for n, total in enumerate(total for totals in sums for total in totals):
            (scores + first * width + n * k.lanes).store(total.value)


def score_keys(k: Kernel, query: Pointer, keys: Sequence[Pointer], size: int) -> Vector:
    """Multiply one query by a key for each lane."""
    sums = [k.variable(0) for _ in keys]
    for start, count in k.tiles(size, k.lanes):
        part = (query + start).load(count)
        for key, total in zip(keys, sums, strict=True):
            total.value = part.multiply_add((key + start).load(count), total.value)
    # Each round halves the number of vectors, and the number of lanes that hold parts of one sum.
    lines = [total.value for total in sums]
    even, odd = range(0, 2 * k.lanes, 2), range(1, 2 * k.lanes, 2)
    while len(lines) > 1:
        lines = [a.shuffled(b, even) + a.shuffled(b, odd) for a, b in zip(lines[::2], lines[1::2], strict=True)]
    return lines[0]


@attrs.frozen(eq=False)
class MaskReader:
    """Reads a mask of booleans or floats, as floats. A `row` is the offset of one query's first element."""

    k: Kernel
    start: Pointer
    is_bool: bool
    keys: Index
    step: Index
    """The stride along the keys, which is 0 or 1."""

    def at_key(self, rows: Sequence[Index], key: Index) -> Vector:
        """One key's element from a row for each lane, or from one row for them all."""
        return self.start.gather([row + key * self.step for row in rows], bytewise=self.is_bool)

    def along_keys(self, row: Index, first: Index) -> Vector:
        """A key's element in each lane. Lanes beyond the last key repeat it."""
        k, result = self.k, self.k.variable(0)
        with k.when(is_dense := self._has_run_from(first)):
            result.value = self._run(row + first)
        with k.when(~is_dense):
            offsets = [row + (first + lane).minimum(self.keys - 1) * self.step for lane in range(k.lanes)]
            result.value = self.start.gather(offsets, bytewise=self.is_bool)
        return result.value

    def copy_to_panel(self, panel: Pointer, width: int, rows: Sequence[Index]) -> None:
        """Fill one vector of a panel's rows, from a row of the mask for each lane."""
        k = self.k
        with k.when(is_dense := self._has_run_from(k.index(0))):
            for key in k.range(0, self.keys, k.lanes):
                first = key.minimum(self.keys - k.lanes)  # the last square overlaps the one before it
                store_transposed(panel + first * width, width, [self._run(row + first) for row in rows], k.lanes)
        with k.when(~is_dense):
            for key in k.range(0, self.keys):
                (panel + key * width).store(self.at_key(rows, key))

    def _has_run_from(self, key: Index) -> Mask:
        return (self.step > 0) & (self.keys - key > self.k.lanes - 1)

    def _run(self, offset: Index) -> Vector:
        if self.is_bool:
            return (Elements(self.start, np.uint8) + offset).load(self.k.lanes, bits=32).real()
        return (self.start + offset).load()


def capped_and_masked(parameters: L.AttentionDescriptor, score: Vector, mask: Vector | None, is_bool: bool) -> Vector:
    """Apply the soft cap and the mask to scores."""
    if softcap := parameters.softcap:
        score = evaluate(_TANH, score / softcap) * softcap
    if mask is None:
        return score
    if (fill := parameters.mask_fill) is None:
        return score + mask
    if is_bool:
        return (mask > 0).select(score, fill)
    return _is_hidden(mask).select(score.filled(fill), score + mask)


def softmax(
    k: Kernel,
    parameters: L.AttentionDescriptor,
    scores: Pointer,
    rows: Index,
    width: int,
    masked: Callable[[Vector, Index, int], Vector],
    *,
    is_one_query: bool = False,
) -> None:
    """Turn scores into weights, in place. Each column is a query's, or else all are of one query.

    `masked` finishes a vector of scores first, given its row and its column.
    """
    columns = range(0, width, k.lanes)
    peaks, totals = [k.variable(-math.inf) for _ in columns], [k.variable(0) for _ in columns]
    for row in k.range(0, rows):
        for column, peak in zip(columns, peaks, strict=True):
            place = scores + row * width + column
            place.store(score := masked(place.load(), row, column))
            peak.value = _larger(score, peak.value)
    shifts = [peak.value.lane_fold(_larger) if is_one_query else peak.value for peak in peaks]
    if parameters.zero_blind_queries:
        shifts = [_is_hidden(shift).select(k.vector(0), shift) for shift in shifts]
    for row in k.range(0, rows):
        for column, shift, total in zip(columns, shifts, totals, strict=True):
            place = scores + row * width + column
            place.store(power := (place.load() - shift).exp())
            total.value += power
    sums = [total.value.lane_fold(Vector.__add__) if is_one_query else total.value for total in totals]
    factors = [1 / each.maximum(1) for each in sums]  # only a blind query's sum is less
    # Weights that sum to one first, or a sum of huge values could overflow where their mean does not.
    for row in k.range(0, rows):
        for column, factor in zip(columns, factors, strict=True):
            place = scores + row * width + column
            weight = place.load() * factor
            place.store(factor.is_nan().select(k.vector(0), weight) if parameters.zero_nan_weights else weight)


def _larger(score: Vector, peak: Vector) -> Vector:
    return (score > peak).select(score, peak)  # a NaN reaches the sum anyway


def _is_hidden(score: Vector) -> Mask:
    return score < float(np.finfo(np.float32).min)


def mix(
    k: Kernel, output: Matrix, weights: Matrix, value: Matrix, shape: tuple[Index, Index, int], height: int
) -> None:
    """Write `weights @ value` to `output`, `height` rows at a time. `shape` is (rows, keys, value size)."""
    rows, keys, size = shape
    # A last tile that is short repeats its last row, but one row alone is faster in a tile of its own.
    tiled = rows - (rows % height < 2).select(rows % height, 0)
    tiles: list[tuple[Int, Index, int]] = [(0, tiled, height), (tiled, rows, 1)]
    for start, stop, count in tiles:
        fitting = min((k.target.registers - 1) // (count + 1), _MOST_MIXED_VECTORS)
        vectors = 1 << max(fitting.bit_length() - 1, 0)  # a power of two divides the usual sizes
        for column, length in k.tiles(size, vectors * k.lanes):
            for first in k.range(start, stop, count):
                chosen = [(first + n).minimum(stop - 1) for n in range(count)]
                _mix_tile(k, output.at(0, column), weights, value.at(0, column), chosen, keys, length)


def _mix_tile(
    k: Kernel, output: Matrix, weights: Matrix, value: Matrix, rows: Sequence[Index], keys: Index, length: int
) -> None:
    parts, sources = k.vectors(length), [weights.at(row) for row in rows]
    sums = [[k.variable(0) for _ in parts] for _ in rows]
    for key in k.range(0, keys):
        factors = [value.at(key, offset).start.load(count) for offset, count in parts]
        for source, totals in zip(sources, sums, strict=True):
            weight = source.at(0, key).start.load(stride=0)
            for factor, total in zip(factors, totals, strict=True):
                total.value = weight.multiply_add(factor, total.value)
    for row, totals in zip(rows, sums, strict=True):
        for (offset, count), total in zip(parts, totals, strict=True):
            output.at(row, offset).start.store(total.value, count)
