"""Finds the layer that computes the same as another on transposed data, from what its descriptor declares."""

from collections.abc import Mapping, Sequence

import attrs

from netwright import layers as L
from netwright.core import BaseDescriptor, Layer, Trait
from netwright.core.types.layout import Permutation, permuted_quantization


@attrs.frozen
class Commuted:
    """A `Counterpart`, worked out for the slots of one layer and one permutation."""

    descriptor: BaseDescriptor
    inputs: Mapping[int, Permutation]
    """The transposes that its connected inputs need, after broadcasting to that rank."""
    outputs: Sequence[Permutation]
    """Each of its outputs is the original's, transposed by this."""
    lists: Sequence[int] = ()
    dropped: Sequence[int] = ()


def commuted(layer: Layer, permutation: Permutation) -> Commuted | None:
    """The counterpart of `layer` for data that is transposed by `permutation`, if it has one."""
    if Trait.STATEFUL in layer.descriptor.traits or data_rank(layer) != len(permutation):
        return None
    if not all(tensor.info.is_declared for tensor in [*layer.connected_sources, *layer.outputs]):
        return None
    sources = {index: source for index, source in enumerate(layer.sources) if source is not None}
    found = layer.descriptor.commute(permutation, *(None if each is None else each.info for each in layer.sources))
    if found is None or any(index in sources and sources[index].const_tensor is None for index in found.dropped):
        return None
    inputs = {index: permutation for index in found.inputs if index in sources}
    for source in (sources[index] for index in inputs if sources[index].info.rank < len(permutation)):
        if source.info.quantization and source.info.quantization.axis is not None and not source.const_tensor:
            return None  # it would have to gain axes, and no reshape takes scales along
    removed = {axis % len(permutation) for axis in found.removed_axes}
    kept = [axis for axis in permutation if axis not in removed]
    descriptor, result_order = found.descriptor, tuple(map(sorted(kept).index, kept))
    if isinstance(descriptor, L.RequantizingDescriptor) and (requantize := descriptor.requantize):
        quantization = permuted_quantization(requantize.quantization, result_order)
        descriptor = descriptor.with_changes(requantize=attrs.evolve(requantize, quantization=quantization))
    orders = [result_order if each.info.rank else () for each in layer.outputs]
    return Commuted(descriptor, inputs, orders, found.lists, found.dropped)


def data_rank(layer: Layer) -> int | None:
    """The length of the permutations that `layer` may commute with. None if it reads or gives nothing."""
    if not layer.inputs or not layer.outputs or layer.sources[0] is None:
        return None
    return (layer.outputs[0] if is_elementwise(layer) else layer.source()).info.rank


def is_elementwise(layer: Layer) -> bool:
    """Whether `layer` works on each element alone, perhaps with scales that differ along an axis."""
    traits = layer.descriptor.traits
    return Trait.ELEMENTWISE in traits or Trait.CONVERTS_QUANTIZATION in traits
