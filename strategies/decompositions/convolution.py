"""Rids convolutions of padding, groups, dilation or bias, and builds transposed ones from forward ones."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import UNKNOWN, Array, ConstTensor, Dim, OutputSlot, Quantization, Shape, TensorInfo, dims
from netwright.layers.sizes import are_fixed, reshaped, sizes_of
from netwright.strategies.decompositions.helpers import (
    along,
    expanded,
    folded,
    is_quantized,
    padded,
    sliced,
    transposed,
)
from netwright.strategies.decompositions.registry import Results, decomposes

Pairs = tuple[tuple[Dim, Dim], ...]
_ZEROS = "it multiplies inserted zeros, and zero times infinity is NaN"
_FORWARD = L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor


def window_pads(window: L.WindowDescriptor, sizes: Shape, kernel: tuple[int, ...]) -> Pairs:
    """Work out the padding of each spatial axis, as `WindowDescriptor.pads` does, for sizes that may be names."""
    if not isinstance(window.padding, L.AutoPadding):
        return window.padding
    pairs = []
    for size, span, stride in zip(sizes, window.spans(kernel), window.strides, strict=True):
        total = (
            span - 1 if stride == 1 else dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + span - size, 0)
        )
        before = (total + (window.padding is L.AutoPadding.SAME_LOWER)) // 2
        pairs.append((before, total - before))
    return tuple(pairs)


def no_padding(window: L.WindowDescriptor) -> Pairs:
    """Return the value of `padding` that adds nothing."""
    return ((0, 0),) * window.spatial_rank


def padded_image(window: L.WindowDescriptor, image: OutputSlot, pairs: Pairs, value: float = 0.0) -> OutputSlot:
    """Pad the spatial axes of an image in the window's layout. Negative amounts crop."""
    return padded(image, window.layout.pack((0, 0), pairs, (0, 0)), value)


def _geometry(window: Any, input: OutputSlot, weights: OutputSlot | None) -> tuple[Shape, tuple[int, ...]]:
    """Return the input's spatial sizes, and the kernel's."""
    layout = L.DataLayout.NHWC if isinstance(window, L.DepthwiseConvolution2dDescriptor) else window.layout
    kernel = layout.unpack(weights.info.static_shape)[1] if weights is not None else window.window
    return window.layout.unpack(input.info.shape)[1], kernel


@decomposes(*_FORWARD, L.PoolingDescriptor)
def padding_spelled_otherwise(window: Any, input: OutputSlot, *others: OutputSlot | None) -> Results | None:
    """Write "same" padding as numbers, or numbers as "same"."""
    geometry = _geometry(window, input, others[0] if others else None)
    pads = window_pads(window, *geometry)
    if not all(map(are_fixed, pads)) or getattr(window, "ceil_mode", False):
        return None
    same = window.with_changes(padding=L.AutoPadding.SAME)
    if same != window and window_pads(same, *geometry) == pads:
        return L.apply(same, input, *others)
    return None if pads == window.padding else L.apply(window.with_changes(padding=pads), input, *others)


@decomposes(*_FORWARD)
def padding_in_front(window: Any, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None) -> Results | None:
    """Move a convolution's padding into a Pad before it."""
    if window.padding == no_padding(window):
        return None
    image = padded_image(window, input, window_pads(window, *_geometry(window, input, weights)))
    return L.apply(window.with_changes(padding=no_padding(window)), image, weights, bias)


def gained_positions(
    window: L.TransposeConvolutionDescriptor, sizes: Shape, kernel: Sequence[int], counts: Shape, is_free: bool
) -> Pairs | None:
    """Count what a transposed convolution gains at each end, beside the positions that the kernel reaches.

    A negative count is a crop, and None means that it is unknown. `counts` are the result's spatial sizes, and
    `is_free` says that no output shape was asked for.
    """
    pairs = []
    for axis, (size, stride, span) in enumerate(zip(sizes, window.strides, window.spans(kernel), strict=True)):
        excess, extra = (size - 1) * stride + span - counts[axis], window.output_padding[axis]
        if is_free:  # then it is known even if the size is not
            excess = span - stride if isinstance(window.padding, L.AutoPadding) else sum(window.padding[axis]) - extra
        if excess is UNKNOWN:
            return None
        if isinstance(window.padding, L.AutoPadding):
            before = (dims.maximum(excess + extra, 0) + (window.padding is L.AutoPadding.SAME_LOWER)) // 2
        else:
            before = window.padding[axis][0]
        pairs.append((-before, before - excess))
    return tuple(pairs)


def _growth(window: L.TransposeConvolutionDescriptor, input: OutputSlot, weights: OutputSlot, *rest: Any) -> Any:
    (output,) = window.output_infos([None if each is None else each.info for each in (input, weights, *rest)])
    is_free = window.output_shape is None and rest[1] is None
    return gained_positions(window, *_geometry(window, input, weights), window.layout.unpack(output.shape)[1], is_free)


