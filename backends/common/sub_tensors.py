"""Finds the tensors of a layer that can be the same memory, so that it has nothing to copy."""

from collections.abc import Iterator, Sequence

from netwright import layers as L
from netwright.core import Layer, OutputSlot, SubTensor
from netwright.core.types.layout import keeps_order
from netwright.layers.tensor.concat import View


def sub_tensors(layer: Layer) -> Iterator[SubTensor]:
    """Yield the result of a reshape as a view of its input, and the parts of a Concat or Splitter as windows."""
    descriptor = layer.descriptor
    if isinstance(descriptor, L.ReshapingDescriptor | L.ReinterpretDescriptor) or (
        isinstance(descriptor, L.TransposeDescriptor) and keeps_order(layer.source().info.shape, descriptor.permutation)
    ):
        yield SubTensor(layer.output, layer.source())
    elif isinstance(descriptor, L.OriginsDescriptor):
        parts = layer.connected_sources
        if all(part.info.quantization == layer.output.info.quantization for part in parts):
            yield from _windows(parts, layer.output, descriptor.views([part.info.shape for part in parts]))
    elif isinstance(descriptor, L.ViewsDescriptor):
        whole, parts = layer.source(), list(layer.outputs)
        yield from _windows(parts, whole, descriptor.views_of(whole.info.shape, [part.info.shape for part in parts]))


def _windows(parts: Sequence[OutputSlot], whole: OutputSlot, views: Sequence[View]) -> Iterator[SubTensor]:
    return (SubTensor(part, whole, origin) for part, (origin, _) in zip(parts, views, strict=True))
