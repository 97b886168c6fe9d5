"""Gives operands one rank or one shape, and layers fewer axes, for consumers that limit those."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from netwright import layers as L
from netwright.core import UNKNOWN, BaseDescriptor, OutputSlot, Trait
from netwright.layers.checks import broadcast_shapes
from netwright.layers.sizes import Size, reshaped, sizes_of
from netwright.strategies.decompositions.helpers import with_rank
from netwright.strategies.decompositions.registry import Priority, Results, decomposes


@decomposes(Trait.ELEMENTWISE, priority=Priority.RANK)
def operands_of_one_rank(descriptor: BaseDescriptor, *inputs: OutputSlot) -> Results | None:
    """Give every operand the highest of their ranks."""
    ranks = {each.info.rank for each in inputs}
    return L.apply(descriptor, *(with_rank(each, max(ranks)) for each in inputs)) if len(ranks) > 1 else None


def _runs(kinds: Iterable[Any]) -> list[list[int]]:
    """Group neighbouring axes of the same kind."""
    return [[axis for axis, _ in run] for _, run in itertools.groupby(enumerate(kinds), lambda pair: pair[1])]


def _merged(tensor: OutputSlot, runs: list[list[int]], rank: int) -> OutputSlot:
    """Reshape each run of axes into one axis, counting them as if the tensor had this rank."""
    sizes = [1] * (rank - tensor.info.rank) + sizes_of(tensor)
    return reshaped(tensor, [math.prod(sizes[axis] for axis in run) for run in runs])


def _has_scales_along_an_axis(descriptor: BaseDescriptor) -> bool:
    requantize = getattr(descriptor, "requantize", None)
    return bool(requantize and requantize.quantization.axis is not None)


@decomposes(Trait.ELEMENTWISE, L.QuantizeDescriptor, L.DequantizeDescriptor, priority=Priority.RANK)
def elementwise_on_merged_axes(descriptor: BaseDescriptor, *inputs: OutputSlot) -> Results | None:
    """Merge the neighbouring axes along which the same operands broadcast."""
    shape = broadcast_shapes(*(each.info.shape for each in inputs))
    shapes = [(1,) * (len(shape) - each.info.rank) + each.info.shape for each in inputs]
    if UNKNOWN in shape or _has_scales_along_an_axis(descriptor):
        return None
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if any(own[axis] not in (1, shape[axis]) for own in shapes for axis in axes):
        return None
    runs = [[axes[i] for i in run] for run in _runs([own[axis] == 1 for own in shapes] for axis in axes)] or [[]]
    if len(runs) == len(shape):
        return None
    return reshaped(L.apply(descriptor, *(_merged(each, runs, len(shape)) for each in inputs)), shape)


@decomposes(Trait.ELEMENTWISE, priority=Priority.RANK)
def operands_of_one_shape(descriptor: BaseDescriptor, *inputs: OutputSlot) -> Results | None:
    """Broadcast every operand to the result's shape beforehand."""
    shape = broadcast_shapes(*(each.info.shape for each in inputs))
    if UNKNOWN in shape or all(each.info.shape == shape for each in inputs):
        return None
    return L.apply(descriptor, *(x if x.info.shape == shape else L.broadcast_to(x, shape) for x in inputs))


@decomposes(L.TransposeDescriptor, priority=Priority.RANK)
def transpose_of_merged_axes(descriptor: L.TransposeDescriptor, input: OutputSlot) -> Results | None:
    """Drop the axes of size 1, and merge those that stay neighbours."""
    sizes, rank = sizes_of(input), input.info.rank
    order = [axis for axis in descriptor.permutation if sizes[axis] != 1]
    places = [sorted(order).index(axis) for axis in order]
    runs = [[order[i] for i in run] for run in _runs(place - i for i, place in enumerate(places))]
    if len(runs) == rank:
        return None
    if len(runs) > 1:
        input = L.transpose(_merged(input, sorted(runs), rank), [sorted(runs).index(run) for run in runs])
    return reshaped(input, [sizes[axis] for axis in descriptor.permutation])


@decomposes(L.TransposeDescriptor, priority=Priority.RANK)
def transpose_axis_by_axis(descriptor: L.TransposeDescriptor, input: OutputSlot) -> Results | None:
    """Bring one axis at a time to its place, which takes a Transpose of four axes."""
    if input.info.rank <= 4:
        return None
    sizes, order = sizes_of(input), list(range(input.info.rank))
    for place, axis in enumerate(descriptor.permutation):
        if (at := order.index(axis)) != place:
            groups = order[:place], order[place:at], [axis], order[at + 1 :]
            input = L.transpose(reshaped(input, [math.prod(sizes[a] for a in g) for g in groups]), (0, 2, 1, 3))
            order.insert(place, order.pop(at))
    return reshaped(input, [sizes[axis] for axis in order])


def _around(tensor: OutputSlot, axis: int) -> OutputSlot:
    """Reshape to three axes: those before `axis`, that one, and those after it."""
    axis, rank = axis % tensor.info.rank, tensor.info.rank
    return _merged(tensor, [list(range(axis)), [axis], list(range(axis + 1, rank))], rank)


def _restored(result: OutputSlot, like: OutputSlot, axis: int) -> OutputSlot:
    """Undo `_around(like, axis)` on a result, whatever became of its middle axis."""
    sizes: list[Size] = sizes_of(like)
    axis %= len(sizes)
    return reshaped(result, [*sizes[:axis], *sizes_of(result)[1:-1], *sizes[axis + 1 :]])


