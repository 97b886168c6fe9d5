"""Scaled dot-product attention."""

from netwright.core import (
    DataType,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    dims,
    layer_type,
    require,
)
from netwright.layers.building import apply, builder
from netwright.layers.checks import require_rank, require_real, require_shape
from netwright.layers.normalizations import require_broadcasts_to
from netwright.layers.results import RequantizingDescriptor

__all__ = ["AttentionDescriptor", "attention"]


@layer_type("Attention")
class AttentionDescriptor(RequantizingDescriptor):
    """`softmax(scale * query @ key.T + mask) @ value`, on inputs of [batch, heads, sequence, size].

    The key and the value may have fewer heads; each then serves a run of adjacent query heads. The mask broadcasts
    to [batch, query heads, queries, keys], and is either added or, as bool, true where a query may see a key.
    A query that may see no key gives zeros.
    """

    scale: float | None = None
    """None stands for `1 / sqrt(size)`."""
    causal: bool = False
    """Whether query `i` sees only the keys up to `i`. Queries that follow cached keys need a mask instead."""
    softcap: float | None = None
    """Scores become `softcap * tanh(scores / softcap)`, before any masking."""

    def infer(
        self, query: TensorInfo, key: TensorInfo, value: TensorInfo, mask: TensorInfo | None = None
    ) -> TensorInfo:
        for slot, info in (("query", query), ("key", key), ("value", value)):
            require_real(slot, info)
            require_rank(slot, info, 4, "[batch, heads, sequence, size]")
        require(self.softcap is None or self.softcap > 0, f"softcap is {self.softcap}, but must be positive or None")
        (batch, heads, queries, size), (_, key_heads, keys, _) = query.shape, key.shape
        require_shape("key", key, (batch, key_heads, keys, size), "the query's batch and size")
        require_shape("value", value, (*key.shape[:3], value.shape[3]), "the key's batch, heads and sequence")
        if key_heads == 0 or dims.differ(heads % key_heads, 0):
            raise InvalidArgumentError(
                f"the query has {heads} heads, which must be a multiple of the key's {key_heads}"
            )
        if mask:
            if mask.data_type is not DataType.BOOL:
                require_real("mask", mask)
            require_broadcasts_to("mask", mask, (batch, heads, queries, keys))
        return self.result((batch, heads, queries, value.shape[3]), query)


@builder
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    softcap: float | None = None,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Average the values by how well their keys match each query. Inputs are [batch, heads, sequence, size]."""
    descriptor = AttentionDescriptor(scale=scale, causal=causal, softcap=softcap, requantize=requantize)
    return apply(descriptor, query, key, value, mask, name=name)