@decomposes(L.TransposeConvolutionDescriptor)
def cropping_as_numbers(window: L.TransposeConvolutionDescriptor, *inputs: Any) -> Results | None:
    """Write a transposed convolution's output shape or "same" padding as `padding` and `output_padding`."""
    if (growth := _growth(window, *inputs)) is None or not all(map(are_fixed, growth)):
        return None
    plain = window.with_changes(
        padding=[(-before, max(-after, 0)) for before, after in growth],
        output_padding=[max(after, 0) for _, after in growth],
        output_shape=None,
    )
    return None if plain == window and inputs[3] is None else L.apply(plain, *inputs[:3])


@decomposes(L.TransposeConvolutionDescriptor, inexact=_ZEROS)
def cropping_behind(window: L.TransposeConvolutionDescriptor, *inputs: Any) -> Results | None:
    """Compute a transposed convolution whole, and crop its result with a Pad."""
    input, weights, bias, computed = inputs
    whole = window.with_changes(
        padding=no_padding(window), output_padding=(0,) * window.spatial_rank, output_shape=None
    )
    if (whole == window and computed is None) or (growth := _growth(window, *inputs)) is None:
        return None
    # Further positions hold the bias alone, so they are what further zeros in the input give.
    more = [dims.ceil_divide(dims.maximum(after, 0), s) for (_, after), s in zip(growth, window.strides, strict=True)]
    result = L.apply(whole, padded_image(window, input, tuple((0, each) for each in more)), weights, bias)
    crops = zip(growth, more, window.strides, strict=True)
    return padded_image(window, result, tuple((before, after - n * stride) for (before, after), n, stride in crops))


@decomposes(L.Convolution2dDescriptor)
def as_depthwise(
    descriptor: L.Convolution2dDescriptor, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None
) -> Results | None:
    """Write a convolution whose groups have one input channel each as a depthwise one."""
    _, kernel_axes, depth_axis = descriptor.layout.unpack(range(4))
    if descriptor.groups == 1 or weights.info.shape[depth_axis] != 1:
        return None
    fields = {name: getattr(descriptor, name) for name in attrs.fields_dict(L.DepthwiseConvolution2dDescriptor)}
    kernels = transposed(weights, (depth_axis, *kernel_axes, 0))
    return L.apply(L.DepthwiseConvolution2dDescriptor(**fields), input, kernels, bias)


def _rows(tensor: OutputSlot, count: int) -> list[OutputSlot]:
    """Split the first axis into equal parts, each with its own scales."""
    if (constant := tensor.constant) is None:
        return list(L.split(tensor, count, 0))
    parts, size, whole = [], len(constant) // count, tensor.info.quantization
    for start in range(0, len(constant), size):
        rows, quantization = slice(start, start + size), whole
        if whole and whole.axis is not None:
            quantization = type(whole)(whole.scales[rows], whole.zero_points[rows], axis=0)
        parts.append(tensor.network.add_constant(ConstTensor(constant[rows], quantization)))
    return parts


@decomposes(L.ConvolutionDescriptor, L.TransposeConvolutionDescriptor)
def group_by_group(
    window: Any, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None, computed: OutputSlot | None = None
) -> Results | None:
    """Convolve each group of channels on its own, and join the results."""
    count, axis = window.groups, window.layout.channel_axis(input.info.rank)
    if count == 1 or computed is not None or getattr(window, "output_shape", None):
        return None
    biases = _rows(bias, count) if bias is not None else [None] * count
    groups = zip(L.split(input, count, axis), _rows(weights, count), biases, strict=True)
    return L.concat([L.apply(window.with_changes(groups=1), *group) for group in groups], axis)


def _spread(tensor: OutputSlot, axis_and_step: tuple[int, int]) -> OutputSlot:
    """Put `step - 1` zeros between neighbours along an axis."""
    axis, step = axis_and_step
    if step == 1:
        return tensor
    sizes = sizes_of(tensor)
    pairs = [(0, (step - 1) * (each == axis + 1)) for each in range(len(sizes) + 1)]
    sizes[axis] *= step
    return sliced(reshaped(padded(expanded(tensor, [axis + 1]), pairs), sizes), axis, None, 1 - step)


def _on_stored(weights: OutputSlot, change: Any) -> OutputSlot | None:
    """Apply `change` to the stored weights, and give them their scales back.

    It must keep the axis of the scales, which few layers would take along.
    """
    quantization = weights.info.quantization
    if not quantization or quantization.axis is None:
        return folded(change(weights))
    if np.any(quantization.zero_points):
        return None
    return folded(L.reinterpret(change(L.reinterpret(weights)), quantization))


@decomposes(*_FORWARD, L.TransposeConvolutionDescriptor, inexact=_ZEROS)
def dilation_in_the_weights(window: Any, input: OutputSlot, weights: OutputSlot, *rest: Any) -> Results | None:
    """Replace dilation with zeros between the weights."""
    if max(window.dilations) == 1:
        return None
    axes = (1, 2) if isinstance(window, _FORWARD[1]) else window.layout.spatial_axes(input.info.rank)
    holed = _on_stored(weights, lambda w: functools.reduce(_spread, zip(axes, window.dilations, strict=True), w))
    return None if holed is None else L.apply(window.with_changes(dilations=(1,) * len(axes)), input, holed, *rest)


