"""Converts Attention, QAttention and MultiHeadAttention, which share their masks and caches."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims, require
from netwright.formats.onnx.reading.affine import along, as_type
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.reading.operators.microsoft.heads import head_count, merge_heads, split_heads
from netwright.formats.onnx.reading.operators.microsoft.signatures import DOMAIN, fixed_size, refuse_others
from netwright.layers.checks import require_rank
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like

_SHARED = "num_heads", "scale", "unidirectional", "mask_filter_value"
_Pair = tuple[OutputSlot, OutputSlot]


@converts("Attention", domain=DOMAIN)
def attention(node: Node) -> list[OutputSlot]:
    attributes = *_SHARED, "qkv_hidden_sizes", "rotary_embedding_dim"
    refuse_others(node, 6, attributes, do_rotary=0, past_present_share_buffer=0)
    require_rank("weights", node.input(1).info, 2, "[input features, query, key and value features]")
    projected = L.fully_connected(node.input(), node.transposed(node.input(1), (1, 0)), node.optional(2))
    return _self_attention(node, projected, node.optional(3), node.optional(4), node.optional(5))


@converts("QAttention", domain=DOMAIN)
def quantized_attention(node: Node) -> list[OutputSlot]:
    refuse_others(node, 9, _SHARED, do_rotary=0, past_present_share_buffer=0)
    bias, zero_point = node.input(2), node.optional(6)
    zero_point = None if zero_point is None else along(zero_point, -2, 2)
    sums = L.integer_matmul(node.input(0), node.input(1), zero_point, node.optional(7))
    scale = as_type(node.input(3), DataType.FLOAT32) * as_type(node.input(4), DataType.FLOAT32)
    projected = typed_like(L.cast(sums, DataType.FLOAT32) * scale, bias) + bias
    return _self_attention(node, projected, node.optional(5), node.optional(8), None)


def _self_attention(
    node: Node, projected: OutputSlot, padding: OutputSlot | None, past: OutputSlot | None, bias: OutputSlot | None
) -> list[OutputSlot]:
    """Attend among queries, keys and values that lie side by side. The cache stacks the keys on the values."""
    features = fixed_size(node, projected)
    sizes = node.integers("qkv_hidden_sizes", ()) or (features // 3,) * 3
    require(len(sizes) == 3 and sum(sizes) == features, f"{features} features are no query, key and value of {sizes}")
    parts = L.split(projected, sizes, -1)
    query, key, value = (split_heads(node, "input", part, head_count(node)) for part in parts)
    if past is not None:
        require_rank("past", past.info, 5, "[2, batch, heads, sequence, size]")
        require(not dims.differ(past.info.shape[0], 2), f"'past' is {past.info}, but must stack keys and values")
    cache = None if past is None else (past[0], past[1])
    output, key, value, *_ = _attend(node, query, (key, value), cache, padding, bias)
    return [output, L.stack([key, value], 0)] if node.uses_output(1) else [output]


@converts("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(node: Node) -> list[OutputSlot]:
    refuse_others(node, 8, _SHARED)
    query, key, value = _operands(node)
    past_key, past_value = node.optional(6), node.optional(7)
    require((past_key is None) == (past_value is None), "it needs both past_key and past_value, or neither")
    cache = None if past_key is None or past_value is None else (past_key, past_value)
    return _attend(node, query, (key, value), cache, node.optional(4), node.optional(5))


def _operands(node: Node) -> list[OutputSlot]:
    """Return MultiHeadAttention's query, key and value with their biases, each as [batch, heads, sequence, size]."""
    heads = head_count(node)
    if node.input(0).info.rank == 5:
        given = _unpacked(node, node.input(0), 3)
    elif node.input(1).info.rank == 5:
        given = [node.input(0), *_unpacked(node, node.input(1), 2)]
    else:
        given = [node.input(index) for index in range(3)]
    if (bias := node.optional(3)) is not None:
        require_rank("bias", bias.info, 1, "the biases of the query, the key and the value")
        features = fixed_size(node, given[0])
        biases = bias[:features], bias[features : 2 * features], bias[2 * features :]
        # Keys and values that have heads come from a cache, and have had their biases.
        given = [each if each.info.rank == 4 else each + part for each, part in zip(given, biases, strict=True)]
    return [
        each if each.info.rank == 4 and name != "query" else split_heads(node, name, each, heads)
        for name, each in zip(("query", "key", "value"), given, strict=True)
    ]


