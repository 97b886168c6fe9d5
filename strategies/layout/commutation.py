"""How each layer commutes with a transpose: what computes the same on tensors whose axes are in another order."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import BaseDescriptor, Layer, Trait
from netwright.core.types.layout import Permutation, other_layout, permuted, permuted_quantization


@attrs.frozen
class Commuted:
    """A layer's counterpart. Inputs that it does not mention are read as they are."""

    descriptor: BaseDescriptor
    inputs: Mapping[int, Permutation]
    """The transposes that its inputs need, after broadcasting to that rank."""
    outputs: Sequence[Permutation]
    """Each of its outputs is the original's, transposed by this."""
    lists: Sequence[int] = ()
    """The inputs that have an entry for each axis of the first, and are reordered with it."""
    dropped: Sequence[int] = ()
    """The constant inputs that have become parameters."""


def commuted(layer: Layer, permutation: Permutation) -> Commuted | None:
    """The counterpart of `layer` for data that is transposed by `permutation`, if it has one."""
    tensors = [*layer.connected_sources, *layer.outputs]
    if Trait.STATEFUL in layer.descriptor.traits or not all(tensor.info.is_declared for tensor in tensors):
        return None
    if data_rank(layer) != len(permutation) or not (found := _commuted(layer.descriptor, layer, permutation)):
        return None
    for index, order in found.inputs.items():
        source = layer.source(index)
        quantization = source.info.quantization
        if source.info.rank < len(order) and quantization and quantization.axis is not None and not source.const_tensor:
            return None  # no reshape takes scales along
    descriptor = found.descriptor
    if isinstance(descriptor, L.RequantizingDescriptor) and (requantize := descriptor.requantize):
        quantization = permuted_quantization(requantize.quantization, found.outputs[0])
        descriptor = descriptor.with_changes(requantize=attrs.evolve(requantize, quantization=quantization))
    return attrs.evolve(found, descriptor=descriptor)


def data_rank(layer: Layer) -> int | None:
    """The length of the permutations that `layer` may commute with."""
    if not layer.inputs or not layer.outputs or layer.sources[0] is None:
        return None
    return (layer.outputs[0] if is_elementwise(layer) else layer.source()).info.rank


def is_elementwise(layer: Layer) -> bool:
    """By its trait, or but for scales that may differ along an axis."""
    return Trait.ELEMENTWISE in layer.descriptor.traits or isinstance(
        layer.descriptor, L.QuantizeDescriptor | L.DequantizeDescriptor | L.ReinterpretDescriptor
    )


def _moved(axes: Iterable[int], permutation: Permutation) -> tuple[int, ...]:
    """Where `axes` are after the transpose."""
    return tuple(permutation.index(axis % len(permutation)) for axis in axes)


def _without(axes: Iterable[int], permutation: Permutation) -> Permutation:
    """What is left of the transpose once `axes` have gone."""
    gone = {axis % len(permutation) for axis in axes}
    kept = [axis for axis in permutation if axis not in gone]
    return tuple(map(sorted(kept).index, kept))


def _simply(layer: Layer, order: Permutation, slots: Iterable[int] = (0,), /, **changes: Any) -> Commuted:
    """The inputs in `slots` and all the outputs are transposed alike."""
    descriptor = layer.descriptor.with_changes(**changes) if changes else layer.descriptor
    sources = layer.sources
    return Commuted(
        descriptor, {slot: order for slot in slots if sources[slot] is not None}, [order] * len(layer.outputs)
    )


def _switched(layer: Layer, order: Permutation, slots: Iterable[int] = (0,), /, **changes: Any) -> Commuted | None:
    """A layer with a layout commutes only with the transpose that leads to the other one."""
    layout: L.DataLayout = getattr(layer.descriptor, "layout")  # noqa: B009
    if len(order) < 2 or order != layout.permutation_to(other_layout(layout), len(order)):
        return None
    return _simply(layer, order, slots, layout=other_layout(layout), **changes)


