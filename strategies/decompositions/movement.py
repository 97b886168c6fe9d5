"""Builds the layers that move elements from slices, gathers and joins."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, dims
from netwright.layers.requantization import rounding_of
from netwright.layers.sizes import (
    are_fixed,
    positions_taken,
    reshaped,
    size_scalar,
    size_vector,
    sizes_of,
)
from netwright.layers.tensor.shorthands import axis_size, typed_like
from netwright.strategies.decompositions.helpers import (
    constant_like,
    folded,
    is_quantized,
    picked,
    sliced,
    squeezed,
    with_rank,
)
from netwright.strategies.decompositions.registry import Results, decomposes

_M = L.PaddingMode
_MOST_COPIES = 64
_ROUNDS_OTHERWISE = "in fixed point, Quantize rounds otherwise than Concat"


def _is_fixed_point(layer: Layer) -> bool:
    return rounding_of(layer.descriptor).is_fixed_point


def _fixed_pads(descriptor: L.PadDescriptor) -> Any:
    return descriptor.pads if descriptor.pads is not None and all(map(are_fixed, descriptor.pads)) else None


@decomposes(L.PadDescriptor)
def crops_as_slices(descriptor: L.PadDescriptor, x: OutputSlot, _: Any, value: OutputSlot | None) -> Results | None:
    """Cut a Pad's negative amounts off with slices."""
    if all(map(dims.is_nonnegative, itertools.chain(*descriptor.pads or ()))):
        return None
    grown, pads = [], descriptor.pads or ()
    for axis, (pair, size) in enumerate(zip(pads, sizes_of(x), strict=True)):
        start, end = (dims.maximum(-amount, 0) for amount in pair)
        if start != 0 or end != 0:
            x = sliced(x, axis, start, (-end or None) if isinstance(end, int) else size - end)
        grown.append(tuple(dims.maximum(amount, 0) for amount in pair))
    return x if set(grown) == {(0, 0)} else L.apply(descriptor.with_changes(pads=grown), x, None, value)


@decomposes(L.PadDescriptor)
def padding_by_gathering(
    descriptor: L.PadDescriptor, x: OutputSlot, computed: OutputSlot | None, _: Any
) -> Results | None:
    """Pad with the input's own elements, by a Gather for each padded axis."""
    if descriptor.mode is _M.CONSTANT:
        return None
    pads: Any = descriptor.pads if computed is None else _pairs(computed)
    for axis, (pair, size) in enumerate(zip(pads, x.info.shape, strict=True)):
        if are_fixed(pair) and not any(pair):
            continue
        if isinstance(size, int) and are_fixed(pair) and min(pair) >= 0:
            x = picked(x, axis, np.pad(np.arange(size), pair, descriptor.mode.value))  # type: ignore[call-overload]
            continue
        before, after = (each if isinstance(each, int | OutputSlot) else size_scalar(x.network, each) for each in pair)
        first, last = (_cropped(amount) for amount in (before, after))
        places = _sources(descriptor.mode, axis_size(x, axis) - (first + last), before + first, after + last)
        x = L.gather(x, places + first, axis)
    return x


def _pairs(pads: OutputSlot) -> list[list[Any]]:
    """List computed pads in pairs: each amount as a number if it is known, or else as a scalar."""
    flat = reshaped(L.cast(pads, DataType.INT64), [pads.info.size])
    known = pads.info.elements or [None] * math.prod(pads.info.static_shape)
    amounts = [each if isinstance(each, int) else L.gather(flat, index) for index, each in enumerate(known)]
    return [amounts[index : index + 2] for index in range(0, len(amounts), 2)]


def _cropped(amount: int | OutputSlot) -> Any:
    return max(-amount, 0) if isinstance(amount, int) else L.maximum(-amount, 0)


def _sources(mode: L.PaddingMode, size: OutputSlot, before: Any, after: Any) -> OutputSlot:
    """Compute where each padded position reads, however often the padding goes round."""
    places = L.arange(-before, size + after)
    if mode is _M.EDGE:
        return L.minimum(L.maximum(places, 0), size - 1)
    if mode is _M.WRAP:
        return places % size
    period = size * 2 if mode is _M.SYMMETRIC else L.maximum(size * 2 - 2, 1)
    phase = places % period
    return L.minimum(phase, period - phase - int(mode is _M.SYMMETRIC))


