"""Merges layers that compute the same from the same inputs."""

from collections import Counter
from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary, WeakValueDictionary

from netwright import layers as L
from netwright.core import ConstTensor, INetwork, Layer, OutputSlot, Patch, Proposal, Trait, rule
from netwright.core.graph.traversal import is_stateful

_SAMPLED_ELEMENTS = 256
_MOST_SEARCHED_READERS = 8


class _Index:
    """A network's layers by what they compute, since a tensor may have too many consumers to search.

    Entries are hints that edits outdate, so each find is checked. Constants are read only once two layers agree
    in everything else.
    """

    def __init__(self, network: INetwork) -> None:
        self._by_outline: WeakValueDictionary[int, Layer] = WeakValueDictionary()
        self._by_content: WeakValueDictionary[int, Layer] = WeakValueDictionary()
        self._shared_outlines: set[int] = set()
        for layer in filter(_is_pure, network.layers):
            self.twin_of(layer)

    def twin_of(self, layer: Layer) -> Layer | None:
        """Another layer that computes the same as `layer`. If there is none, `layer` is recorded for later ones."""
        outline = _digest(layer, lambda tensor: tensor.info)
        if outline not in self._shared_outlines:
            first = self._by_outline.get(outline)
            if first is None or first is layer or first not in layer.network:
                self._by_outline[outline] = layer
                return None
            self._shared_outlines.add(outline)
            self._by_content[_digest(first, _sample)] = first
        content = _digest(layer, _sample)
        other = self._by_content.get(content)
        if other and other is not layer and other in layer.network and _are_twins(layer, other):
            return other
        self._by_content[content] = layer
        return None


_indexes: WeakKeyDictionary[INetwork, _Index] = WeakKeyDictionary()


@rule()
def merge_duplicates(layer: Layer) -> Proposal:
    """Of layers with the same parameters and the same inputs, one stays. Equal constants are the same input."""
    if any(source.sole_consumer and source.const_tensor is None for source in layer.connected_sources):
        return "nothing else reads its input"
    if not _is_pure(layer):
        return "its results do not follow from its inputs alone"
    if (twin := _twin_of(layer)) is None:
        return "no earlier layer computes the same"
    patch = Patch(layer)
    for old, new in zip(layer.outputs, twin.outputs, strict=True):
        patch.replace(old, new)
    return patch


def _twin_of(layer: Layer) -> Layer | None:
    """Another layer that computes the same: among the readers of an input if they are few, or else by the index."""
    for source in layer.connected_sources:
        if source.const_tensor is None and source.consumer_count <= _MOST_SEARCHED_READERS:
            siblings = (slot.layer for slot in source.consumers if slot.layer is not layer)
            return next((each for each in siblings if _is_pure(each) and _are_twins(layer, each)), None)
    if layer.network not in _indexes:
        _indexes[layer.network] = _Index(layer.network)
    return _indexes[layer.network].twin_of(layer)


def _is_pure(layer: Layer) -> bool:
    """Whether the results of `layer` follow from its inputs alone."""
    is_opaque = isinstance(layer.descriptor, L.StandInDescriptor)
    return layer.computes and len(layer.outputs) > 0 and not is_opaque and not is_stateful(layer)


def _inputs(layer: Layer, describe: Callable[[ConstTensor], Hashable]) -> Hashable:
    """A key that is equal for layers that read the same. `describe` gives the part that stands for a constant."""

    def key(source: OutputSlot) -> Hashable:
        return (source.layer.guid, source.index) if (tensor := source.const_tensor) is None else describe(tensor)

    keys = tuple(None if source is None else key(source) for source in layer.sources)
    # Integer kernels treat their operands differently, so swapping quantized ones can change the rounding.
    commutes = Trait.COMMUTATIVE in layer.descriptor.traits and not layer.source().info.quantization
    return frozenset(Counter(keys).items()) if commutes else keys


def _digest(layer: Layer, describe: Callable[[ConstTensor], Hashable]) -> int:
    try:
        parameters = hash(layer.descriptor)
    except TypeError:  # a user's layer may hold a list or an array
        parameters = id(layer.descriptor)
    return hash((parameters, _inputs(layer, describe)))


def _sample(tensor: ConstTensor) -> Hashable:
    array = tensor.array
    return tensor.info, array.flat[:: array.size // _SAMPLED_ELEMENTS + 1].tobytes()


def _are_twins(first: Layer, second: Layer) -> bool:
    same_parameters = first.descriptor is second.descriptor or first.descriptor == second.descriptor
    return same_parameters and _inputs(first, lambda tensor: tensor) == _inputs(second, lambda tensor: tensor)


RULES = (merge_duplicates,)
