"""Converts RotaryEmbedding, which looks the cosines and sines of positions up in two tables."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.microsoft.heads import head_count, merge_heads, split_heads
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, fixed_size, refuse_others
from netwright.layers.checks import require_rank
from netwright.layers.tensor.shorthands import positions, typed_like


@converts("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(node: Node) -> OutputSlot:
    refuse_others(node, 4, ("interleaved", "num_heads", "rotary_embedding_dim", "is_packed_batching", "scale"))
    input, places, cosines, sines = map(node.input, range(4))
    require(input.info.rank in (3, 4), f"the input is {input.info}, but must have rank 3 or 4")
    require_rank("cos_cache", cosines.info, 2, "[positions, pairs]")
    turned, stated = 2 * fixed_size(node, cosines), node.integer("rotary_embedding_dim", 0)
    require(turned > 0, f"'cos_cache' is {cosines.info}, but must have a column for each pair of features")
    if stated and stated != turned:
        node.refuse(f"rotary_embedding_dim={stated} and tables for {turned} features")
    heads = input
    if input.info.rank == 3:
        heads = split_heads(
            node, "input", input, head_count(node) if stated else fixed_size(node, input) // turned or 1
        )
    require(stated or heads.shape[3] == turned, f"the input is {input.info}, but the tables are for heads of {turned}")
    if places.info.rank < 2:  # the first position, from which the others count
        places = L.expand_dims(positions(heads, 2) + typed_like(L.reshape(places, ()), positions(heads, 2)), 0)
    result = rotated(node, heads, places, cosines, sines, interleaved=node.flag("interleaved"))
    return merge_heads(node, result) if input.info.rank == 3 else result


def rotated(
    node: Node, input: OutputSlot, places: OutputSlot, cosines: OutputSlot, sines: OutputSlot, *, interleaved: bool
) -> OutputSlot:
    """Turn the first features of [batch, heads, sequence, size] by the tables' rows at `places`, [batch, sequence]."""
    require_rank("position_ids", places.info, 2, "[batch, sequence]")
    require_rank("cos_cache", cosines.info, 2, "[positions, pairs]")
    require(not dims.shapes_differ(cosines.info.shape, sines.info.shape), "cos_cache and sin_cache differ in shape")
    pairs, size = fixed_size(node, cosines), fixed_size(node, input)
    require(0 < 2 * pairs <= size, f"heads of {size} features cannot make the {pairs} pairs of {cosines.info}")
    cosines, sines = (L.gather(table, L.expand_dims(places, 1)) for table in (cosines, sines))
    # A pair (a, b) becomes (a cos - b sin, b cos + a sin).
    cosines, sines = L.concat([cosines, cosines], -1), L.concat([-sines, sines], -1)
    turned = input[..., : 2 * pairs] if 2 * pairs < size else input
    if interleaved:
        order = np.arange(2 * pairs).reshape(2, pairs).T.ravel()
        cosines, sines = L.gather(cosines, order, -1), L.gather(sines, order, -1)
        partners = L.gather(turned, np.arange(2 * pairs) ^ 1, -1)
    else:
        partners = L.concat([turned[..., pairs:], turned[..., :pairs]], -1)
    result = turned * cosines + partners * sines
    return result if turned is input else L.concat([result, input[..., 2 * pairs :]], -1)