@functools.singledispatch
def _commuted(descriptor: BaseDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    return _simply(layer, order, range(len(layer.inputs))) if is_elementwise(layer) else None


@_commuted.register
def _reinterpret(descriptor: L.ReinterpretDescriptor, layer: Layer, order: Permutation) -> Commuted:
    quantization = descriptor.quantization
    return _simply(layer, order, quantization=quantization and permuted_quantization(quantization, order))


@_commuted.register(L.DepthwiseConvolution2dDescriptor)
@_commuted.register(L.PoolingDescriptor)
@_commuted.register(L.BatchNormalizationDescriptor)
@_commuted.register(L.InstanceNormalizationDescriptor)
@_commuted.register(L.GroupNormalizationDescriptor)
@_commuted.register(L.NormalizationDescriptor)
@_commuted.register(L.SpaceToDepthDescriptor)
@_commuted.register(L.DepthToSpaceDescriptor)
@_commuted.register(L.SpaceToBatchNdDescriptor)
@_commuted.register(L.BatchToSpaceNdDescriptor)
@_commuted.register(L.RegionDescriptor)
@_commuted.register(L.GridSampleDescriptor)
def _with_layout(_: BaseDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    return _switched(layer, order)


@_commuted.register
def _convolution(_: L.ConvolutionDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    return _switched(layer, order, (0, 1))


@_commuted.register
def _deformable(_: L.DeformableConvolutionDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    return _switched(layer, order, (0, 1, 2, 4))


@_commuted.register
def _overlapping(descriptor: L.TransposeConvolutionDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    shape, computed = descriptor.output_shape, layer.sources[3]
    shape = permuted(shape, order) if shape and len(shape) == len(order) else shape
    found = _switched(layer, order, (0, 1), output_shape=shape)
    return found and attrs.evolve(
        found, lists=[3] if computed is not None and computed.info.shape == (len(order),) else []
    )


@_commuted.register
def _resize(descriptor: L.ResizeDescriptor, layer: Layer, order: Permutation) -> Commuted:
    if descriptor.axes is None and (found := _switched(layer, order)):
        return found
    return _simply(layer, order, axes=_moved(descriptor.resized_axes(len(order)), order))


@_commuted.register(L.SoftmaxDescriptor)
@_commuted.register(L.LogSoftmaxDescriptor)
@_commuted.register(L.L2NormalizationDescriptor)
@_commuted.register(L.ChannelShuffleDescriptor)
@_commuted.register(L.TopKDescriptor)
def _along_an_axis(descriptor: Any, layer: Layer, order: Permutation) -> Commuted:
    return _simply(layer, order, axis=_moved([descriptor.axis], order)[0])


@_commuted.register
def _cumulative(descriptor: L.CumulativeDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    return None if layer.sources[1] is not None else _along_an_axis(descriptor, layer, order)


@_commuted.register
def _gather(descriptor: L.GatherDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    rank = layer.source(1).info.rank
    if descriptor.batch_dims or rank > 1:
        return None
    found = _along_an_axis(descriptor, layer, order)
    return found if rank else attrs.evolve(found, outputs=[_without([descriptor.axis], order)])


@_commuted.register(L.LayerNormalizationDescriptor)
@_commuted.register(L.RmsNormalizationDescriptor)
def _over_axes(descriptor: Any, layer: Layer, order: Permutation) -> Commuted:
    return _simply(layer, order, (0, 1, 2), axes=_moved(descriptor.axes, order))


@_commuted.register
def _reduce(descriptor: L.ReduceDescriptor, layer: Layer, order: Permutation) -> Commuted:
    axes = descriptor.reduced_axes(len(order))
    found = _simply(layer, order, axes=_moved(axes, order))
    return found if descriptor.keep_dims else attrs.evolve(found, outputs=[_without(axes, order)])


@_commuted.register
def _arg_min_max(descriptor: L.ArgMinMaxDescriptor, layer: Layer, order: Permutation) -> Commuted:
    found = _along_an_axis(descriptor, layer, order)
    return found if descriptor.keep_dims else attrs.evolve(found, outputs=[_without([descriptor.axis], order)])


@_commuted.register
def _concat(descriptor: L.OriginsDescriptor, layer: Layer, order: Permutation) -> Commuted:
    slots = range(len(layer.inputs))
    if descriptor.axis is not None:
        return _simply(layer, order, slots, axis=_moved([descriptor.axis], order)[0])
    return _simply(layer, order, slots, origins=[permuted(origin, order) for origin in descriptor.origins or ()])


@_commuted.register
def _splitter(descriptor: L.ViewsDescriptor, layer: Layer, order: Permutation) -> Commuted:
    if descriptor.axis is not None:
        return _along_an_axis(descriptor, layer, order)
    origins, shapes = ([permuted(row, order) for row in rows or ()] for rows in (descriptor.origins, descriptor.shapes))
    return _simply(layer, order, origins=origins, shapes=shapes)


@_commuted.register
def _pad(descriptor: L.PadDescriptor, layer: Layer, order: Permutation) -> Commuted:
    if descriptor.pads is None:
        return attrs.evolve(_simply(layer, order), lists=[1])
    return _simply(layer, order, pads=permuted(descriptor.pads, order))


@_commuted.register
def _tile(descriptor: L.TileDescriptor, layer: Layer, order: Permutation) -> Commuted:
    if descriptor.multiples is None:
        return attrs.evolve(_simply(layer, order), lists=[1])
    return _simply(layer, order, multiples=permuted(descriptor.multiples, order))


@_commuted.register
def _reverse(descriptor: L.ReverseDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    if (axes := _known_axes(layer, descriptor.axes)) is None:
        return None
    return attrs.evolve(_simply(layer, order, axes=_moved(axes, order)), dropped=[1])


@_commuted.register
def _slice(descriptor: L.StridedSliceDescriptor, layer: Layer, order: Permutation) -> Commuted | None:
    begin = layer.inputs["begin"].source
    count = begin.info.size if begin is not None else len(descriptor.begin or ())
    first_ones = range(count) if isinstance(count, int) else None
    if (axes := _known_axes(layer, first_ones if descriptor.axes is None else descriptor.axes)) is None:
        return None
    gone = [axis for entry, axis in enumerate(axes) if descriptor.shrink_axis_mask >> entry & 1]
    return attrs.evolve(_simply(layer, order, axes=_moved(axes, order)), outputs=[_without(gone, order)], dropped=[4])


def _known_axes(layer: Layer, otherwise: Sequence[int] | None) -> Sequence[int] | None:
    if (source := layer.inputs["axes"].source) is None:
        return otherwise
    return None if source.constant is None else source.constant.ravel().tolist()
