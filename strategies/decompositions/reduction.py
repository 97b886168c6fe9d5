"""Builds reductions, and searches along an axis, from other ones."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.core.types.layout import inverse
from netwright.layers.sizes import reshaped, size_scalar, sizes_of
from netwright.layers.tensor.shorthands import axis_size, typed_like, widened
from netwright.strategies.decompositions.helpers import (
    clipped,
    constant_like,
    expanded,
    folded,
    in_floats,
    is_quantized,
    padded,
    scaled,
    squeezed,
    transposed,
)
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_R = L.ReduceOperation


@decomposes(L.ReduceDescriptor, priority=Priority.FORMULA)
def reduce_of_no_axes(descriptor: L.ReduceDescriptor, x: OutputSlot) -> Results | None:
    """Drop a reduction over no axes. An L2 norm leaves the absolute value."""
    if descriptor.reduced_axes(x.info.rank) or descriptor.requantize:
        return None
    return abs(x) if descriptor.operation is _R.L2_NORM else x


@decomposes(L.ReduceDescriptor, L.ArgMinMaxDescriptor, priority=Priority.FORMULA)
def axes_kept_or_dropped(descriptor: Any, x: OutputSlot) -> Results | None:
    """Use the opposite `keep_dims`, and add or drop the axes afterwards."""
    rank = x.info.rank
    axes = descriptor.reduced_axes(rank) if isinstance(descriptor, L.ReduceDescriptor) else [descriptor.axis % rank]
    other = L.apply(descriptor.with_changes(keep_dims=not descriptor.keep_dims), x)
    return expanded(other, axes) if descriptor.keep_dims else squeezed(other, axes)


@decomposes(L.ReduceDescriptor, priority=Priority.FORMULA)
def any_and_all_by_counting(descriptor: L.ReduceDescriptor, x: OutputSlot) -> Results | None:
    """Reduce booleans by counting the true ones, or the false ones."""
    if x.info.data_type is not DataType.BOOL:
        return None
    is_any = descriptor.operation is _R.MAX
    count = L.apply(descriptor.with_changes(operation=_R.SUM), L.cast(x if is_any else ~x, DataType.INT32))
    return count > 0 if is_any else L.equal(count, 0)


@decomposes(L.ReduceDescriptor, priority=Priority.FORMULA, inexact="the squares can overflow or vanish")
@in_floats
def l2_norm_from_a_sum(descriptor: L.ReduceDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Compute the L2 norm as sqrt(sum(x * x))."""
    if descriptor.operation is not _R.L2_NORM:
        return None
    return L.sqrt(L.apply(descriptor.with_changes(operation=_R.SUM), x * x))


@decomposes(L.ReduceDescriptor, priority=Priority.FORMULA)
@in_floats
def log_sum_exp_from_a_sum(descriptor: L.ReduceDescriptor, x: OutputSlot) -> OutputSlot | None:
    """Compute log(sum(exp(x - m))) + m, where m is the maximum."""
    if descriptor.operation is not _R.LOG_SUM_EXP:
        return None
    total, axes = descriptor.with_changes(operation=_R.SUM), descriptor.reduced_axes(x.info.rank)
    largest = float(np.finfo(x.info.data_type.numpy).max)
    shift = clipped(L.reduce_max(x, axes, keep_dims=True), -largest, largest)  # infinity less itself is NaN
    return L.log(L.apply(total, L.exp(x - shift))) + (shift if descriptor.keep_dims else squeezed(shift, axes))


@decomposes(L.ReduceDescriptor, priority=Priority.FORMULA, inexact="the sum can overflow where the mean does not")
def mean_from_a_sum(descriptor: L.ReduceDescriptor, x: OutputSlot) -> Results | None:
    """Divide the sum by the count."""
    if descriptor.operation is not _R.MEAN or is_quantized(x):
        return None
    sizes = sizes_of(x)
    count = size_scalar(x.network, math.prod(sizes[a] for a in descriptor.reduced_axes(len(sizes))))
    wide = x if x.info.data_type.is_float else typed_like(x, count)
    if wide.info.data_type.numpy.itemsize < 4 or x.info.data_type is DataType.UINT64:
        return None
    total = L.apply(descriptor.with_changes(operation=_R.SUM), wide)
    return typed_like(L.divide(total, folded(typed_like(count, wide))), x)


@decomposes(L.SoftmaxDescriptor, priority=Priority.FORMULA)
def scores_of_nothing(descriptor: L.SoftmaxDescriptor, x: OutputSlot) -> Results | None:
    """Drop the Softmax of an empty tensor."""
    return x if 0 in x.info.shape and not is_quantized(x) else None