@decomposes(L.PadDescriptor)
def padding_by_joining(descriptor: L.PadDescriptor, x: OutputSlot, _: Any, value: OutputSlot | None) -> Results | None:
    """Pad with a constant by joining filled blocks to each axis."""
    if descriptor.mode is not _M.CONSTANT or (pads := _fixed_pads(descriptor)) is None or is_quantized(x):
        return None
    if min(itertools.chain(*pads), default=0) < 0:
        return None
    filler = reshaped(value, []) if value is not None else constant_like(x, descriptor.value)
    for axis, pair in enumerate(pads):
        sizes = sizes_of(x)
        shapes = [size_vector(x.network, [*sizes[:axis], count, *sizes[axis + 1 :]]) for count in pair]
        parts = [L.fill(shapes[0], filler), x, L.fill(shapes[1], filler)]
        x = L.concat(list(itertools.compress(parts, (pair[0], True, pair[1]))), axis) if any(pair) else x
    return x


@decomposes(L.StridedSliceDescriptor)
def slice_in_plain_numbers(descriptor: L.StridedSliceDescriptor, x: OutputSlot, *computed: Any) -> Results | None:
    """List every axis of a slice, with no masks and only bounds inside the axes. Going backwards is a Reverse."""
    if (ranges := _ranges(descriptor, x, computed)) is None:
        return None
    backwards = [axis for axis, each in enumerate(ranges) if len(each) > 1 and each.step < 0]
    forwards = [each[::-1] if each.step < 0 else each for each in ranges]
    plain = L.StridedSliceDescriptor(
        begin=tuple(each[0] if each else 0 for each in forwards),
        end=tuple(each[-1] + 1 if each else 0 for each in forwards),
        strides=tuple(each.step if len(each) > 1 else 1 for each in forwards),
    )
    if plain == descriptor:
        return None
    part = x if tuple(map(len, ranges)) == x.info.shape else L.apply(plain, x)
    return reshaped(L.reverse(part, backwards) if backwards else part, descriptor.infer(x.info).shape)


@decomposes(L.StridedSliceDescriptor)
def slice_by_gathering(descriptor: L.StridedSliceDescriptor, x: OutputSlot, *computed: Any) -> Results | None:
    """Slice with a Gather for each axis."""
    if (ranges := _ranges(descriptor, x, computed)) is None:
        return None
    shape = descriptor.infer(x.info).shape
    for axis, indices in enumerate(ranges):
        x = picked(x, axis, indices)
    return reshaped(x, shape)


def _ranges(descriptor: L.StridedSliceDescriptor, x: OutputSlot, computed: Sequence[Any]) -> list[range] | None:
    """List the positions that a slice takes on each axis, if they are known."""
    lists = descriptor.begin, descriptor.end, descriptor.strides
    is_stated = all(each is None for each in computed) and all(are_fixed(each or ()) for each in lists)
    if not is_stated or not x.info.is_static:
        return None
    return positions_taken(x.info.static_shape, descriptor.index(x.info.static_shape, *computed))


@decomposes(L.ReverseDescriptor)
def reverse_by_gathering(descriptor: L.ReverseDescriptor, x: OutputSlot, computed: OutputSlot | None) -> Results | None:
    """Reverse with a Gather for each axis."""
    if computed is not None:
        return None
    for axis in descriptor.axes or ():
        indices = L.arange(axis_size(x, axis) - 1, -1, -1)
        x = L.gather(x, folded(L.cast(indices, DataType.INT32)), axis)
    return x


@decomposes(L.ViewsDescriptor)
def views_as_slices(descriptor: L.ViewsDescriptor, x: OutputSlot, computed: OutputSlot | None) -> Results | None:
    """Split with a slice for each part."""
    if computed is not None:
        return None
    parts = []
    for origin, shape in descriptor.views(x.info.shape):
        axes = [axis for axis, size in enumerate(shape) if size != x.info.shape[axis] or axis == descriptor.axis]
        begin, end = [origin[axis] for axis in axes], [origin[axis] + shape[axis] for axis in axes]
        parts.append(L.strided_slice(x, begin, end, axes=axes) if axes else x)
    return parts


