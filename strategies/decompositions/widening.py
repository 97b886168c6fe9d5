"""Runs a layer on a wider type between Casts, where that gives the same results. These are tried last."""

from typing import Any

from netwright import layers as L
from netwright.core import BaseDescriptor, DataType, INetwork, OutputSlot, Trait
from netwright.core.graph.fields import may_hold
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.layers.tensor.shorthands import widened
from netwright.strategies.decompositions.helpers import as_type, folded, is_quantized
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_D = DataType
_CONVERSIONS = L.CastDescriptor, L.BitCastDescriptor, L.StandInDescriptor, L.DequantizeDescriptor
_WIDER = dict.fromkeys((_D.BOOL, _D.INT8, _D.UINT8, _D.INT16, _D.UINT16), _D.INT32) | {_D.UINT32: _D.INT64}
_COMPARING = L.ComparisonDescriptor, L.ArgMinMaxDescriptor, L.TopKDescriptor
_SELECTING = Trait.REARRANGES, Trait.JOINS, L.TriluDescriptor, L.WhereDescriptor
_WRAPPING = (
    L.ElementwiseBinaryDescriptor,
    L.ElementwiseUnaryDescriptor,
    L.ReduceDescriptor,
    L.BatchMatMulDescriptor,
    L.FullyConnectedDescriptor,
    L.PoolingDescriptor,
)
"""Their integer results are the low bits of the wider ones."""


def _cast_back(descriptor: BaseDescriptor, inputs: Any, results: Any) -> list[OutputSlot]:
    infos = descriptor.output_infos([None if each is None else each.info for each in inputs])
    return [as_type(result, info.data_type) for result, info in zip(results, infos, strict=True)]


@decomposes(L.ArgMinMaxDescriptor, L.TopKDescriptor, priority=Priority.TYPE)
def indices_of_a_usual_type(descriptor: Any, *inputs: OutputSlot) -> Results:
    """Find int32 indices as int64, and any others as int32."""
    other = descriptor.with_changes(index_type=_D.INT64 if descriptor.index_type is _D.INT32 else _D.INT32)
    return _cast_back(descriptor, inputs, L.apply_many(other, *inputs))


@decomposes(BaseDescriptor, priority=Priority.TYPE)
def through_float32(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    """Compute a layer of 16-bit floats in float32."""
    is_narrow = any(each is not None and each.info.data_type in (_D.FLOAT16, _D.BFLOAT16) for each in inputs)
    if not is_narrow or isinstance(descriptor, _CONVERSIONS):
        return None
    if Trait.STATEFUL in descriptor.traits or may_hold(descriptor, INetwork):
        return None
    if isinstance(descriptor, MeasuringDescriptor | L.RangeDescriptor | L.SegmentReduceDescriptor):
        return None  # their results depend on the type's range or precision, or not on the values at all
    return _cast_back(
        descriptor, inputs, L.apply_many(descriptor, *(None if x is None else folded(widened(x)) for x in inputs))
    )


@decomposes(
    L.BatchNormalizationDescriptor,
    priority=Priority.TYPE,
    faster="several times, for 16-bit data with float32 statistics, which `expand` leaves: NumPy converts slowly",
)
def normalization_in_float32(descriptor: BaseDescriptor, *inputs: OutputSlot) -> Results | None:
    """Compute a BatchNormalization of 16-bit floats in float32, even where there is a fallback."""
    return through_float32(descriptor, *inputs)


@decomposes(*_SELECTING, *_COMPARING, *_WRAPPING, priority=Priority.TYPE)
def through_wider_integers(descriptor: Any, *inputs: Any) -> Results | None:
    """Compute a layer of narrow integers, or move booleans, in int32 or int64."""
    first = int(isinstance(descriptor, L.WhereDescriptor))
    narrow = inputs[first].info.data_type
    if narrow not in _WIDER or is_quantized(*inputs) or (narrow is _D.BOOL and isinstance(descriptor, _WRAPPING)):
        return None
    data = [as_type(x, _WIDER[narrow]) if x is not None and x.info.data_type is narrow else x for x in inputs[first:]]
    results = L.apply_many(descriptor, *inputs[:first], *data)
    if getattr(descriptor, "operation", None) is L.ReduceOperation.MAX:  # of no elements, it is the type's lowest
        results = (L.maximum(results[0], narrow.integer_range[0]),)
    elif getattr(descriptor, "operation", None) is L.ReduceOperation.MIN:
        results = (L.minimum(results[0], narrow.integer_range[1]),)
    return _cast_back(descriptor, inputs, results)


@decomposes(L.CastDescriptor, priority=Priority.TYPE)
def cast_in_two_steps(descriptor: L.CastDescriptor, x: OutputSlot) -> Results | None:
    """Cast a narrow type by way of a wider one of its kind."""
    source = x.info.data_type
    between = _D.FLOAT32 if source in (_D.FLOAT16, _D.BFLOAT16) else _WIDER.get(source)
    return None if between in (None, descriptor.data_type) else L.apply(descriptor, L.cast(x, between))
