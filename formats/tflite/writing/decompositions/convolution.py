"""Builds the grouped convolutions that LiteRT lacks, from a number of operators that does not grow with the groups."""

import functools
import math
from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.writing.registry import decomposes
from netwright.layers.sizes import reshaped, sizes_of
from netwright.strategies.decompositions import convolution as convolutions
from netwright.strategies.decompositions.helpers import folded, is_quantized, padded
from netwright.strategies.decompositions.pooling import window_slices
from netwright.strategies.decompositions.registry import Results

_FEW_GROUPS = 4
"""Up to here, groups are cheaper one by one: a forward convolution also multiplies the zeros between the strides."""


def _has_many_groups(window: Any) -> bool:
    return window.groups > _FEW_GROUPS and window.layout is L.DataLayout.NHWC


@decomposes(L.TransposeConvolution2dDescriptor, L.TransposeConvolution3dDescriptor)
def many_groups_forwards(window: L.TransposeConvolutionDescriptor, *inputs: OutputSlot | None) -> Results | None:
    """Build a transposed convolution of many groups from a forward one."""
    return convolutions.as_a_forward_convolution(window, *inputs) if _has_many_groups(window) else None


@decomposes(L.Convolution3dDescriptor)
def many_groups_plane_by_plane(
    window: L.Convolution3dDescriptor, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None
) -> Results | None:
    """Add up 2D convolutions: each plane of the kernel convolves the input's planes that it meets, as a batch."""
    if not _has_many_groups(window) or is_quantized(input) or input.info.data_type.numpy.itemsize < 4:
        return None
    kernel = weights.info.static_shape[1:-1]
    ends = convolutions.window_pads(window, input.info.shape[1:-1], kernel)[0]
    volume = padded(input, [(0, 0), ends, (0, 0), (0, 0), (0, 0)])
    flat = L.Convolution2dDescriptor(
        groups=window.groups,
        strides=window.strides[1:],
        dilations=window.dilations[1:],
        padding=window.padding if isinstance(window.padding, L.AutoPadding) else window.padding[1:],
    )
    terms = []
    for tap, planes in enumerate(window_slices(volume, 1, kernel[0], window.strides[0], window.dilations[0])):
        sizes = sizes_of(planes)
        images = reshaped(planes, [math.prod(sizes[:2]), *sizes[2:]])
        terms.append(L.apply(flat, images, folded(L.gather(weights, tap, 1)), None if tap else bias))
    total = functools.reduce(L.add, terms)
    return reshaped(total, [*sizes[:2], *sizes_of(total)[1:]])