@decomposes(*_FORWARD, L.TransposeConvolutionDescriptor, L.FullyConnectedDescriptor)
def bias_behind(
    descriptor: Any, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None, *rest: Any
) -> Results | None:
    """Add the bias of a float layer in a layer of its own."""
    if bias is None or is_quantized(input):
        return None
    rank = input.info.rank
    axis = getattr(descriptor, "layout", L.DataLayout.NHWC).channel_axis(rank)
    return L.apply(descriptor, input, weights, None, *rest) + along(bias, axis, rank)


@decomposes(L.TransposeConvolutionDescriptor, inexact=_ZEROS)
def as_a_forward_convolution(window: L.TransposeConvolutionDescriptor, *inputs: Any) -> Results | None:
    """Build a transposed convolution from a forward one, with the kernel flipped and zeros between the pixels."""
    input, weights, bias, _ = inputs
    axes, spans = window.layout.spatial_axes(input.info.rank), window.spans(_geometry(window, input, weights)[1])
    if (growth := _growth(window, *inputs)) is None or (
        flipped := _on_stored(weights, lambda w: L.reverse(w, axes))
    ) is None:
        return None
    image = functools.reduce(_spread, zip(axes, window.strides, strict=True), input)
    pairs = tuple((span - 1 + before, span - 1 + after) for span, (before, after) in zip(spans, growth, strict=True))
    image = padded_image(window, image, tuple((dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in pairs))
    image = padded_image(window, image, tuple((dims.minimum(a, 0), dims.minimum(b, 0)) for a, b in pairs))
    kind = (L.Convolution1dDescriptor, L.Convolution2dDescriptor, L.Convolution3dDescriptor)[len(axes) - 1]
    forward = kind(groups=window.groups, dilations=window.dilations, layout=window.layout, requantize=window.requantize)
    return L.apply(forward, image, flipped, bias)


@decomposes(L.TransposeConvolution2dDescriptor, faster="5 to 20 times, since only a forward one has integer kernels")
def as_a_subpixel_convolution(window: L.TransposeConvolution2dDescriptor, *inputs: Any) -> Results | None:
    """Build a quantized transposed convolution from a forward one, with channels for each phase of the stride."""
    (input, weights, bias, _), layout, (stride, other) = inputs, window.layout, window.strides
    if not is_quantized(input) or stride != other or window.groups > 1 or max(window.dilations) > 1:
        return None
    if weights.const_tensor is None or (bias is not None and bias.const_tensor is None) or 0 in input.info.shape:
        return None
    growth, stated = _growth(window, *inputs), weights.info.quantization
    if growth is None or not stated or stated.axis:
        return None
    pads, crops = [], []
    for size, (before, after) in zip(_geometry(window, input, weights)[1], growth, strict=True):
        if not (isinstance(before, int) and isinstance(after, int) and before <= 0):
            return None
        beyond = size + after - stride  # how far the result reaches past the last pixel's own phases
        pads.append(((size - 1) // stride, max(-(-beyond // stride), 0)))
        crops.append((before, beyond - pads[-1][1] * stride))
    kernels = _phases(weights.const_tensor, layout, stride)
    biases = None if bias is None else _for_each_phase(np.tile(bias.constant, stride**2), bias.info, stride)
    forward = L.Convolution2dDescriptor(padding=tuple(pads), layout=layout, requantize=window.requantize)
    result = L.depth_to_space(L.apply(forward, input, kernels, biases), stride, layout=layout)
    return padded_image(window, result, tuple(crops))


def _phases(weights: ConstTensor, layout: L.DataLayout, stride: int) -> ConstTensor:
    """Give each phase its kernel. Phase `r` at `q` is the sum over `j` of `input[q - j] * weights[j * stride + r]`."""
    assert weights.info.quantization
    stored = weights.array.transpose(layout.permutation_to(L.DataLayout.NHWC, 4))
    outputs, height, width, depth = stored.shape
    rows, columns = -(-height // stride), -(-width // stride)
    whole = np.empty((outputs, rows * stride, columns * stride, depth), stored.dtype)
    whole[:] = np.reshape(weights.info.quantization.zero_points, (-1, 1, 1, 1))
    whole[:, :height, :width] = stored
    phases = whole.reshape(outputs, rows, stride, columns, stride, depth)[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    kernels = phases.reshape(-1, rows, columns, depth).transpose(L.DataLayout.NHWC.permutation_to(layout, 4))
    return _for_each_phase(kernels, weights.info, stride)


def _for_each_phase(values: Array, old: TensorInfo, stride: int) -> ConstTensor:
    """Give a constant the scales of `old`, which has the channels of just one phase."""
    if (stated := old.quantization) and stated.axis is not None:
        stated = Quantization(stated.scales * stride**2, stated.zero_points * stride**2, axis=0)
    return ConstTensor(values, stated)
