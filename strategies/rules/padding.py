"""Folds a Pad into the padding of the window that slides over its result."""

import math
from collections.abc import Sequence

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Patch, Proposal, dims, rule

_Pairs = tuple[tuple[int, int], ...]


@rule(L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor)
def fold_pad_into_convolution(layer: Layer) -> Proposal:
    """Padding with zeros goes into the convolution that follows."""
    convolution, pad = layer.descriptor, layer.source().layer.descriptor
    assert isinstance(convolution, L.WindowDescriptor)
    if not isinstance(pad, L.PadDescriptor) or pad.value != 0:
        return "it does not follow a Pad with zeros"
    layout = convolution.layout if isinstance(convolution, L.ConvolutionDescriptor) else L.DataLayout.NHWC
    paddings = _paddings(layer, layout.unpack(layer.source("weights").info.static_shape)[1])
    return paddings if isinstance(paddings, str) else _folded(layer, convolution.with_changes(padding=paddings[1]))


@rule(L.PoolingDescriptor)
def fold_pad_into_pooling(layer: Layer) -> Proposal:
    """Padding goes into the pooling that follows: zeros that an average counts, or values that are never a maximum."""
    pooling, before = layer.descriptor, layer.source().layer
    assert isinstance(pooling, L.PoolingDescriptor)
    if not isinstance(before.descriptor, L.PadDescriptor):
        return "it does not follow a Pad"
    if isinstance(paddings := _paddings(layer, pooling.window), str):
        return paddings
    own, total = paddings
    if pooling.algorithm is L.PoolingAlgorithm.MAX:
        if not before.descriptor.value <= _lowest(before.source()):
            return "the Pad's value could be a window's maximum"
        if max(pooling.dilations) > 1 or any(max(p) >= size for p, size in zip(total, pooling.window, strict=True)):
            return "a window could see nothing but padding"
        return _folded(layer, pooling.with_changes(padding=total))
    if before.descriptor.value != 0:
        return "the Pad's value is not zero"
    if any(map(any, own)) and not pooling.count_padding:
        return "the average counts the Pad's zeros, but not its own padding"
    return _folded(layer, pooling.with_changes(padding=total, count_padding=True))


def _lowest(tensor: OutputSlot) -> float:
    """A real number that no element is below."""
    info, producer = tensor.info, tensor.layer.descriptor
    if info.quantization:
        return (info.data_type.integer_range[0] - info.quantization.zero_point) * info.quantization.scale
    if info.data_type.is_integer:
        return info.data_type.integer_range[0]
    return min(producer.bounds) if isinstance(producer, L.ActivationDescriptor) and producer.bounds else -math.inf


def _paddings(layer: Layer, kernel: Sequence[int]) -> tuple[_Pairs, _Pairs] | str:
    """The window's own padding in numbers, and that together with the padding of the Pad before it."""
    window, padded = layer.descriptor, layer.source()
    pad = padded.layer.descriptor
    assert isinstance(window, L.WindowDescriptor)
    assert isinstance(pad, L.PadDescriptor)
    if pad.mode is not L.PaddingMode.CONSTANT or pad.pads is None or padded.layer.inputs["value"].source is not None:
        return "the Pad does not add fixed amounts of a fixed value"
    batch, pairs, channels = window.layout.unpack(pad.pads)
    added = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int) and min(a, b) >= 0]
    if batch != (0, 0) or channels != (0, 0) or len(added) < len(pairs):
        return "the Pad crops, varies, or pads the batch or the channels"
    sizes = window.layout.unpack(padded.info.shape)[1]
    varies = any(not isinstance(size, int) and stride > 1 for size, stride in zip(sizes, window.strides, strict=True))
    if varies and isinstance(window.padding, L.AutoPadding):
        return "its own padding depends on sizes that vary"
    own = window.pads([size if isinstance(size, int) else 1 for size in sizes], kernel)
    return own, tuple((a + c, b + d) for (a, b), (c, d) in zip(own, added, strict=True))


def _folded(layer: Layer, descriptor: L.WindowDescriptor) -> Proposal:
    """A patch in which `layer`, with this descriptor, reads what the Pad before it reads."""
    patch = Patch(layer)
    unpadded = patch.tap(layer.source().layer.source())
    result = L.apply(descriptor, unpadded, *patch.tap_inputs(layer)[1:])
    # Pooling drops a last window that starts after the data, and the Pad's elements were data.
    if isinstance(descriptor, L.PoolingDescriptor):
        margins = zip(descriptor.pads((), ()), descriptor.spans(descriptor.window), strict=True)
        may_drop = descriptor.ceil_mode or any(after >= span for (_, after), span in margins)
        if may_drop and not dims.same_shape(result.info.shape, layer.output.info.shape):
            return "the number of windows could change"
    return patch.replace(layer.output, result)


RULES = (fold_pad_into_convolution, fold_pad_into_pooling)
