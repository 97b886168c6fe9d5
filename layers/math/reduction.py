"""Declares the layers that reduce whole axes, or segments of rows, to one value each."""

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
    require_boolean,
    require_indices,
    require_numeric,
    require_real,
    require_shape,
    with_sizes,
)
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
    """How `reduce` combines elements."""

    SUM = auto()
    """Their sum."""
    MEAN = auto()
    """Their average. That of integers rounds towards zero."""
    MAX = auto()
    """The largest. Of booleans, whether any is true. Of no elements, the type's lowest value."""
    MIN = auto()
    """The smallest. Of booleans, whether all are true. Of no elements, the type's highest value."""
    PRODUCT = auto()
    """Their product."""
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
    """Whether the reduced axes stay, with size 1."""

    def default_name(self) -> str:
        return f"reduce_{self.operation}"

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        """The axes that are reduced in an input of `rank`, counted from the front."""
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
    """Reduce some axes with any `ReduceOperation`.

    Args:
        input: The tensor to reduce.
        operation: A `ReduceOperation`, such as "sum".
        axes: One axis or several. By default all, which gives a scalar.
        keep_dims: Keep the reduced axes, with size 1.
    """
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
    """Reduce some axes with one operation.

    Args:
        input: The tensor to reduce.
        axes: One axis or several. By default all, which gives a scalar.
        keep_dims: Keep the reduced axes, with size 1.
    """
    return reduce(input, kind, axes, keep_dims=keep_dims, requantize=requantize, name=name)


def _reduce_booleans(
    kind: ReduceOperation, input: Operand, axes: Ints | None = None, *, keep_dims: bool = False, name: str | None = None
) -> OutputSlot:
    """Reduce some axes of booleans.

    Args:
        input: A tensor of booleans.
        axes: One axis or several. By default all, which gives a scalar.
        keep_dims: Keep the reduced axes, with size 1.
    """
    result = reduce(input, kind, axes, keep_dims=keep_dims, name=name)
    require_boolean("input", result.info)
    return result


reduce_sum = builder_for(_R.SUM, "reduce_sum", _reduce_with, "Sum over some axes.")
reduce_mean = builder_for(_R.MEAN, "reduce_mean", _reduce_with, "Average over some axes. Integers round towards zero.")
reduce_max = builder_for(_R.MAX, "reduce_max", _reduce_with, "Take the largest element over some axes.")
reduce_min = builder_for(_R.MIN, "reduce_min", _reduce_with, "Take the smallest element over some axes.")
reduce_product = builder_for(_R.PRODUCT, "reduce_product", _reduce_with, "Multiply the elements over some axes.")
reduce_l2_norm = builder_for(_R.L2_NORM, "reduce_l2_norm", _reduce_with, "Compute `sqrt(sum(x ** 2))` over some axes.")
reduce_log_sum_exp = builder_for(_R.LOG_SUM_EXP, "reduce_log_sum_exp", _reduce_with, "Reduce to `log(sum(exp(x)))`.")
reduce_any = builder_for(_R.MAX, "reduce_any", _reduce_booleans, "Test whether any boolean is true over some axes.")
reduce_all = builder_for(_R.MIN, "reduce_all", _reduce_booleans, "Test whether every boolean is true over some axes.")


class SegmentOperation(Choice):
    """How `segment_reduce` combines the slices of a segment."""

    SUM = auto()
    """Their sum, which is 0 for an empty segment."""
    PRODUCT = auto()
    """Their product, which is 1 for an empty segment."""
    MAX = auto()
    """The largest, or for an empty segment the type's lowest finite value."""
    MIN = auto()
    """The smallest, or for an empty segment the type's highest finite value."""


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
    """Combine the slices that belong to each segment, which gives a row for each segment.

    Args:
        input: The tensor to reduce.
        segments: Integers in the shape of the input's leading axes, which give each slice its segment, in any order. A
            slice with a negative one is left out.
        count: The number of segments. By default it is one more than the highest, and unknown until a run.
        operation: "sum", "product", "max" or "min".
    """
    descriptor = SegmentReduceDescriptor(operation=SegmentOperation(operation), requantize=requantize)
    return apply(descriptor, input, index_operand(segments), index_operand(count), name=name)
