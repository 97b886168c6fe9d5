"""Runs a layer in the other data layout, along another axis, or with another number of spatial axes."""

from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot, Trait
from netwright.core.rewriting.patch import PATCHES
from netwright.core.types.layout import inverse, other_layout
from netwright.strategies.decompositions.helpers import expanded, swapped, transposed
from netwright.strategies.decompositions.registry import Priority, Results, decomposes
from netwright.strategies.layout.commutation import commuted
from netwright.strategies.layout.propagation import rebuilt


@decomposes(Trait.HAS_LAYOUT, priority=Priority.LAYOUT)
def in_the_other_layout(descriptor: Any, input: OutputSlot, *_: OutputSlot | None) -> Results | None:
    """Run an NCHW layer as NHWC between transposes, or the reverse."""
    layout, patch = getattr(descriptor, "layout", None), PATCHES[input.network]
    if layout is None or input.info.rank < 2:
        return None
    (layer,) = patch.replaced
    if not (found := commuted(layer, layout.permutation_to(other_layout(layout), input.info.rank))):
        return None
    results = zip(rebuilt(patch, layer, found), found.outputs, strict=True)
    return [transposed(result, inverse(order)) for result, order in results]


@decomposes(
    L.SoftmaxDescriptor, L.LogSoftmaxDescriptor, L.L2NormalizationDescriptor, L.TopKDescriptor, priority=Priority.LAYOUT
)
def along_the_last_axis(descriptor: Any, input: OutputSlot, *others: OutputSlot) -> Results | None:
    """Swap the layer's axis with the last one, and back afterwards."""
    axis = descriptor.axis
    if axis in (-1, input.info.rank - 1):
        return None
    results = L.apply_many(descriptor.with_changes(axis=-1), swapped(input, axis), *others)
    return [swapped(result, axis) for result in results]


@decomposes(
    L.Convolution1dDescriptor, priority=Priority.LAYOUT, faster="4 times, for the quantized ones that `expand` leaves"
)
def convolution_of_a_row(
    descriptor: L.Convolution1dDescriptor, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None
) -> Results:
    """Run a 1-D convolution as a 2-D one, on an image that is one pixel high."""
    axes = descriptor.layout.spatial_axes(3)
    image = L.Convolution2dDescriptor(groups=descriptor.groups, **descriptor.fields_for_a_row())
    return L.squeeze(L.apply(image, expanded(input, axes), expanded(weights, axes), bias), axes)


@decomposes(L.TransposeConvolution1dDescriptor, priority=Priority.LAYOUT)
def transpose_convolution_of_a_row(
    descriptor: L.TransposeConvolution1dDescriptor,
    input: OutputSlot,
    weights: OutputSlot,
    bias: OutputSlot | None,
    computed: OutputSlot | None,
) -> Results:
    """Run a 1-D transposed convolution as a 2-D one, on an image that is one pixel high."""
    (axis,), shape = descriptor.layout.spatial_axes(3), descriptor.output_shape
    if computed is not None:
        computed = L.concat([[1], computed if computed.info.size == 1 else L.gather(computed, [axis])], 0)
    image = L.TransposeConvolution2dDescriptor(
        groups=descriptor.groups,
        output_padding=(0, *descriptor.output_padding),
        output_shape=shape and (1, shape[0 if len(shape) == 1 else axis]),
        **descriptor.fields_for_a_row(),
    )
    return L.squeeze(L.apply(image, expanded(input, [axis]), expanded(weights, [axis]), bias, computed), axis)
