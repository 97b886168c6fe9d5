"""Builds normalizations from each other, and from reductions and arithmetic."""

import functools
import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.layers.sizes import reshaped, sizes_of
from netwright.layers.tensor.shorthands import typed_like
from netwright.strategies.decompositions.helpers import along, clipped, folded, in_floats, padded, scaled
from netwright.strategies.decompositions.pooling import window_slices
from netwright.strategies.decompositions.registry import Priority, decomposes

_SCORES = L.SoftmaxDescriptor, L.LogSoftmaxDescriptor


@decomposes(*_SCORES, priority=Priority.PARTS)
@in_floats
def beta_in_front(descriptor: Any, x: OutputSlot) -> OutputSlot | None:
    """Multiply by a softmax's `beta` beforehand."""
    return None if descriptor.beta == 1 else L.apply(descriptor.with_changes(beta=1.0), x * descriptor.beta)


def _affine(x: OutputSlot, axis: int, scale: OutputSlot | None, bias: OutputSlot | None) -> OutputSlot:
    x = x * along(typed_like(scale, x), axis, x.info.rank) if scale is not None else x
    return x + along(typed_like(bias, x), axis, x.info.rank) if bias is not None else x


@decomposes(L.BatchNormalizationDescriptor, priority=Priority.PARTS)
@in_floats
def statistics_of_one_type(descriptor: L.BatchNormalizationDescriptor, x: OutputSlot, *others: OutputSlot) -> Any:
    """Cast a batch normalization's statistics to its input's type, or else expand it in at least float32."""
    if all(each.info.data_type is x.info.data_type for each in others):
        return descriptor.expand(x, *others)
    return L.apply(descriptor, x, *(folded(typed_like(each, x)) for each in others))


@decomposes(
    L.InstanceNormalizationDescriptor,
    priority=Priority.PARTS,
    faster="2 to 3 times: two kernels for NumPy's many passes",
)
@in_floats
def instances_as_layers(descriptor: L.InstanceNormalizationDescriptor, x: OutputSlot, *affine: Any) -> OutputSlot:
    """Normalize each instance with a LayerNormalization over the spatial axes, and then scale its channels."""
    rank, layout = x.info.rank, descriptor.layout
    if axes := layout.spatial_axes(rank):
        normal = L.layer_normalization(x, axes=axes, epsilon=descriptor.epsilon)
    else:
        normal = (x - x) / math.sqrt(descriptor.epsilon)
    return _affine(normal, layout.channel_axis(rank), *affine)


@decomposes(
    L.GroupNormalizationDescriptor, priority=Priority.PARTS, faster="3 times: a few kernels for NumPy's many passes"
)
@in_floats
def groups_as_layers(descriptor: L.GroupNormalizationDescriptor, x: OutputSlot, *affine: Any) -> OutputSlot:
    """Give the groups an axis, normalize each with a LayerNormalization, and then scale the channels."""
    layout, groups, sizes = descriptor.layout, descriptor.groups, sizes_of(x)
    batch, spatial, channels = layout.unpack(sizes)
    area = math.prod(spatial)
    if layout is L.DataLayout.NCHW:
        grouped, axes = reshaped(x, [batch, groups, channels // groups * area]), [2]
    else:
        grouped, axes = reshaped(x, [batch, area, groups, channels // groups]), [1, 3]
    normal = L.layer_normalization(grouped, axes=axes, epsilon=descriptor.epsilon)
    return _affine(reshaped(normal, sizes), layout.channel_axis(len(sizes)), *affine)


@decomposes(L.L2NormalizationDescriptor, priority=Priority.PARTS, faster="2 to 6 times: kernels for NumPy's passes")
@in_floats
def division_by_the_length(descriptor: L.L2NormalizationDescriptor, x: OutputSlot) -> OutputSlot:
    """Divide by the L2 norm, in units of the largest value so that the squares neither overflow nor vanish."""
    limits = np.finfo(x.info.data_type.numpy)
    unit = clipped(L.reduce_max(abs(x), descriptor.axis, keep_dims=True), float(limits.tiny), float(limits.max))
    x = x / unit
    length = L.reduce_l2_norm(x, descriptor.axis, keep_dims=True)
    return x / L.maximum(length, math.sqrt(descriptor.epsilon) / unit if descriptor.epsilon else float(limits.tiny))


@decomposes(L.NormalizationDescriptor, priority=Priority.PARTS, inexact="a wide window is a long sum in float32")
@in_floats
def response_from_slices(descriptor: L.NormalizationDescriptor, x: OutputSlot) -> OutputSlot:
    """Compute x * (k + alpha * sums) ** -beta, where the sums of squares add shifted slices."""
    rank, layout, size = x.info.rank, descriptor.layout, descriptor.size
    is_across = descriptor.channel is L.NormalizationAlgorithmChannel.ACROSS
    axes = [layout.channel_axis(rank)] if is_across else layout.spatial_axes(rank)
    sums = padded(x * x, [((size - 1) // 2, size // 2) if axis in axes else (0, 0) for axis in range(rank)])
    for axis in axes:
        sums = functools.reduce(L.add, window_slices(sums, axis, size))
    return x * (scaled(sums, descriptor.alpha) + descriptor.k) ** -descriptor.beta