def _unpacked(node: Node, packed: OutputSlot, count: int) -> list[OutputSlot]:
    """Take apart [batch, sequence, heads, count, size], into tensors of [batch, sequence, features]."""
    require(packed.info.shape[3] == count, f"the packed input is {packed.info}, but must have {count} on axis 3")
    shape = 0, 0, fixed_size(node, packed, 2) * fixed_size(node, packed)
    return [L.reshape(part, shape, copy_zeros=True) for part in L.split(packed, count, 3)]


def _attend(
    node: Node, query: OutputSlot, new: _Pair, past: _Pair | None, padding: OutputSlot | None, bias: OutputSlot | None
) -> list[OutputSlot]:
    """Return the result, all the keys, all the values, and the scores if they are in use."""
    key, value = new if past is None else (L.concat(pair, 2) for pair in zip(past, new, strict=True))
    mask = None if padding is None else _padding_mask(node, padding, query, key)
    is_causal = node.flag("unidirectional")
    # Under a mask, a query may see only padding. Its result then depends on how ONNX Runtime hides the later keys.
    is_plain = mask is None and not node.uses_output(3) and dims.same_shape(query.info.shape[2:3], new[0].shape[2:3])
    if is_causal and not is_plain:
        queries, held = L.expand_dims(positions(query, 2), 1), axis_size(key, 2) - axis_size(new[0], 2)
        is_last = L.equal(queries + 1, axis_size(query, 2))  # it sees every key, however many there are
        visible = (positions(key, 2) <= queries + held) | is_last
        mask = L.where(visible, np.float32(0) if mask is None else mask, np.finfo(np.float32).min)
    if mask is not None and query.info.data_type is not DataType.FLOAT32:
        mask = typed_like(L.maximum(mask, float(np.finfo(np.float16).min)), query)
    if bias is not None:
        mask = bias if mask is None else mask + bias
    descriptor = L.AttentionDescriptor(
        scale=node.real("scale", 0) or None,
        causal=is_causal and is_plain,
        align_to_end=is_causal and is_plain and past is not None,
        zero_blind_queries=False,
        mask_fill=None,
    )
    results = [merge_heads(node, L.apply(descriptor, query, key, value, mask)), key, value]
    return [*results, typed_like(descriptor.stages(query, key, mask).masked, query)] if node.uses_output(3) else results


def _padding_mask(node: Node, padding: OutputSlot, query: OutputSlot, key: OutputSlot) -> OutputSlot:
    """Turn lengths, or marks that are positive for each real key, into what is added to the scores."""
    rank = padding.info.rank
    if rank not in (1, 2, 3):
        node.refuse(f"a mask of rank {rank}")
    if rank == 1:
        visible = _within_bounds(as_type(padding, DataType.INT64), query, key)
    else:
        visible = L.expand_dims(L.greater(padding, 0), (1, 2) if rank == 2 else 1)
    return L.where(visible, np.float32(0), np.float32(node.real("mask_filter_value", -10000.0)))


def _within_bounds(bounds: OutputSlot, query: OutputSlot, key: OutputSlot) -> OutputSlot:
    """Mark the keys before each item's end. If there are two bounds for each item, the starts follow the ends."""
    keys = positions(key, 2)
    if dims.same_shape(bounds.info.shape, query.info.shape[:1]):
        return L.less(keys, L.expand_dims(bounds, (1, 2, 3)))
    items, batch = L.expand_dims(positions(query, 0), (1, 2, 3)), axis_size(query, 0)
    has_starts = L.equal(axis_size(bounds, 0), 2 * batch)
    starts = L.where(has_starts, L.gather(bounds, L.where(has_starts, items + batch, items)), 0)
    return L.logical_and(L.less(keys, L.gather(bounds, items)), L.less_equal(starts, keys))
