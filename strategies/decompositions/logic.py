"""Builds comparisons, logic and selection from each other."""

import math
from collections.abc import Callable

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.layers.checks import broadcast_shapes
from netwright.layers.sizes import reshaped
from netwright.layers.tensor.shorthands import positions, typed_like
from netwright.strategies.decompositions.helpers import along, constant_like, expanded, folded, is_quantized
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_C, _L = L.ComparisonOperation, L.LogicalBinaryOperation
_Pair = Callable[[OutputSlot, OutputSlot], OutputSlot]

_COMPARISONS: dict[L.ComparisonOperation, _Pair] = {
    _C.EQUAL: lambda a, b: (a >= b) & (a <= b),
    _C.NOT_EQUAL: lambda a, b: ~L.equal(a, b),
    _C.LESS: lambda a, b: b > a,
    _C.LESS_EQUAL: lambda a, b: b >= a,
    _C.GREATER_EQUAL: lambda a, b: (a > b) | L.equal(a, b),  # "not less" would be true of NaN
}
_ON_BITS: dict[L.LogicalBinaryOperation, _Pair] = {
    _L.AND: lambda a, b: a + b > 1,
    _L.OR: lambda a, b: a + b > 0,
    _L.XOR: L.not_equal,
}


def _bits(flags: OutputSlot) -> OutputSlot:
    return folded(L.cast(flags, DataType.INT32))


@decomposes(L.ComparisonDescriptor)
def comparison_from_others(descriptor: L.ComparisonDescriptor, a: OutputSlot, b: OutputSlot) -> Results | None:
    """Build a comparison of numbers from other ones, with the same answer for NaN."""
    formula = _COMPARISONS.get(descriptor.operation)
    return formula(a, b) if formula and a.info.data_type is not DataType.BOOL else None


@decomposes(L.LogicalBinaryDescriptor)
def exclusive_or(descriptor: L.LogicalBinaryDescriptor, a: OutputSlot, b: OutputSlot) -> Results | None:
    """Build Xor from And, Or and Not."""
    return (a | b) & ~(a & b) if descriptor.operation is _L.XOR else None


@decomposes(L.LogicalBinaryDescriptor)
def logic_by_counting(descriptor: L.LogicalBinaryDescriptor, a: OutputSlot, b: OutputSlot) -> Results:
    """Compute And, Or or Xor on zeros and ones."""
    return _ON_BITS[descriptor.operation](_bits(a), _bits(b))


@decomposes(L.ElementwiseUnaryDescriptor, priority=Priority.PARTS)
def negation_by_comparing(descriptor: L.ElementwiseUnaryDescriptor, x: OutputSlot) -> Results | None:
    """Compute Not as equality with 0."""
    return L.equal(_bits(x), 0) if descriptor.operation is L.UnaryOperation.LOGICAL_NOT else None


@decomposes(L.CastDescriptor)
def cast_by_comparing(descriptor: L.CastDescriptor, x: OutputSlot) -> Results | None:
    """Drop a cast to the same type, and write one to bool as inequality with 0."""
    if x.info.data_type is descriptor.data_type and not is_quantized(x):
        return x
    return L.not_equal(x, 0) if descriptor.data_type is DataType.BOOL and not is_quantized(x) else None


@decomposes(L.WhereDescriptor)
def selection_of_booleans(_: L.WhereDescriptor, condition: OutputSlot, a: OutputSlot, b: OutputSlot) -> Results | None:
    """Build a Where of booleans from And, Or and Not."""
    return (condition & a) | (~condition & b) if a.info.data_type is DataType.BOOL else None


@decomposes(L.WhereDescriptor)
def selection_by_gathering(_: L.WhereDescriptor, *inputs: OutputSlot) -> Results | None:
    """Build a Where as a Gather from both choices, laid end to end.

    Multiplying by a mask would spread the infinities and NaNs that were not chosen.
    """
    if not all(each.info.is_static for each in inputs):
        return None
    condition, if_true, if_false = inputs
    shape, choices = broadcast_shapes(*(each.info.shape for each in inputs)), (if_true, if_false)
    sizes = [math.prod(each.info.static_shape) for each in choices]
    table = L.concat([reshaped(each, [size]) for each, size in zip(choices, sizes, strict=True)], 0)
    first = np.arange(sizes[0], dtype=np.int32).reshape(if_true.info.static_shape)
    second = np.arange(sizes[0], sum(sizes), dtype=np.int32).reshape(if_false.info.static_shape)
    places = _bits(condition) * np.asarray(first - second) + second
    return reshaped(L.gather(table, reshaped(places, [math.prod(shape)])), shape)


@decomposes(L.OneHotDescriptor)
def indices_from_the_front(descriptor: L.OneHotDescriptor, indices: OutputSlot, *others: OutputSlot) -> Results | None:
    """Add the depth to a OneHot's negative indices beforehand."""
    if not descriptor.wrap_negative:
        return None
    depth = folded(reshaped(others[0], []))
    wide = indices if indices.info.data_type.numpy.itemsize >= 4 else L.cast(indices, DataType.INT32)
    wrapped = L.where(wide < 0, wide + folded(typed_like(depth, wide)), wide)
    return L.apply(descriptor.with_changes(wrap_negative=False), wrapped, *others)


@decomposes(L.OneHotDescriptor)
def one_hot_by_comparing(descriptor: L.OneHotDescriptor, indices: OutputSlot, *others: OutputSlot) -> Results | None:
    """Build a OneHot by comparing the indices with every class."""
    if descriptor.wrap_negative:
        return None
    depth, on, off = (folded(reshaped(each, [])) for each in others)
    wide = indices if indices.info.data_type.numpy.itemsize >= 4 else L.cast(indices, DataType.INT32)
    rank = indices.info.rank + 1
    classes = along(folded(L.arange(0, typed_like(depth, wide))), descriptor.axis, rank)
    return L.where(L.equal(expanded(wide, [descriptor.axis % rank]), classes), on, off)


@decomposes(L.TriluDescriptor)
def triangle_by_a_mask(descriptor: L.TriluDescriptor, x: OutputSlot, diagonal: OutputSlot) -> Results | None:
    """Build a Trilu by comparing the numbers of rows and columns."""
    if is_quantized(x):
        return None
    rows, columns = (positions(x, axis) for axis in (-2, -1))
    edge = expanded(rows, [1]) + typed_like(reshaped(diagonal, []), rows)
    return L.where(folded(columns >= edge if descriptor.upper else columns <= edge), x, constant_like(x, 0))
