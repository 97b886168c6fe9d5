"""Reducing whole axes to one value."""

import operator
from collections.abc import Callable
from enum import auto
from typing import Any

import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    Choice,
    Counterpart,
    Dim,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, as_ints, builder, builder_for, index_operand
from netwright.layers.checks import (
    axes_of,
    moved_axes,
    require_indices,
    require_numeric,
    require_real,
    require_shape,
    with_sizes,
)
from netwright.layers.math.unary import require_boolean
from netwright.layers.operands import count_of
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "ReduceDescriptor",
    "ReduceOperation",
    "SegmentOperation",
    "SegmentReduceDescriptor",
    "reduce",
    "reduce_all",
    "reduce_any",
    "reduce_l2_norm",
    "reduce_log_sum_exp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_product",
    "reduce_sum",
    "segment_reduce",
]


class ReduceOperation(Choice):
    SUM = auto()
    MEAN = auto()
    """That of integers rounds towards zero."""
    MAX = auto()
    """Of booleans, whether any is true. Of no elements, the type's lowest value."""
    MIN = auto()
    """Of booleans, whether all are true. Of no elements, the type's highest value."""
    PRODUCT = auto()
    L2_NORM = auto()
    """sqrt(sum(x ** 2))"""
    LOG_SUM_EXP = auto()
    """log(sum(exp(x))), without overflow"""


_R = ReduceOperation
_ON_DIMS: dict[ReduceOperation, Callable[[Any, Any], Dim]] = {
    _R.SUM: operator.add,
    _R.PRODUCT: operator.mul,
    _R.MAX: dims.maximum,
    _R.MIN: dims.minimum,
}


@layer_type("Reduce")
class ReduceDescriptor(RequantizingDescriptor):
    """One `ReduceOperation` over `axes`: all of them if None. Reducing every axis gives a scalar."""

    family = Family.REDUCTION
    traits = Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    operation: ReduceOperation
    axes: tuple[int, ...] | None = None
    keep_dims: bool = False

    def default_name(self) -> str:
        return f"reduce_{self.operation}"

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        return axes_of(range(rank) if self.axes is None else self.axes, rank)

    def infer(self, input: TensorInfo) -> TensorInfo:
        if self.operation in (_R.L2_NORM, _R.LOG_SUM_EXP):
            require_real("input", input)
        elif self.operation not in (_R.MAX, _R.MIN):
            require_numeric("input", input)
        axes = self.reduced_axes(input.rank)
        kept = with_sizes(input.shape, dict.fromkeys(axes, 1))
        shape = tuple(dim for axis, dim in enumerate(kept) if self.keep_dims or axis not in axes)
        return self.result(shape, input, keeps_range=self.operation in (_R.MEAN, _R.MAX, _R.MIN))

    def propagate(self, input: Array) -> Array | None:
        if (function := _ON_DIMS.get(self.operation)) is None:
            return None
        for axis in self.reduced_axes(input.ndim):
            input = np.frompyfunc(function, 2, 1).reduce(input, axis, keepdims=True)
        return input

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        axes = self.reduced_axes(len(permutation))
        moved = self.with_changes(axes=moved_axes(axes, permutation))
        return Counterpart(moved, removed_axes=() if self.keep_dims else axes)


@builder
def reduce(
    input: Operand,
    operation: ReduceOperation | str,
    axes: Ints | None = None,
    *,
    keep_dims: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `ReduceOperation` over `axes`; by default, over all."""
    descriptor = ReduceDescriptor(
        operation=ReduceOperation(operation),
        axes=None if axes is None else as_ints("axes", axes),
        keep_dims=keep_dims,
        requantize=requantize,
    )
    return apply(descriptor, input, name=name)


def _reduce_with(
    kind: ReduceOperation,
    input: Operand,
    axes: Ints | None = None,
    *,
    keep_dims: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    return reduce(input, kind, axes, keep_dims=keep_dims, requantize=requantize, name=name)


reduce_sum, reduce_mean, reduce_max, reduce_min, reduce_product, reduce_l2_norm, reduce_log_sum_exp = (
    builder_for(each, f"reduce_{each}", _reduce_with, f"The {each} over `axes`; by default, over all.") for each in _R
)


def _of_booleans(result: OutputSlot) -> OutputSlot:
    require_boolean("input", result.info)
    return result


@builder
def reduce_any(
    input: Operand, axes: Ints | None = None, *, keep_dims: bool = False, name: str | None = None
) -> OutputSlot:
    """Whether any boolean is true over `axes`; by default, over all."""
    return _of_booleans(reduce_max(input, axes, keep_dims=keep_dims, name=name))


@builder
def reduce_all(
    input: Operand, axes: Ints | None = None, *, keep_dims: bool = False, name: str | None = None
) -> OutputSlot:
    """Whether every boolean is true over `axes`; by default, over all."""
    return _of_booleans(reduce_min(input, axes, keep_dims=keep_dims, name=name))


class SegmentOperation(Choice):
    SUM = auto()
    PRODUCT = auto()
    MAX = auto()
    MIN = auto()


@layer_type("SegmentReduce")
class SegmentReduceDescriptor(RequantizingDescriptor):
    """Row `i` of the output reduces the slices of the input whose segment is `i`. Negative segments are left out.

    `count` is the number of rows: by default, one more than the highest segment. An empty segment has the sum 0,
    the product 1, and as its max and min the type's lowest and highest finite values.
    """

    family = Family.REDUCTION
    operation: SegmentOperation = SegmentOperation.SUM

    def infer(self, input: TensorInfo, segments: TensorInfo, count: TensorInfo | None = None) -> TensorInfo:
        require_numeric("input", input)
        require_indices("segments", segments)
        require_shape("segments", segments, input.shape[: segments.rank], "the input's leading sizes")
        return self.result((count_of("count", count) if count else UNKNOWN, *input.shape[segments.rank :]), input)


@builder
def segment_reduce(
    input: Operand,
    segments: Operand,
    count: Operand | None = None,
    *,
    operation: SegmentOperation | str = SegmentOperation.SUM,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """The sum, product, max or min of each of `count` segments. `segments` numbers the input's leading axes."""
    descriptor = SegmentReduceDescriptor(operation=SegmentOperation(operation), requantize=requantize)
    return apply(descriptor, input, index_operand(segments), None if count is None else index_operand(count), name=name)