@decomposes(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor, priority=Priority.FORMULA)
@in_floats
def scores_from_a_sum(descriptor: Any, x: OutputSlot) -> OutputSlot:
    """Spell out Softmax or LogSoftmax, with the maximum taken off first."""
    x = scaled(x, descriptor.beta)
    shifted = x - L.reduce_max(x, descriptor.axis, keep_dims=True)
    powers = L.exp(shifted)
    total = L.reduce_sum(powers, descriptor.axis, keep_dims=True)
    return powers / total if isinstance(descriptor, L.SoftmaxDescriptor) else shifted - L.log(total)


@decomposes(L.ArgMinMaxDescriptor, priority=Priority.FORMULA)
def last_as_the_first_in_reverse(descriptor: L.ArgMinMaxDescriptor, x: OutputSlot) -> Results | None:
    """Find the last extreme as the first one of the reversed axis."""
    if not descriptor.select_last:
        return None
    place = L.apply(descriptor.with_changes(select_last=False), L.reverse(x, descriptor.axis))
    return folded(typed_like(axis_size(x, descriptor.axis) - 1, place)) - place


@decomposes(L.HardmaxDescriptor, priority=Priority.FORMULA)
def hardmax_as_one_hot(descriptor: L.HardmaxDescriptor, x: OutputSlot) -> Results:
    """Build Hardmax as the OneHot of an ArgMax, over its axes merged into one."""
    axes = sorted(axis % x.info.rank for axis in descriptor.axes)
    order = (*(axis for axis in range(x.info.rank) if axis not in axes), *axes)
    moved = transposed(x, order)
    sizes, kept = sizes_of(moved), len(order) - len(axes)
    rows = reshaped(moved, [*sizes[:kept], math.prod(sizes[kept:])])
    may_be_empty = rows.info.shape[-1] == 0 or not isinstance(rows.info.shape[-1], int)
    candidates = padded(rows, [*[(0, 0)] * kept, (0, int(may_be_empty))], -math.inf)
    best = L.argmax(candidates, index_type=DataType.INT32)
    hot = L.one_hot(best, folded(typed_like(axis_size(rows, -1), best)), constant_like(x, 1), constant_like(x, 0))
    return transposed(reshaped(hot, sizes), inverse(order))


def _log_add_exp(a: OutputSlot, b: OutputSlot) -> OutputSlot:
    distance = L.where(L.equal(a, b), 0.0, abs(a - b))  # equal infinities have none
    return L.maximum(a, b) + L.log1p(L.exp(-distance))


_RUNNING: dict[L.CumulativeOperation, tuple[Callable[[OutputSlot, OutputSlot], OutputSlot], float]] = {
    L.CumulativeOperation.PRODUCT: (L.multiply, 1),
    L.CumulativeOperation.LOG_SUM_EXP: (_log_add_exp, -math.inf),  # no one shift keeps every prefix from underflowing
}


@decomposes(L.CumulativeDescriptor, priority=Priority.FORMULA, inexact="a long total is rounded at every step")
def running_total_as_a_scan(scan: L.CumulativeDescriptor, x: OutputSlot, computed: OutputSlot | None) -> Results | None:
    """Build a cumulative product or log-sum-exp as a Scan."""
    stated = computed.constant if computed is not None else np.array(scan.axis)
    if scan.operation not in _RUNNING or is_quantized(x) or stated is None:
        return None
    (combine, neutral), wide = _RUNNING[scan.operation], widened(x)

    def step(total: OutputSlot, values: OutputSlot) -> list[OutputSlot]:
        updated = combine(total, values)
        return [updated, total if scan.exclusive else updated]

    axis, turned = int(stated.item()) % x.info.rank, [0] * scan.reverse
    start = L.fill(L.gather(L.shape_of(x), np.delete(np.arange(x.info.rank), axis)), constant_like(wide, neutral))
    _, totals = L.scan(
        step, [start], [wide], axes=axis, result_axes=axis, reversed_sequences=turned, reversed_results=turned
    )
    return typed_like(totals, x)


@decomposes(L.EmbeddingBagDescriptor)
def embedding_bag_as_loop(
    bags: L.EmbeddingBagDescriptor,
    table: OutputSlot,
    starts: OutputSlot,
    ends: OutputSlot,
    indices: OutputSlot | None,
    weights: OutputSlot | None,
) -> OutputSlot:
    """Reduce one bag at each iteration of a Loop."""

    def one_bag(start: OutputSlot, end: OutputSlot, whole: OutputSlot, *vectors: OutputSlot) -> OutputSlot:
        start, end = L.expand_dims(start, 0), L.expand_dims(end, 0)
        parts = [L.strided_slice(each, start, end) for each in vectors]
        rows = L.strided_slice(whole, start, end) if indices is None else L.gather(whole, parts[0])
        if weights is not None:
            rows = rows * L.expand_dims(parts[-1], range(1, whole.info.rank))
        return L.reduce(rows, bags.operation, 0)

    bounds = [L.cast(each, DataType.INT64) for each in (starts, ends)]
    return L.scan(one_bag, [], bounds, [each for each in (table, indices, weights) if each is not None])[0]
