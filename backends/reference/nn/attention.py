"""Computes scaled dot-product attention."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import AttentionDescriptor


@ref_workload(AttentionDescriptor)
class RefAttentionWorkload(RefWorkload[AttentionDescriptor]):
    def compute(self, query: Array, key: Array, value: Array, mask: Array | None) -> Array:
        p = self.parameters
        scale = max(query.shape[3], 1) ** -0.5 if p.scale is None else p.scale
        scores = _grouped_product(query * scale, key.swapaxes(2, 3))
        if p.softcap:
            scores = p.softcap * np.tanh(scores / p.softcap)
        if mask is not None:
            if mask.dtype != bool:
                scores += mask
            if p.mask_fill is not None:
                np.copyto(scores, p.mask_fill, where=~mask if mask.dtype == bool else mask == -np.inf)
        if p.causal:
            queries, keys = scores.shape[2:]
            seen = np.tri(queries, keys, keys - queries if p.align_to_end else 0, np.bool_)
            np.copyto(scores, -np.inf, where=~seen)
        peak = scores.max(-1, keepdims=True, initial=-np.inf)
        blind = (peak == -np.inf) & p.zero_blind_queries
        scores -= np.where(blind, 0, peak)
        weights = np.exp(scores, out=scores)
        weights /= np.where(blind, 1, weights.sum(-1, keepdims=True))
        if p.zero_nan_weights:
            np.copyto(weights, 0, where=np.isnan(weights))
        return _grouped_product(weights, value)


def _grouped_product(left: Array, right: Array) -> Array:
    """Multiply head by head. The heads of `left` that share one of `right` become more rows, to spare copying it."""
    (batch, heads, rows, depth), groups = left.shape, right.shape[1]
    product: Array = left.reshape(batch, groups, heads // max(groups, 1) * rows, depth) @ right
    return product.reshape(batch, heads, rows, right.shape[3])
