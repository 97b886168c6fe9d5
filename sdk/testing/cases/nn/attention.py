"""Defines the cases for attention, with masks and shared heads."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from netwright.core import Array
from netwright.layers import attention
from netwright.testing.cases.case import Case, normal, quantized
from netwright.testing.cases.definitions import OTHER_FLOATS, gives, rescaled


def _attention(
    *inputs: Array,
    scale: float | None = None,
    causal: bool = False,
    align_to_end: bool = False,
    softcap: float | None = None,
) -> Array:
    query, key, value = (each.astype(float) for each in inputs[:3])
    mask = inputs[3] if inputs[3:] else np.zeros(())
    bias = np.broadcast_to(
        np.where(mask, 0, -math.inf) if mask.dtype == bool else mask, (*query.shape[:3], key.shape[2])
    )
    output = np.zeros((*query.shape[:3], value.shape[3]))
    for item, head, row in np.ndindex(query.shape[:3]):
        shared = head * key.shape[1] // query.shape[1]
        scores = key[item, shared] @ query[item, head, row] * (scale or query.shape[3] ** -0.5)
        powers = np.exp((softcap * np.tanh(scores / softcap) if softcap else scores) + bias[item, head, row])
        if causal:
            powers[max(row + 1 + (key.shape[2] - query.shape[2]) * align_to_end, 0) :] = 0
        if powers.any():
            output[item, head, row] = powers @ value[item, shared] / powers.sum()
    return output


def _case(name: str, *inputs: Array, **options: Any) -> Case:
    return Case(f"attention_{name}", inputs, partial(attention, **options), partial(_attention, **options))


def cases() -> Iterator[Case]:
    query, key, value = normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 6)
    visible = normal(2, 1, 3, 5) > -0.5
    visible[0, 0, 1] = False
    yield _case("plain", query, key, value)
    yield _case("causal", query, key, value, causal=True, scale=0.2)
    at_end = {"causal": True, "align_to_end": True}
    yield _case("after_cached_keys", query, key[:, :2], value[:, :2], **at_end)
    yield _case("more_queries_than_keys", query, key[:, :, :2], value[:, :, :2], **at_end)
    grouped = query, key[:, :2], value[:, :2], normal(4, 3, 5)
    yield Case("attention_grouped", grouped, partial(attention, mask_fill=None), _attention)
    yield _case("one_key_head", query, key[:, :1], value[:, :1])
    yield _case("bool_mask", query, key, value, visible, causal=True)
    yield _case("softcap", query, key, value, np.where(visible, normal(5), -math.inf), softcap=0.7)
    yield _case("no_keys", query, key[:, :, :0], value[:, :, :0])
    for kind in OTHER_FLOATS:
        yield _case(kind, *(each.astype(kind.numpy) for each in (query, key, value)), causal=True)
    # Equal keys give the mean of the values, 1 and 4.
    inputs = [quantized([[[[3]]]], 0.5), quantized([[[[2], [2]]]], 0.5), quantized([[[[2], [8]]]], 0.5)]
    blind = [*[normal(1, 1, 1, 1)] * 3, np.array([False])]
    yield Case("attention_blind_as_nan", blind, partial(attention, zero_blind_queries=False), gives([[[[np.nan]]]]))
    # The first query weighs two values alike. The others have a score of NaN or +inf, or see no key.
    addends = np.array([[0, 0], [0, np.nan], [np.inf, 0], [-np.inf, -np.inf]], np.float32)
    ones, values = np.ones((1, 1, 4, 1), np.float32), np.array([[[[2], [8]]]], np.float32)
    guarded = partial(attention, zero_blind_queries=False, zero_nan_weights=True, mask_fill=None)
    yield Case(
        "attention_nan_weights", [ones, ones[:, :, :2], values, addends], guarded, gives([[[[5], [0], [0], [0]]]])
    )
    yield Case("attention_quantized", inputs, partial(attention, requantize=rescaled(0.25)), gives([[[[10]]]]))
