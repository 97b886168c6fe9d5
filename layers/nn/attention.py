"""Declares scaled dot-product attention."""

import math
from typing import NamedTuple

from netwright.core import (
    DataType,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder
from netwright.layers.checks import require_broadcasts_to, require_rank, require_real, require_shape
from netwright.layers.math.linalg import batch_matmul
from netwright.layers.math.logic import equal, less_equal, where
from netwright.layers.math.reduction import reduce_max
from netwright.layers.math.unary import is_nan, sqrt
from netwright.layers.nn.activation import tanh
from netwright.layers.nn.normalization import softmax
from netwright.layers.requantization import RequantizingDescriptor
from netwright.layers.tensor.gather import gather
from netwright.layers.tensor.reshape import expand_dims
from netwright.layers.tensor.shorthands import axis_size, positions, typed_like, widened

__all__ = ["AttentionDescriptor", "attention"]


class AttentionStages(NamedTuple):
    """The scores after each step on the way to the weights. Each is [batch, query heads, queries, keys]."""

    scaled: OutputSlot
    capped: OutputSlot
    masked: OutputSlot
    weights: OutputSlot


@layer_type("Attention")
class AttentionDescriptor(RequantizingDescriptor):
    """`softmax(scale * query @ key.T + mask) @ value`, on inputs of [batch, heads, sequence, size].

    The key and the value may have fewer heads; each then serves a run of adjacent query heads. The mask broadcasts
    to [batch, query heads, queries, keys], and is either added or, as bool, true where a query may see a key.
    """

    family = Family.MATRIX
    traits = Trait.TOLERATES_FLOAT16
    scale: float | None = None
    """What multiplies the scores. None stands for `1 / sqrt(size)`."""
    causal: bool = False
    """Whether query `i` sees only the keys 0 to `i`, however many keys there are."""
    align_to_end: bool = False
    """Whether `causal` counts from the end instead, so that the last query sees every key, as after cached keys."""
    softcap: float | None = None
    """Scores become `softcap * tanh(scores / softcap)`, before any masking."""
    zero_blind_queries: bool = True
    """Whether a query that may see no key gives zeros, as in ONNX, or NaN, as a plain softmax does."""
    zero_nan_weights: bool = False
    """Whether weights that are NaN become zeros. All of a query's are, if it is blind or a score is NaN or +inf."""
    mask_fill: float | None = -math.inf
    """What replaces a score, even a NaN, where the mask is false or -inf. With None, the mask is only added."""

    def infer(
        self, query: TensorInfo, key: TensorInfo, value: TensorInfo, mask: TensorInfo | None = None
    ) -> TensorInfo:
        for slot, info in (("query", query), ("key", key), ("value", value)):
            require_real(slot, info)
            require_rank(slot, info, 4, "[batch, heads, sequence, size]")
        require(self.softcap is None or self.softcap > 0, f"softcap is {self.softcap}, but must be positive or None")
        require(self.causal or not self.align_to_end, "`align_to_end` moves the causal mask; give `causal=True` too")
        (batch, heads, queries, size), (_, key_heads, keys, _) = query.shape, key.shape
        require_shape("key", key, (batch, key_heads, keys, size), "the query's batch and size")
        require_shape("value", value, (*key.shape[:3], value.shape[3]), "the key's batch, heads and sequence")
        if dims.differ(heads if key_heads == 0 else heads % key_heads, 0):
            raise InvalidArgumentError(
                f"the query has {heads} heads, which must be a multiple of the key's {key_heads}"
            )
        if mask:
            if mask.data_type is DataType.BOOL:
                require(self.mask_fill is not None, "a bool mask cannot be added; give `mask_fill` a number")
            else:
                require_real("mask", mask)
            require_broadcasts_to("mask", mask, (batch, heads, queries, keys))
        return self.result((batch, heads, queries, value.shape[3]), query)

    def expand(
        self, query: OutputSlot, key: OutputSlot, value: OutputSlot, mask: OutputSlot | None
    ) -> OutputSlot | None:
        if any(slot is not None and slot.info.quantization for slot in (query, key, value, mask)):
            return None
        weights = self.stages(query, key, mask).weights
        return typed_like(batch_matmul(weights, _for_each_head(value, weights)), query)

    def stages(self, query: OutputSlot, key: OutputSlot, mask: OutputSlot | None) -> AttentionStages:
        """Build the attention weights from other layers, in float32 or wider."""
        query = widened(query)
        product = batch_matmul(query, _for_each_head(key, query), transpose_right=True)
        scaled = product / sqrt(typed_like(axis_size(query, 3), query)) if self.scale is None else product * self.scale
        masked = capped = tanh(scaled / self.softcap) * self.softcap if self.softcap else scaled
        if mask is not None:
            if self.mask_fill is None:
                masked = masked + typed_like(mask, masked)
            elif mask.info.data_type is DataType.BOOL:
                masked = where(mask, masked, self.mask_fill)
            else:
                masked = where(equal(mask, -math.inf), self.mask_fill, masked + typed_like(mask, masked))
        if self.causal:
            masked = where(self.causal_mask(query, key), masked, -math.inf)
        weights = softmax(masked)
        if self.zero_nan_weights:
            weights = where(is_nan(weights), 0.0, weights)
        elif self.zero_blind_queries and (mask is not None or self.align_to_end):
            weights = where(equal(reduce_max(masked, -1, keep_dims=True), -math.inf), 0.0, weights)
        return AttentionStages(scaled, capped, masked, weights)

    def causal_mask(self, query: OutputSlot, key: OutputSlot) -> OutputSlot:
        """Build the [queries, keys] booleans that are true where `causal` lets a query see a key."""
        last_seen = positions(query, 2)
        if self.align_to_end:
            last_seen += axis_size(key, 2) - axis_size(query, 2)
        return less_equal(positions(key, 2), expand_dims(last_seen, 1))

    def multiply_adds(self, query: TensorInfo, key: TensorInfo, value: TensorInfo, *_: TensorInfo | None) -> Dim:
        return dims.product(query.shape[:3]) * key.shape[2] * (key.shape[3] + value.shape[3])


def _for_each_head(shared: OutputSlot, query: OutputSlot) -> OutputSlot:
    """Give a key or a value the query's type, and heads that broadcast to the query's."""
    shared, heads = typed_like(shared, query), shared.info.shape[1:2]
    if heads == (1,) or dims.same_shape(heads, query.info.shape[1:2]):
        return shared
    return gather(shared, positions(query, 1) // (axis_size(query, 1) // axis_size(shared, 1)), 1)


@builder
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    align_to_end: bool = False,
    softcap: float | None = None,
    zero_blind_queries: bool = True,
    zero_nan_weights: bool = False,
    mask_fill: float | None = -math.inf,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Average the values by how well their keys match each query: `softmax(scale * query @ key.T + mask) @ value`.

    The result is [batch, heads, queries, value size].

    Args:
        query: [batch, heads, queries, size].
        key: [batch, key heads, keys, size]. With fewer heads than the query, each serves a run of adjacent query heads,
            as in grouped-query attention.
        value: [batch, key heads, keys, value size].
        mask: It broadcasts to [batch, heads, queries, keys]. Booleans are true where a query may see a key, and floats
            are added to the scores.
        scale: What multiplies the scores. By default, `1 / sqrt(size)`.
        causal: Let query `i` see only the keys 0 to `i`. The triangle is aligned top-left, like PyTorch's `is_causal`.
            So with fewer queries than keys, no query sees the last keys, and a single query sees only the first.
        align_to_end: Align `causal` bottom-right instead, for queries that follow cached keys: query `i` sees the keys
            0 to `keys - queries + i`. With more queries than keys, the first ones see none.
        softcap: Turn the scores into `softcap * tanh(scores / softcap)`, before any masking.
        zero_blind_queries: A query that may see no key gives zeros. With False it gives NaN, as a plain softmax does.
        zero_nan_weights: Replace weights that are NaN by zeros, as PyTorch's exports do. All of a query's weights are
            NaN if it sees no key, or if one of its scores is NaN or +inf.
        mask_fill: What replaces a score, even a NaN, where the mask is false or -inf. With None, a float mask is only
            added.

    Example:
        >>> network = nw.INetwork()
        >>> query = network.add_input("query", nw.TensorInfo((1, 1, 2, 1)))
        >>> key, value = np.ones((1, 1, 3, 1)), np.reshape([10.0, 20.0, 60.0], (1, 1, 3, 1))
        >>> _ = network.add_output("causal", L.attention(query, key, value, causal=True))
        >>> _ = network.add_output("cached", L.attention(query, key, value, causal=True, align_to_end=True))
        >>> results = nw.compile(network, ["CpuRef"]).run({"query": np.ones((1, 1, 2, 1), np.float32)})
        >>> results["causal"].round().ravel().tolist(), results["cached"].round().ravel().tolist()
        ([10.0, 15.0], [15.0, 30.0])
    """
    descriptor = AttentionDescriptor(
        scale=scale,
        causal=causal,
        align_to_end=align_to_end,
        softcap=softcap,
        zero_blind_queries=zero_blind_queries,
        zero_nan_weights=zero_nan_weights,
        mask_fill=mask_fill,
        requantize=requantize,
    )
    return apply(descriptor, query, key, value, mask, name=name)
