"""Which tensors of CpuAcc's layers can be the same bytes, so that the layer has nothing to copy."""

import math
from collections.abc import Iterator, Sequence

from netwright import layers as L
from netwright.core import Layer, OutputSlot
from netwright.core.backend import SubTensor
from netwright.layers.transposing import keeps_order
from netwright.layers.views import View


def sub_tensors(layer: Layer) -> Iterator[SubTensor]:
    descriptor = layer.descriptor
    if isinstance(descriptor, L.ReshapingDescriptor | L.ReinterpretDescriptor) or (
        isinstance(descriptor, L.TransposeDescriptor) and keeps_order(layer.source().info.shape, descriptor.permutation)
    ):
        yield SubTensor(layer.output, layer.source(), 0)
    elif isinstance(descriptor, L.OriginsDescriptor):
        parts = [source for source in layer.sources if source]
        if all(part.info.quantization == layer.output.info.quantization for part in parts):
            yield from _contiguous(parts, layer.output, descriptor.views([part.info.shape for part in parts]))
    elif isinstance(descriptor, L.ViewsDescriptor):
        whole, parts = layer.source(), list(layer.outputs)
        yield from _contiguous(parts, whole, descriptor.views_of(whole.info.shape, [part.info.shape for part in parts]))


def _contiguous(parts: Sequence[OutputSlot], whole: OutputSlot, views: Sequence[View]) -> Iterator[SubTensor]:
    shape = whole.info.static_shape
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for part, (origin, _) in zip(parts, views, strict=True):
        sizes = part.info.static_shape
        span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        start = sum(at * stride for at, stride in zip(origin, strides, strict=True))
        if 0 < span == math.prod(sizes) and isinstance(start, int):
            yield SubTensor(part, whole, start * whole.info.data_type.numpy.itemsize)
