"""Converts Attention, and the fused activations of optimized transformers.

RotaryEmbedding and LinearAttention are read through ONNX's functions.
"""

import functools
import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like


@converts("Attention")
def attention(node: Node) -> list[OutputSlot]:
    query = _with_heads(node, 0, "q_num_heads")
    key, value = _with_heads(node, 1, "kv_num_heads"), _with_heads(node, 2, "kv_num_heads")
    past_key, past_value, lengths = node.optional(4), node.optional(5), node.optional(6)
    require((past_key is None) == (past_value is None), "it needs both past_key and past_value, or neither")
    require(past_key is None or lengths is None, "it cannot have both past_key and nonpad_kv_seqlen")
    # The queries follow the past keys. So they end with the keys only if there are as many new keys as queries.
    ends_alike = past_key is not None and dims.same_shape(query.info.shape[2:3], key.info.shape[2:3])
    causal = node.flag("is_causal") and lengths is None and (past_key is None or ends_alike)
    if past_key is not None and past_value is not None:
        key, value = L.concat([past_key, key], 2), L.concat([past_value, value], 2)

    descriptor = L.AttentionDescriptor(
        scale=node.real("scale") if node.has("scale") else None,
        causal=causal,
        align_to_end=causal and ends_alike,
        softcap=max(node.real("softcap"), 0) or None,
    )
    mask = _mask(node, query, key, causal=node.flag("is_causal") and not causal)
    output = L.apply(descriptor, query, key, value, mask)
    if node.input().info.rank == 3:
        hidden = output.info.shape[1] * output.info.shape[3]
        shape = (0, 0, hidden if isinstance(hidden, int) else -1)
        output = L.reshape(L.transpose(output, (0, 2, 1, 3)), shape, copy_zeros=True)
    if not node.uses_output(3):
        return [output, key, value]
    stage = node.integer("qk_matmul_output_mode")
    require(0 <= stage <= 3, f"qk_matmul_output_mode is {stage}, but must be from 0 to 3")
    return [output, key, value, typed_like(descriptor.stages(query, key, mask)[stage], query)]


def _with_heads(node: Node, index: int, attribute: str) -> OutputSlot:
    """Return an input as [batch, heads, sequence, size]."""
    slot = node.input(index)
    require(slot.info.rank in (3, 4), f"input {index} is {slot.info}, but must have rank 3 or 4")
    if slot.info.rank == 4:
        return slot
    heads, hidden = node.integer(attribute), slot.info.shape[2]
    require(heads > 0, f"{attribute} is {heads}, but must be at least 1")
    shape = (0, 0, heads, hidden // heads if isinstance(hidden, int) else -1)
    return L.transpose(L.reshape(slot, shape, copy_zeros=True), (0, 2, 1, 3))


def _mask(node: Node, query: OutputSlot, key: OutputSlot, *, causal: bool) -> OutputSlot | None:
    """Join the node's mask with the limits that positions set."""
    mask, limits = node.optional(3), _limits(node, query, key, causal=causal)
    if mask is not None and mask.info.data_type.is_integer:
        mask = typed_like(mask, query)
    # Before opset 24 a last axis of 1 broadcasts.
    if mask is not None and mask.info.rank and (node.opset >= 24 or mask.info.shape[-1] != 1):
        mask = covering(mask, key)
    if not limits:
        return mask
    visible = functools.reduce(L.logical_and, limits)
    if mask is None:
        return visible
    return L.logical_and(visible, mask) if mask.info.data_type is DataType.BOOL else L.where(visible, mask, -math.inf)


def covering(mask: OutputSlot, key: OutputSlot) -> OutputSlot:
    """Pad a short mask to the number of keys. Those beyond its end are hidden."""
    if dims.same_shape(mask.info.shape[-1:], key.info.shape[2:3]):
        return mask
    missing = L.maximum(axis_size(key, 2) - axis_size(mask, -1), 0)
    at_the_end = np.zeros((mask.info.rank, 2), np.int64)
    at_the_end[-1, 1] = 1
    return L.pad(mask, missing * at_the_end, value=0 if mask.info.data_type is DataType.BOOL else -math.inf)


def _limits(node: Node, query: OutputSlot, key: OutputSlot, *, causal: bool) -> list[OutputSlot]:
    """List where a query may see a key: a mask for each of the padding, the causal order and the sliding window."""
    back, ahead = node.integer("left_window_size", -1), node.integer("right_window_size", -1)
    require(min(back, ahead) >= -1, "a window size must be -1, for no limit, or else at least 0")
    past_key, lengths, ahead = node.optional(4), node.optional(6), 0 if causal else ahead
    ends = None if lengths is None else L.reshape(lengths, (-1, 1, 1, 1))
    limits = [L.less(positions(key, 2), ends)] if ends is not None else []
    if max(back, ahead) < 0:
        return limits
    keys, queries = positions(key, 2), L.expand_dims(positions(query, 2), 1)
    if past_key is not None:
        queries += axis_size(past_key, 2)
    elif ends is not None:
        queries += ends - axis_size(query, 2)
    if back >= 0:
        limits.append(L.less_equal(queries - keys, back))
    if ahead >= 0:
        limits.append(L.less_equal(keys - queries, ahead))
    return limits


@converts("Gelu", "BiasGelu", "FastGelu", domain="com.microsoft")
def biased_gelu(node: Node) -> OutputSlot:
    input, bias = node.input(), node.optional(1)
    return L.gelu(input + bias if bias is not None else input, approximate=node.op_type == "FastGelu")


@converts("QuickGelu", domain="com.microsoft")
def quick_gelu(node: Node) -> OutputSlot:
    return node.input() * L.sigmoid(node.input() * node.real("alpha", 1.702))
