"""Recognizing scaled dot-product attention."""

import math
from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, Patch, Proposal, dims, rule
from netwright.strategies.rules.formulas import is_operation, number

# A score that is replaced by this or less has no weight beside a real one.
_HIDING_FILL = -1e9
# Adding this swallows a score whole, so a query that sees no key weighs all alike, as it does after a Where.
_SWALLOWING_FILL = -1e30


class _Scaled(NamedTuple):
    tensor: OutputSlot
    scale: float
    layers: list[Layer]


class _Mask(NamedTuple):
    tensor: OutputSlot
    fill: float | None = None
    """None if `tensor` is added. Otherwise it is a condition, and this replaces the hidden scores."""
    hides_where: bool = False


@rule(L.BatchMatMulDescriptor)
def recognize_attention(layer: Layer) -> Proposal:
    """`softmax(scale * query @ key.T + mask) @ value` becomes an Attention layer."""
    softmax, last, info = layer.source(0).layer, layer.descriptor, layer.output.info
    assert isinstance(last, L.BatchMatMulDescriptor)
    if not isinstance(softmax.descriptor, L.SoftmaxDescriptor) or last.transpose_left or not info.data_type.is_float:
        return "it does not weigh values by a floating-point softmax"
    if info.rank not in (3, 4) or softmax.descriptor.axis not in (-1, info.rank - 1):
        return "the softmax is not over the keys of a batch"
    outer = _unscaled(softmax.source())
    scores, mask = _unmasked(outer.tensor)
    inner = _unscaled(scores)
    product, first = inner.tensor.layer, inner.tensor.layer.descriptor
    if not isinstance(first, L.BatchMatMulDescriptor):
        return "the scores are not a product of queries and keys"
    query, key, value = _unscaled(product.source(0)), _unscaled(product.source(1)), layer.source(1)
    if any(slot.info.rank != info.rank for slot in (query.tensor, key.tensor, value)):
        return "the queries, keys and values differ in rank"
    mask_scale = outer.scale * softmax.descriptor.beta
    scale = mask_scale * inner.scale * query.scale * key.scale
    if not 0 < scale < math.inf or (mask and mask_scale != 1 and (mask.fill is not None or mask_scale <= 0)):
        return "the scale is not positive, or applies to the scores that a Where fills in"
    if mask and (reason := _obstacle(mask, inner.tensor)):
        return reason
    parts = [layer, softmax, *outer.layers, outer.tensor.layer, *inner.layers, product, *query.layers, *key.layers]
    patch = Patch(*dict.fromkeys(parts))
    q = _operand(patch, query.tensor, swapped=first.transpose_left)
    k = _operand(patch, key.tensor, swapped=not first.transpose_right)
    v = _operand(patch, value, swapped=last.transpose_right)
    heads = (k.info.shape[1],) if k.info.shape[1] == 1 else q.info.shape[1:2]
    if not (
        dims.same_shape(k.info.shape[:2], (q.info.shape[0], *heads))
        and dims.same_shape(k.info.shape[:3], v.info.shape[:3])
    ):
        return "the queries, keys and values may broadcast against each other"
    added = mask and _additive(patch, mask, mask_scale, info.data_type)
    if added and added.info.rank == info.rank == 3:
        added = L.expand_dims(added, 1)
    result = L.attention(q, k, v, added, scale=scale, zero_blind_queries=False)
    return patch.replace(layer.output, result if info.rank == 4 else L.squeeze(result, 1))


def _unscaled(tensor: OutputSlot) -> _Scaled:
    """The tensor that `tensor` is a multiple of."""
    scaled = _Scaled(tensor, 1.0, [])
    while scaled.tensor.sole_consumer and (found := _multiple(scaled.tensor.layer)):
        if found[0].info.rank != tensor.info.rank:
            break
        scaled = _Scaled(found[0], scaled.scale * found[1], [*scaled.layers, scaled.tensor.layer])
    return scaled


def _multiple(layer: Layer) -> tuple[OutputSlot, float] | None:
    match layer.descriptor:
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.MULTIPLY):
            return next(((base, factor) for base, other in _either_order(layer) if (factor := number(other))), None)
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.DIVIDE) if divisor := number(layer.source(1)):
            return layer.source(0), 1 / divisor
        case L.ActivationDescriptor(function=L.ActivationFunction.LINEAR, alpha=alpha, beta=0):
            return layer.source(), alpha
    return None


def _either_order(layer: Layer, first: int = 0) -> list[tuple[OutputSlot, OutputSlot]]:
    a, b = layer.source(first), layer.source(first + 1)
    return [(a, b), (b, a)]


def _unmasked(tensor: OutputSlot) -> tuple[OutputSlot, _Mask | None]:
    layer = tensor.layer
    if is_operation(layer, L.BinaryOperation.ADD):
        for scores, mask in _either_order(layer):
            if isinstance(_unscaled(scores).tensor.layer.descriptor, L.BatchMatMulDescriptor):
                return scores, _Mask(mask)
    elif isinstance(layer.descriptor, L.WhereDescriptor):
        for index, (scores, other) in enumerate(_either_order(layer, 1)):
            if (fill := number(other)) is not None and other.info.rank <= scores.info.rank:
                return scores, _Mask(layer.source(0), fill, hides_where=index == 1)
    return tensor, None


def _obstacle(mask: _Mask, scores: OutputSlot) -> str | None:
    if mask.fill is not None and not mask.fill <= _HIDING_FILL:
        return f"scores of {mask.fill} may still have weight"
    # The number of keys is that of the values, so the mask cannot enlarge it.
    pairs = zip(reversed(mask.tensor.info.shape[:-1]), reversed(scores.info.shape[:-1]), strict=False)
    fits = all(size == 1 or dims.same_shape((size,), (full,)) for size, full in pairs)
    return None if fits and 0 < mask.tensor.info.rank <= scores.info.rank else "the mask may enlarge the scores"


def _operand(patch: Patch, tensor: OutputSlot, *, swapped: bool) -> OutputSlot:
    """As [batch, heads, sequence, size]. Swapping the last two axes is merged into a Transpose that is there."""
    order = unmoved = tuple(range(tensor.info.rank))
    if swapped:
        if isinstance(descriptor := tensor.layer.descriptor, L.TransposeDescriptor):
            order, tensor = descriptor.permutation, tensor.layer.source()
        order = (*order[:-2], order[-1], order[-2])
    result = patch.tap(tensor) if order == unmoved else L.transpose(patch.tap(tensor), order)
    return result if len(order) == 4 else L.expand_dims(result, 1)


def _additive(patch: Patch, mask: _Mask, scale: float, data_type: DataType) -> OutputSlot:
    tensor = patch.tap(mask.tensor)
    if mask.fill is None:
        return tensor if scale == 1 else tensor * scale
    hidden, seen = (np.asarray(each, data_type.numpy) for each in (min(mask.fill, _SWALLOWING_FILL), 0))
    return L.where(tensor, *((hidden, seen) if mask.hides_where else (seen, hidden)))