@decomposes(L.OriginsDescriptor, priority=Priority.RANK)
def concat_of_three_axes(descriptor: L.OriginsDescriptor, *inputs: OutputSlot) -> Results | None:
    """Join along the middle one of three axes."""
    if (axis := descriptor.axis) is None or inputs[0].info.rank <= 3:
        return None
    return _restored(L.apply(descriptor.with_changes(axis=1), *(_around(x, axis) for x in inputs)), inputs[0], axis)


@decomposes(L.ViewsDescriptor, L.ArgMinMaxDescriptor, L.GatherDescriptor, priority=Priority.RANK)
def along_one_of_three_axes(descriptor: Any, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    """Split, search or gather along the middle one of three axes."""
    if (axis := descriptor.axis) is None or input.info.rank <= 3 or getattr(descriptor, "batch_dims", None):
        return None
    results = L.apply_many(descriptor.with_changes(axis=1), _around(input, axis), *others)
    return [_restored(result, input, axis) for result in results]


@decomposes(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor, L.L2NormalizationDescriptor, priority=Priority.RANK)
def along_the_rows_of_a_matrix(descriptor: Any, input: OutputSlot) -> Results | None:
    """Merge all the axes before the last, along which the layer works."""
    rank = input.info.rank
    if rank == 2 or descriptor.axis % rank != rank - 1:
        return None
    rows = _merged(input, [list(range(rank - 1)), [rank - 1]], rank)
    return reshaped(L.apply(descriptor.with_changes(axis=-1), rows), sizes_of(input))


@decomposes(L.ReduceDescriptor, priority=Priority.RANK)
def reduce_of_merged_axes(descriptor: L.ReduceDescriptor, input: OutputSlot) -> Results | None:
    """Merge neighbouring axes that are both reduced, or both kept."""
    rank = input.info.rank
    axes = descriptor.reduced_axes(rank)
    if len(runs := _runs(axis in axes for axis in range(rank))) == rank:
        return None
    merged = descriptor.with_changes(axes=[index for index, run in enumerate(runs) if run[0] in axes])
    return _as_reduced(descriptor, L.apply(merged, _merged(input, runs, rank)), input)


@decomposes(L.ReduceDescriptor, priority=Priority.RANK)
def reduced_axes_together(descriptor: L.ReduceDescriptor, input: OutputSlot) -> Results | None:
    """Move the reduced axes to the end, where they merge into one however they alternated with the others."""
    rank = input.info.rank
    axes = descriptor.reduced_axes(rank)
    if len(_runs(axis in axes for axis in range(rank))) <= 4:
        return None
    kept = [axis for axis in range(rank) if axis not in axes]
    rows = _merged(L.transpose(input, [*kept, *axes]), [list(range(len(kept))), list(range(len(kept), rank))], rank)
    return _as_reduced(descriptor, L.apply(descriptor.with_changes(axes=[1]), rows), input)


def _as_reduced(descriptor: L.ReduceDescriptor, result: OutputSlot, input: OutputSlot) -> OutputSlot:
    axes, sizes = descriptor.reduced_axes(input.info.rank), enumerate(sizes_of(input))
    return reshaped(result, [1 if a in axes else size for a, size in sizes if descriptor.keep_dims or a not in axes])


def _axis_by_axis(tensor: OutputSlot, steps: Iterable[tuple[int, BaseDescriptor]], *others: Any) -> OutputSlot:
    """Apply a descriptor along each axis of `steps` in turn, as the middle one of three."""
    for axis, descriptor in steps:
        tensor = _restored(L.apply(descriptor, _around(tensor, axis), *others), tensor, axis)
    return tensor


@decomposes(L.PadDescriptor, priority=Priority.RANK)
def pad_of_three_axes(descriptor: L.PadDescriptor, input: OutputSlot, *others: Any) -> Results | None:
    """Pad one axis at a time, as the middle one of three."""
    if input.info.rank <= 4 or descriptor.pads is None:
        return None
    pairs = [(axis, pair) for axis, pair in enumerate(descriptor.pads) if pair != (0, 0)]
    return _axis_by_axis(
        input, [(a, descriptor.with_changes(pads=[(0, 0), pair, (0, 0)])) for a, pair in pairs], *others
    )


@decomposes(L.TileDescriptor, priority=Priority.RANK)
def tile_of_three_axes(descriptor: L.TileDescriptor, input: OutputSlot, _: Any) -> Results | None:
    """Tile one axis at a time, as the middle one of three."""
    if input.info.rank <= 4 or descriptor.multiples is None:
        return None
    counts = enumerate(descriptor.multiples)
    return _axis_by_axis(input, [(axis, L.TileDescriptor(multiples=(1, n, 1))) for axis, n in counts if n != 1])


@decomposes(L.StridedSliceDescriptor, priority=Priority.RANK)
def slice_of_three_axes(descriptor: L.StridedSliceDescriptor, input: OutputSlot, *computed: Any) -> Results | None:
    """Slice one axis at a time, as the middle one of three."""
    if input.info.rank <= 4 or any(each is not None for each in computed):
        return None
    begin, end, steps, gone = descriptor.begin or (), descriptor.end or (), [], list[int]()
    for entry, axis in enumerate(descriptor.axes or range(len(begin))):
        masks = {
            name: getattr(descriptor, name) >> entry & 1 for name in ("begin_mask", "end_mask", "shrink_axis_mask")
        }
        strides = descriptor.strides and (descriptor.strides[entry],)
        one = descriptor.with_changes(begin=(begin[entry],), end=(end[entry],), strides=strides, axes=(1,), **masks)
        axis %= input.info.rank
        steps.append((axis - sum(each < axis for each in gone), one))
        gone += [axis] * masks["shrink_axis_mask"]
    return _axis_by_axis(input, steps)
