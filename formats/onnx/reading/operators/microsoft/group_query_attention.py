"""Converts GroupQueryAttention, the causal attention of language models.

Its cache may have room to spare, and each item of the batch fills it to a length of its own. So the new keys go where
`seqlens_k` says, which is known only while running.
"""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims, require
from netwright.formats.onnx.reading.affine import as_type
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.attention import covering
from netwright.formats.onnx.reading.operators.microsoft.heads import head_count, merge_heads, split_heads
from netwright.formats.onnx.reading.operators.microsoft.rotary import rotated
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, fixed_size, refuse_others
from netwright.layers.checks import require_rank
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like

_ATTRIBUTES = (
    *("num_heads", "kv_num_heads", "scale", "softcap", "smooth_softmax", "causal", "local_window_size"),
    *("do_rotary", "rotary_interleaved", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon", "kv_cache_bit_width"),
)
_ONE_MORE_ROW = (0, 0), (0, 0), (0, 1), (0, 0)


@converts("GroupQueryAttention", domain=DOMAIN)
def group_query_attention(node: Node) -> list[OutputSlot]:
    refuse_others(
        node, 12, _ATTRIBUTES, qk_output=0, sliding_window_cache=0, k_quant_type=b"NONE", v_quant_type=b"NONE"
    )
    query, key, value = _operands(node)
    lengths = L.reshape(as_type(node.input(5), DataType.INT64), (-1, 1)) + 1
    total = L.reshape(as_type(node.input(6), DataType.INT64), ())
    # A first prompt starts at 0, and is padded at its end. Later tokens end at each item's length.
    is_prompt = L.equal(total, axis_size(query, 2))
    starts = L.where(is_prompt, 0, lengths - axis_size(query, 2))
    places = starts + positions(query, 2)
    is_alike = dims.same_shape(query.info.shape[2:3], key.info.shape[2:3])
    if node.flag("do_rotary"):
        angles = places
        if (given := node.optional(9)) is not None:
            require_rank("position_ids", given.info, 2, "[batch, sequence]")
            given = as_type(given, DataType.INT64)
            angles = L.where(is_prompt, given[:1, :1] + places, given)
        tables, interleaved = (node.input(7), node.input(8)), node.flag("rotary_interleaved")
        query = rotated(node, query, angles, *tables, interleaved=interleaved)
        if not is_alike:
            angles = L.gather(angles, positions(key, 2), 1)
        key = rotated(node, key, angles, *tables, interleaved=interleaved)
    if not is_alike:
        # A layer that shares the cache of another has no new keys. Any other number gets a start that fails the run.
        added = axis_size(key, 2)
        starts = L.where(L.equal(added, axis_size(query, 2)), starts, L.where(L.equal(added, 0), lengths, -1))
    key, value = _caches(node, key, value, starts, lengths, total)
    return [merge_heads(node, _attend(node, query, key, value, _visible(node, key, places, lengths))), key, value]


def _operands(node: Node) -> list[OutputSlot]:
    """Return the query, the key and the value, each as [batch, heads, sequence, size]."""
    heads = head_count(node), *[head_count(node, "kv_num_heads")] * 2
    if node.optional(1) is None:
        size, rest = divmod(fixed_size(node, node.input()), sum(heads))
        require(not rest, f"the packed query is {node.input().info}, which cannot be split into {sum(heads)} heads")
        given = L.split(node.input(), [count * size for count in heads], -1)
    else:
        given = node.input(0), node.input(1), node.input(2)
    return [split_heads(node, *each) for each in zip(("query", "key", "value"), given, heads, strict=True)]


def _caches(
    node: Node, key: OutputSlot, value: OutputSlot, starts: OutputSlot, lengths: OutputSlot, total: OutputSlot
) -> list[OutputSlot]:
    """Return the keys and the values: for each item the past ones up to its start, then the new ones, then zeros."""
    past_key, past_value = node.optional(3), node.optional(4)
    require((past_key is None) == (past_value is None), "it needs both past_key and past_value, or neither")
    pools = [L.pad(new, _ONE_MORE_ROW) for new in (key, value)]
    held, added = node.add_constant(np.int64(0)), axis_size(key, 2)
    if past_key is not None and past_value is not None:
        require_rank("past_key", past_key.info, 4, "[batch, heads, sequence, size]")
        pools, held = [L.concat([past_key, pools[0]], 2), L.concat([past_value, pools[1]], 2)], axis_size(past_key, 2)
    room = L.maximum(total, held)
    rows = L.arange(0, room)
    sources = L.where(L.less(rows, starts), rows, held + L.minimum(rows - starts, added))
    # Lengths that the cache cannot have become an index out of range, which fails the run.
    fits = (starts >= 0) & (starts <= held) & (lengths <= room)
    sources = L.where(fits, sources, held + added + 1)
    return [L.gather(pool, sources, 2, batch_dims=1) for pool in pools]


def _visible(node: Node, key: OutputSlot, places: OutputSlot, lengths: OutputSlot) -> OutputSlot:
    """Mark which keys the queries at `places` may see, as [batch, 1, queries, keys]."""
    keys, window = positions(key, 2), node.integer("local_window_size", -1)
    if not node.flag("causal", True):
        if window >= 0:
            node.refuse("a local window that is not causal")
        return L.less(keys, L.expand_dims(lengths, (1, 3)))
    visible = keys < L.expand_dims(L.minimum(places + 1, lengths), (1, 3))
    return visible & (keys > L.expand_dims(places - window, (1, 3))) if window >= 0 else visible


def _attend(node: Node, query: OutputSlot, key: OutputSlot, value: OutputSlot, visible: OutputSlot) -> OutputSlot:
    bias, sinks = node.optional(10), node.optional(11)
    mask = visible if bias is None else L.where(visible, covering(bias, key), -math.inf)
    if sinks is not None or node.integer("smooth_softmax", 0) == 1:
        # A sink takes weight and gives nothing: it is a key and a value of zeros, whose score is all in the mask.
        mask = typed_like(L.where(visible, np.float32(0), -math.inf), query) if bias is None else mask
        mask = L.pad(mask, ((0, 0), (0, 0), (0, 0), (0, 1)))
        if sinks is not None:
            mask = L.where(L.less(positions(mask, 3), axis_size(key, 2)), mask, L.reshape(sinks, (-1, 1, 1)))
        key, value = L.pad(key, _ONE_MORE_ROW), L.pad(value, _ONE_MORE_ROW)
    scale, softcap = node.real("scale", 0) or None, max(node.real("softcap", 0), 0) or None
    return L.attention(query, key, value, mask, scale=scale, softcap=softcap)