@decomposes(L.OriginsDescriptor, inexact=_ROUNDS_OTHERWISE, inexact_if=_is_fixed_point)
def origins_as_nested_joins(descriptor: L.OriginsDescriptor, *inputs: OutputSlot) -> Results | None:
    """Build a Concat that places tiles by their origins from Concats along one axis each."""
    if (origins := descriptor.origins) is None:
        return None
    axes = [axis for axis in range(inputs[0].info.rank) if any(origin[axis] for origin in origins)]
    if descriptor.requantize and not axes:
        return L.apply(L.QuantizeDescriptor(requantize=descriptor.requantize), inputs[0])
    tiles = [(origin, x) for origin, x in zip(origins, inputs, strict=True) if all(x.info.shape[a] != 0 for a in axes)]
    return _joined(descriptor, tiles, axes) if tiles else None


def _joined(descriptor: L.OriginsDescriptor, tiles: list[Any], axes: list[int]) -> OutputSlot:
    """Cut the tiles into slabs at every edge on the first of `axes`, and join each slab over the other axes."""
    if not axes:
        return tiles[0][1]  # type: ignore[no-any-return]
    axis, layers = axes[0], []
    edges = sorted({origin[axis] + end for origin, x in tiles for end in (0, x.info.shape[axis])})
    for low, high in itertools.pairwise(edges):
        inside = [
            (origin, x if size == high - low else sliced(x, axis, low - origin[axis], high - origin[axis]))
            for origin, x in tiles
            if origin[axis] <= low < origin[axis] + (size := x.info.shape[axis])
        ]
        layers.append(_joined(descriptor, inside, axes[1:]))
    return L.concat(layers, axis, requantize=descriptor.requantize)


@decomposes(L.OriginsDescriptor, inexact=_ROUNDS_OTHERWISE, inexact_if=_is_fixed_point)
def inputs_requantized_first(descriptor: L.OriginsDescriptor, *inputs: OutputSlot) -> Results | None:
    """Give each input of a Concat the output's quantization before joining them."""
    if (wanted := descriptor.requantize) is None:
        return None
    kind = wanted.data_type or inputs[0].info.data_type, wanted.quantization
    alike = [
        x if (x.info.data_type, x.info.quantization) == kind else L.apply(L.QuantizeDescriptor(requantize=wanted), x)
        for x in inputs
    ]
    return L.apply(descriptor.with_changes(requantize=None), *alike)


@decomposes(L.BroadcastToDescriptor)
def broadcast_as_tile(descriptor: L.BroadcastToDescriptor, x: OutputSlot, shape: OutputSlot | None) -> Results | None:
    """Broadcast by tiling the axes of size 1."""
    target = descriptor.infer(x.info, None if shape is None else shape.info).shape
    x = with_rank(x, len(target))
    pairs = list(zip(x.info.shape, target, strict=True))
    if dims.UNKNOWN not in target and all(own in (1, size) for own, size in pairs):
        multiples = [size if own == 1 else 1 for own, size in pairs]
        return x if set(multiples) <= {1} else L.tile(x, multiples)
    own = L.shape_of(x)
    wanted = typed_like(shape, own) if shape is not None else size_vector(x.network, descriptor.shape or ())
    if isinstance(count := wanted.info.size, int) and count < len(target):
        wanted = L.concat([[1] * (len(target) - count), wanted], 0)
    return L.tile(x, L.where(L.equal(own, 1), wanted, 1))


@decomposes(L.TileDescriptor)
def tile_by_joining(descriptor: L.TileDescriptor, x: OutputSlot, _: OutputSlot | None) -> Results | None:
    """Tile by joining a few copies along each axis."""
    if descriptor.multiples is None:
        return None
    for axis, count in enumerate(descriptor.multiples):
        if not isinstance(count, int) or not 0 < count <= _MOST_COPIES:
            return None
        x = L.concat([x] * count, axis) if count > 1 else x
    return x


@decomposes(L.FillDescriptor)
def fill_as_broadcast(_: L.FillDescriptor, shape: OutputSlot, value: OutputSlot) -> Results:
    """Fill by broadcasting the value."""
    return L.broadcast_to(folded(reshaped(value, [])), shape)


@decomposes(L.GatherDescriptor)
def gather_of_a_vector(descriptor: L.GatherDescriptor, x: OutputSlot, indices: OutputSlot) -> Results | None:
    """Gather with flattened indices, and restore their shape in the result."""
    if descriptor.batch_dims or indices.info.rank == 1:
        return None
    axis, sizes = descriptor.axis % x.info.rank, sizes_of(x)
    picked = L.gather(x, folded(reshaped(indices, [indices.info.size])), axis)
    if not indices.info.rank:
        return squeezed(picked, [axis])
    return reshaped(picked, [*sizes[:axis], *sizes_of(indices), *sizes[axis + 1 :]])
