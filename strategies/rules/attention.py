"""Recognizes scaled dot-product attention that was exported as its formula.

From the last product backwards, it expects `softmax(outer * (inner * (query @ key.T) + mask)) @ value`. The mask may be
absent or a Where, and the query and the key may be scaled too. All those factors become the layer's one `scale`.
The product may be capped by a Tanh, and PyTorch puts `where(is_nan(weights), 0, weights)` after the softmax.
On 16-bit floats the softmax may stand between Casts to and from float32, in which Attention computes it anyway.
"""

import math
from typing import NamedTuple

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, Patch, Proposal, dims, rule
from netwright.strategies.rules.formulas import is_operation, scalar_value

# Attention scales the queries, which a scale outside this range could make overflow or vanish.
_SCALES = 2.0**-20, 2.0**10
_HALVES = DataType.FLOAT16, DataType.BFLOAT16


class _Scaled(NamedTuple):
    """`tensor * scale`, with the layers that do the scaling."""

    tensor: OutputSlot
    scale: float
    layers: list[Layer]


class _Mask(NamedTuple):
    """What hides some scores: a tensor that is added to them, or the condition of a Where."""

    tensor: OutputSlot
    fill: float | None = None
    """None if `tensor` is added. Otherwise it is a condition, and this replaces the hidden scores."""
    hides_where: bool = False


@rule(L.BatchMatMulDescriptor)
def recognize_attention(layer: Layer) -> Proposal:
    """`softmax(scale * query @ key.T + mask) @ value` becomes an Attention layer."""
    return _attention(layer, is_widened=False)


@rule(L.BatchMatMulDescriptor)
def recognize_widened_attention(layer: Layer) -> Proposal:
    """Recognize attention on 16-bit floats for a backend that would not round the sum of the scores and the mask."""
    return _attention(layer, is_widened=True) if layer.output.info.data_type in _HALVES else "it is not of 16 bits"


def _attention(layer: Layer, is_widened: bool) -> Proposal:
    weights, narrowing = _uncast(layer.source(0), DataType.FLOAT32)
    weights, guard = _unguarded(weights)
    softmax, last, info = weights.layer, layer.descriptor, layer.output.info
    assert isinstance(last, L.BatchMatMulDescriptor)
    if not isinstance(softmax.descriptor, L.SoftmaxDescriptor) or last.transpose_left or not info.data_type.is_float:
        return "it does not weigh values by a floating-point softmax"
    if info.rank not in (3, 4) or softmax.descriptor.axis not in (-1, info.rank - 1):
        return "the softmax is not over the keys of a batch"
    exponents, widening = _uncast(softmax.source(), info.data_type) if narrowing else (softmax.source(), [])
    outer = _unscaled(exponents)
    scores, mask = _unmasked(outer.tensor)
    cap, inner = _uncapped(scores)
    product, first = inner.tensor.layer, inner.tensor.layer.descriptor
    if not isinstance(first, L.BatchMatMulDescriptor):
        return "the scores are not a product of queries and keys"
    query, key, value = _unscaled(product.source(0)), _unscaled(product.source(1)), layer.source(1)
    kinds = {(slot.info.rank, slot.info.data_type) for slot in (query.tensor, key.tensor, value, inner.tensor)}
    if kinds != {(info.rank, info.data_type)}:
        return "the queries, keys and values differ in rank or type"
    mask_scale = outer.scale * softmax.descriptor.beta
    scale = mask_scale * inner.scale * query.scale * key.scale
    softcap = cap and mask_scale * cap
    if not all(_SCALES[0] <= each <= _SCALES[1] for each in (scale, softcap) if each is not None):
        return "the scale or the cap is negative, tiny or huge"
    if mask and (reason := _obstacle(mask, mask_scale, inner.tensor, is_widened)):
        return reason
    scoring = [*outer.layers, outer.tensor.layer, *inner.layers, product, *query.layers, *key.layers]
    patch = Patch(*dict.fromkeys([layer, *narrowing, *guard, softmax, *widening, *scoring]))
    q = _operand(patch, query.tensor, swapped=first.transpose_left)
    k = _operand(patch, key.tensor, swapped=not first.transpose_right)
    v = _operand(patch, value, swapped=last.transpose_right)
    heads = (k.info.shape[1],) if k.info.shape[1] == 1 else q.info.shape[1:2]
    if not (
        dims.same_shape(k.info.shape[:2], (q.info.shape[0], *heads))
        and dims.same_shape(k.info.shape[:3], v.info.shape[:3])
    ):
        return "the queries, keys and values may broadcast against each other"
    given = mask and _mask_input(patch, mask, mask_scale)
    if given is not None and given.info.rank == info.rank == 3:
        given = L.expand_dims(given, 1)
    descriptor = L.AttentionDescriptor(
        scale=scale,
        softcap=softcap,
        zero_blind_queries=False,
        zero_nan_weights=bool(guard),
        mask_fill=mask.fill if mask else None,
    )
    result = L.apply(descriptor, q, k, v, given)
    return patch.replace(layer.output, result if info.rank == 4 else L.squeeze(result, 1))


def _uncast(tensor: OutputSlot, source: DataType) -> tuple[OutputSlot, list[Layer]]:
    """Read past a Cast from `source` between float32 and 16 bits, if that gives `tensor`. Also returns that layer."""
    layer, is_fit = tensor.layer, any({source, tensor.info.data_type} == {DataType.FLOAT32, half} for half in _HALVES)
    if is_fit and isinstance(layer.descriptor, L.CastDescriptor) and layer.source().info.data_type is source:
        return layer.source(), [layer]
    return tensor, []


