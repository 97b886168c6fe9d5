"""Knows what other libraries call our builders, to suggest ours for a name that is not there."""

import re
from collections.abc import Collection

from netwright.core.errors import NotFoundError, no_attribute

_WORDS = {
    "arc": "a",
    "avg": "average",
    "conv": "convolution",
    "cum": "cumulative",
    "deconv": "transposeconvolution",
    "norm": "normalization",
    "pool": "pooling",
    "prod": "product",
}
"""Abbreviations within names."""
_SYNONYMS = {
    "absolute": "abs",
    "attention": "sdpa scaled_dot_product_attention multi_head_attention",
    "batch_matmul": "matmul bmm dot mm",
    "bounded_relu": "clip clamp hardtanh",
    "broadcast_to": "expand",
    "cast": "astype to",
    "concat": "cat concatenate",
    "depth_to_space": "pixel_shuffle",
    "depthwise_convolution2d": "depthwise depthwise_conv",
    "convolution2d": "conv convolution",
    "divide": "div true_divide",
    "expand_dims": "unsqueeze",
    "fill": "full zeros ones",
    "fully_connected": "linear dense gemm fc",
    "gather": "embedding take index_select",
    "gather_elements": "take_along_axis",
    "global_average_pooling2d": "adaptive_avg_pool2d global_avg_pool",
    "l2_normalization": "normalize",
    "multiply": "mul",
    "negative": "neg",
    "power": "pow",
    "resize": "interpolate upsample",
    "reverse": "flip",
    "rotary_embedding": "rope rotary",
    "round_even": "round rint",
    "soft_relu": "softplus",
    "space_to_depth": "pixel_unshuffle",
    "strided_slice": "slice",
    "subtract": "sub",
    "swish": "silu",
    "top_k": "sort argsort",
    "transpose": "permute",
    **{f"transpose_convolution{n}d": f"conv_transpose{n}d conv{n}d_transpose" for n in (1, 2, 3)},
    "trilu": "tril triu",
    "where": "select masked_fill",
}


def no_builder(name: str, known: Collection[str]) -> NotFoundError:
    """Make the error for a name that `netwright.layers` lacks."""
    ours = {_spelled_out(each): each for each in known if each.islower()}
    ours |= {_spelled_out(each): builder for builder, names in _SYNONYMS.items() for each in names.split()}
    found = ours.get(_spelled_out(name)) or ours.get(f"reduce{_spelled_out(name)}")
    return no_attribute("`netwright.layers`", name, known, found and f"use `{found}`")


def _spelled_out(name: str) -> str:
    """The name in small letters, without underscores or abbreviations."""
    name = name.lower().replace("_", "")
    words = "|".join(sorted({*_WORDS, *_WORDS.values()}, key=len, reverse=True))
    return re.sub(words, lambda match: _WORDS.get(match[0], match[0]), name)
