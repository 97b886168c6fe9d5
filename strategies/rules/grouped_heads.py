"""Removes the copies of key and value heads that exporters make for grouped-query attention."""

from typing import NamedTuple

import numpy as np

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Patch, Proposal, Shape, dims, rule
from netwright.strategies.rules.constant_folding import reshape_to


class _Repeat(NamedTuple):
    """`source`, with each block of its axes from `axis` on coming `times` in a row."""

    source: OutputSlot
    axis: int
    times: int


@rule(L.AttentionDescriptor)
def share_key_heads(layer: Layer) -> Proposal:
    """Attention reads its key and value from before the layers that repeat each of their heads."""
    patch = Patch(layer)
    query, _, _, mask = patch.tap_inputs(layer)
    key, value = (_distinct_heads(patch, layer.source(index)) for index in (1, 2))
    if key is None or value is None or key.info.shape[1] != value.info.shape[1]:
        return "the key and the value do not both have each head equally often in a row"
    _measure_instead(patch, layer.source(1), key)
    _measure_instead(patch, layer.source(2), value)
    return patch.replace(layer.output, L.apply(layer.descriptor, query, key, value, mask))


def _measure_instead(patch: Patch, repeated: OutputSlot, distinct: OutputSlot) -> None:
    """Take the shape of `repeated` from `distinct`, or the copies would still be made only to be measured."""
    factors = [1, repeated.info.shape[1] // distinct.info.shape[1], 1, 1]
    for reader in (slot.layer for slot in repeated.consumers):
        if isinstance(shape := reader.descriptor, L.ShapeDescriptor):
            multiples = np.array(factors[shape.start : shape.end], shape.data_type.numpy)
            patch.replace(reader.output, L.apply(shape, distinct) * multiples)


def _distinct_heads(patch: Patch, tensor: OutputSlot) -> OutputSlot | None:
    """Tap `tensor` with one head for each run of copies, or give None if its heads are not repeated so."""
    batch, heads, keys, size = tensor.info.shape
    repeat = _as_repeat(_before_reshapes(tensor).layer)
    if not (repeat and repeat.times > 1 and isinstance(heads, int) and heads and heads % repeat.times == 0):
        return None
    shape, wanted = repeat.source.info.shape, (batch, heads // repeat.times, keys, size)
    if not dims.same_shape(_blocks(shape, repeat.axis), _blocks(wanted, 2)):
        return None
    source = _before_reshapes(repeat.source)
    if dims.same_shape(source.info.shape, wanted):
        return patch.tap(source)
    descriptor = reshape_to(source, wanted)
    return None if isinstance(descriptor, str) else L.apply(descriptor, patch.tap(source))


def _blocks(shape: Shape, axis: int) -> Shape:
    """The number of blocks that start at `axis`, and the size of each."""
    return dims.product(shape[:axis]), dims.product(shape[axis:])


def _before_reshapes(tensor: OutputSlot) -> OutputSlot:
    while isinstance(tensor.layer.descriptor, L.ReshapingDescriptor):
        tensor = tensor.layer.source()
    return tensor


def _as_repeat(layer: Layer) -> _Repeat | None:
    """Read a layer as copying the blocks of its input, each a fixed number of times, if that is all that it does."""
    copiers = L.BroadcastToDescriptor, L.TileDescriptor, L.OriginsDescriptor, L.GatherDescriptor
    if not isinstance(layer.descriptor, copiers) or layer.output.info.quantization:
        return None
    source, after = layer.source(), layer.output.info.shape
    before = source.info.shape
    if len(before) != len(after):
        return None
    grown = [axis for axis in range(len(after)) if not dims.same_shape((before[axis],), (after[axis],))]
    if len(grown) != 1 or before[axis := grown[0]] == 0:
        return None
    times = after[axis] // before[axis]
    if not isinstance(times, int) or times * before[axis] != after[axis]:
        return None
    match descriptor := layer.descriptor:
        case L.GatherDescriptor():
            indices = layer.source(1).constant
            if indices is None or descriptor.batch_dims or not isinstance(count := before[axis], int):
                return None
            return _Repeat(source, axis + 1, times) if np.array_equal(indices, np.arange(count).repeat(times)) else None
        case L.OriginsDescriptor() if descriptor.axis is None or set(layer.connected_sources) != {source}:
            return None
    return _Repeat(source, axis, times)