def _unguarded(tensor: OutputSlot) -> tuple[OutputSlot, list[Layer]]:
    """Read past `where(is_nan(x), 0, x)`, if that gives `tensor`. Returns `x` and those two layers."""
    if isinstance(tensor.layer.descriptor, L.WhereDescriptor):
        test, zero, weights = tensor.layer.connected_sources
        tests_weights = is_operation(test.layer, L.UnaryOperation.IS_NAN) and test.layer.source() is weights
        if tests_weights and scalar_value(zero) == 0 and zero.info.rank <= weights.info.rank:
            return weights, [tensor.layer, test.layer]
    return tensor, []


def _uncapped(tensor: OutputSlot) -> tuple[float | None, _Scaled]:
    """Read `tensor` as `cap * tanh(scaled / cap)`, or else as `scaled` with no cap."""
    after = _unscaled(tensor)
    if not is_operation(tanh := after.tensor.layer, L.ActivationFunction.TANH):
        return None, after
    assert isinstance(tanh.descriptor, L.ActivationDescriptor)
    before, cap = _unscaled(tanh.source()), after.scale * tanh.descriptor.alpha
    scale = cap * tanh.descriptor.beta * before.scale
    return cap, _Scaled(before.tensor, scale, [*after.layers, tanh, *before.layers])


def _unscaled(tensor: OutputSlot) -> _Scaled:
    """Read `tensor` as a multiple of an earlier one, past any scalings by a number whose results have one reader."""
    scaled = _Scaled(tensor, 1.0, [])
    while scaled.tensor.sole_consumer and (found := _as_multiple(scaled.tensor.layer)):
        if found[0].info.rank != tensor.info.rank:
            break
        scaled = _Scaled(found[0], scaled.scale * found[1], [*scaled.layers, scaled.tensor.layer])
    return scaled


def _as_multiple(layer: Layer) -> tuple[OutputSlot, float] | None:
    """The input and the factor of a layer that only multiplies or divides by one number."""
    match layer.descriptor:
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.MULTIPLY):
            return next(((base, by) for base, other in _either_order(layer) if (by := scalar_value(other))), None)
        case L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.DIVIDE) if by := scalar_value(layer.source(1)):
            return layer.source(0), 1 / by
        case L.ActivationDescriptor(function=L.ActivationFunction.LINEAR, alpha=alpha, beta=0):
            return layer.source(), alpha
    return None


def _either_order(layer: Layer, first: int = 0) -> list[tuple[OutputSlot, OutputSlot]]:
    a, b = layer.source(first), layer.source(first + 1)
    return [(a, b), (b, a)]


def _unmasked(tensor: OutputSlot) -> tuple[OutputSlot, _Mask | None]:
    """Split `tensor` into the scores and the mask that was applied to them, if any."""
    layer = tensor.layer
    if is_operation(layer, L.BinaryOperation.ADD):
        for scores, mask in _either_order(layer):
            if isinstance(_uncapped(scores)[1].tensor.layer.descriptor, L.BatchMatMulDescriptor):
                return scores, _Mask(mask)
    elif isinstance(layer.descriptor, L.WhereDescriptor):
        for index, (scores, other) in enumerate(_either_order(layer, 1)):
            if (fill := scalar_value(other)) is not None and other.info.rank <= scores.info.rank:
                return scores, _Mask(layer.source(0), fill, hides_where=index == 1)
    return tensor, None


def _obstacle(mask: _Mask, scale: float, scores: OutputSlot, is_widened: bool) -> str | None:
    """Why Attention cannot apply `mask`, after which the scores are multiplied by `scale`."""
    if mask.fill is not None and (scale != 1 or math.isnan(mask.fill)):
        return "the scores that a Where fills in are NaN, or are then scaled"
    if not _SCALES[0] <= scale <= 1:
        return "the scale of the mask is negative or tiny, or could make it overflow"
    if mask.fill is None and scores.info.data_type in _HALVES and not is_widened:
        return "in 16 bits, adding the mask rounds away the scores of a query that sees no key; Attention keeps them"
    # The number of keys is that of the values, so the mask cannot enlarge it.
    pairs = zip(reversed(mask.tensor.info.shape[:-1]), reversed(scores.info.shape[:-1]), strict=False)
    fits = all(size == 1 or dims.same_shape((size,), (full,)) for size, full in pairs)
    return None if fits and 0 < mask.tensor.info.rank <= scores.info.rank else "the mask may enlarge the scores"


def _operand(patch: Patch, tensor: OutputSlot, *, swapped: bool) -> OutputSlot:
    """Tap `tensor` as [batch, heads, sequence, size], with its last two axes exchanged if `swapped`.

    The exchange is merged into the Transpose that gives `tensor`, if one does.
    """
    order = unmoved = tuple(range(tensor.info.rank))
    if swapped:
        if isinstance(descriptor := tensor.layer.descriptor, L.TransposeDescriptor):
            order, tensor = descriptor.permutation, tensor.layer.source()
        order = (*order[:-2], order[-1], order[-2])
    result = patch.tap(tensor) if order == unmoved else L.transpose(patch.tap(tensor), order)
    return result if len(order) == 4 else L.expand_dims(result, 1)


def _mask_input(patch: Patch, mask: _Mask, scale: float) -> OutputSlot:
    """Build Attention's mask: what to add to the scores, or else a condition that is true where a key is seen."""
    if mask.hides_where and is_operation(mask.tensor.layer, L.UnaryOperation.LOGICAL_NOT):
        return patch.tap(mask.tensor.layer.source())
    tensor = patch.tap(mask.tensor)
    if mask.hides_where:
        return L.logical_not(tensor)
    return tensor if scale == 1 else tensor * scale
