"""Computes attention as one kernel. Each lane holds one query, so the softmax needs no sum across lanes and no tail.

for image, for head, for block of queries:       the tasks
    for panel of queries in the block:
        packed [size, queries]       = scale * the queries, transposed
        scores [keys, queries]       = key @ packed, then capped and masked
        scores                       = softmax down each column
        mixed [value size, queries]  = value transposed @ scores, which is transposed into the output
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.common.formulas import evaluate
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Int, Mask, Pointer, Vector
from netwright.backends.cpu.kernels.matrices import Matrix, Tile, copy_rows, copy_transposed

_PANELS_PER_TASK = 8  # that share one dense copy of the values
_SOFTMAX_COST = 32
_TANH = L.ActivationDescriptor(function=L.ActivationFunction.TANH, alpha=1.0, beta=1.0)


@attrs.frozen
class MaskKind:
    """What the code must know of a mask: whether it is boolean or added, and whether it differs between queries."""

    is_bool: bool
    is_per_query: bool


@attrs.frozen
class Attention(KernelSpec):
    """Scaled dot-product attention.

    Buffers: the output, the query, the key, the value, and the mask if there is one.
    """

    counts: tuple[int, int, int, int, int] = attrs.field(eq=False)
    """The batch, the query heads, the query heads for each key head, the queries and the keys."""
    strides: tuple[tuple[int, ...], ...] = attrs.field(eq=False)
    """For each buffer, along [batch, head, sequence, last axis]. Only the mask's last may differ from 1."""
    size: int
    value_size: int
    parameters: L.AttentionDescriptor
    mask: MaskKind | None
    is_one_query: bool

    @property
    def sizes(self) -> tuple[int, ...]:
        return *self.counts, *(stride for strides in self.strides for stride in strides)

    @property
    def cost(self) -> int:
        batch, heads, _, queries, keys = self.counts
        return batch * heads * max(queries, 8) * keys * (self.size + self.value_size + _SOFTMAX_COST)

    def emit(self, k: Kernel) -> None:
        batch, heads, group, queries, keys, *strides = map(k.size, range(len(self.sizes)))
        tile = Tile.tallest(k.target, 1 if self.is_one_query else 2)
        width, block_size = tile.width, tile.width * _PANELS_PER_TASK
        blocks = (queries + (block_size - 1)) // block_size
        packed, scores, mixed = (k.scratch((n + tile.height) * width) for n in (self.size, keys, self.value_size))
        dense_values = None if self.is_one_query else Matrix(k.scratch(keys * self.value_size), self.value_size)
        for task in k.tasks(batch * heads * blocks):
            image, head, block = task // blocks // heads, task // blocks % heads, task % blocks
            output, query, key, value = (
                Matrix(k.buffer(n) + image * strides[4 * n] + own * strides[4 * n + 1], strides[4 * n + 2])
                for n, own in enumerate((head, head, head // group, head // group))
            )
            if dense_values:  # rows that lie far apart would compete for a few sets of the cache
                copy_rows(k, dense_values, value, keys, self.value_size)
                value = dense_values
            for first in k.range(block * block_size, ((block + 1) * block_size).minimum(queries), width):
                count = (queries - first).minimum(width)
                position = first + keys - queries if self.parameters.align_to_end else first
                seen = keys.minimum((position + count).maximum(1)) if self.parameters.causal else keys
                self._pack_queries(k, tile, packed, query.at(first), count)
                tile.multiply(k, scores, key, packed, seen, self.size)
                mask_rows = []
                if self.mask:
                    lanes = range(width if self.mask.is_per_query else 1)
                    corner = image * strides[16] + head * strides[17]
                    mask_rows = [corner + (first + lane).minimum(queries - 1) * strides[18] for lane in lanes]
                peaks = self._finish_scores(k, scores, width, seen, position, mask_rows, strides[-1])
                # Weights that sum to one first, or a sum of huge values could overflow where their mean does not.
                _scale(k, scores, seen, _exponentiate(k, scores, seen, peaks), self.parameters.zero_nan_weights)
                if self.parameters.causal:  # a hidden value that is not finite still spoils the result
                    tile.clear(k, scores + seen * width, keys - seen)
                mixer = tile.shortened_for(self.value_size, k.lanes)
                mixer.multiply(k, mixed, value.transposed, scores, self.value_size, keys)
                copy_transposed(k, output.at(first), Matrix(mixed, width), self.value_size, count)

    def _pack_queries(self, k: Kernel, tile: Tile, packed: Pointer, query: Matrix, count: Index) -> None:
        with k.when(count < tile.width):
            tile.clear(k, packed, self.size)
        copy_transposed(k, Matrix(packed, tile.width), query, count, self.size)
        scale = max(self.size, 1) ** -0.5 if self.parameters.scale is None else self.parameters.scale
        _scale(k, packed, self.size, [k.vector(scale)] * (tile.width // k.lanes))

    def _finish_scores(
        self, k: Kernel, scores: Pointer, width: int, keys: Index, first: Index, mask_rows: Sequence[Index], step: Index
    ) -> list[Vector]:
        """Cap and mask the scores. Returns what to subtract from each query's."""
        softcap, peaks = self.parameters.softcap, [k.variable(-math.inf) for _ in k.vectors(width)]
        for key in k.range(0, keys):
            for (offset, _), peak in zip(k.vectors(width), peaks, strict=True):
                place = scores + (key * width + offset)
                score = place.load()
                if softcap:
                    score = evaluate(_TANH, score / softcap) * softcap
                if self.mask:
                    rows = mask_rows[offset : offset + k.lanes] if self.mask.is_per_query else mask_rows
                    mask = k.buffer(4).gather([row + key * step for row in rows], bytewise=self.mask.is_bool)
                    if (fill := self.parameters.mask_fill) is None:
                        score += mask
                    elif self.mask.is_bool:
                        score = (mask > 0).select(score, fill)
                    else:
                        score = _is_hidden(mask).select(k.vector(fill), score + mask)
                if self.parameters.causal:
                    is_later = k.vector(key - first - offset) > score.lane_numbers()
                    score = is_later.select(k.vector(-math.inf), score)
                place.store(score)
                peak.value = (score > peak.value).select(score, peak.value)  # a NaN reaches the sum anyway
        if self.parameters.zero_blind_queries:
            return [_is_hidden(peak.value).select(k.vector(0), peak.value) for peak in peaks]
        return [peak.value for peak in peaks]


def _is_hidden(score: Vector) -> Mask:
    return score < float(np.finfo(np.float32).min)


def _exponentiate(k: Kernel, scores: Pointer, keys: Index, peaks: Sequence[Vector]) -> list[Vector]:
    """Turn scores into weights. Returns the factors that would make each query's sum to one."""
    totals = [k.variable(0) for _ in peaks]
    for key in k.range(0, keys):
        for n, (peak, total) in enumerate(zip(peaks, totals, strict=True)):
            place = scores + (key * len(peaks) + n) * k.lanes
            weight = (place.load() - peak).exp()
            place.store(weight)
            total.value += weight
    return [1 / total.value.maximum(1) for total in totals]  # only a blind query's is less


def _scale(k: Kernel, panel: Pointer, rows: Int, factors: Sequence[Vector], zero_nan: bool = False) -> None:
    for row in k.range(0, rows):
        for n, factor in enumerate(factors):
            place = panel + (row * len(factors) + n) * k.lanes
            scaled = place.load() * factor
            place.store(scaled.is_nan().select(k.vector(0), scaled) if zero_nan else scaled)
