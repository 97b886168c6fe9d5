"""Tells what has become of each layer between two networks, without running them."""

from collections.abc import Iterator
from enum import auto
from typing import NamedTuple

from netwright.core import Choice, INetwork, Layer
from netwright.core.graph.editor import any_order
from netwright.core.graph.listing import format_parameters


class Change(Choice):
    """What has become of a layer."""

    SAME = auto()
    REWIRED = auto()
    """It only reads other tensors."""
    CHANGED = auto()
    """Its parameters or its constants differ."""
    ADDED = auto()
    REMOVED = auto()


class Pair(NamedTuple):
    """A layer before and after. One of the two is None if it was added or removed."""

    old: Layer | None
    new: Layer | None
    change: Change

    @property
    def layer(self) -> Layer:
        """The new layer, or else the old."""
        layer = self.new or self.old
        assert layer is not None
        return layer


def paired_layers(before: INetwork, after: INetwork) -> list[Pair]:
    """Pair the layers of two networks, in bodies too: the old ones in order, and then those that were added.

    They go by path and type, so that this works for files too, which may have no provenance.
    """
    old, new = dict(_keyed(before)), dict(_keyed(after))
    pairs = ((old.get(key), new.get(key)) for key in old | new)
    return [Pair(*pair, _change(*pair)) for pair in pairs]


def _keyed(network: INetwork, around: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Layer]]:
    """Yield each layer, in bodies too, under a key of its name and type and those of the layers around it."""
    for layer in any_order(network):
        key = (*around, layer.name, layer.type_name)
        yield key, layer
        for field, body in layer.bodies.items():
            yield from _keyed(body, (*key, field))


def _change(old: Layer | None, new: Layer | None) -> Change:
    if old is None or new is None:
        return Change.ADDED if old is None else Change.REMOVED
    # Bodies compare by identity. Their own layers show what changed in them.
    same = format_parameters(old) == format_parameters(new) if old.bodies else old.descriptor == new.descriptor
    constants = [[slot.const_tensor for slot in layer.inputs] for layer in (old, new)]
    if not same or constants[0] != constants[1]:
        return Change.CHANGED
    reads = [[source.name for source in layer.connected_sources if not source.const_tensor] for layer in (old, new)]
    return Change.SAME if reads[0] == reads[1] else Change.REWIRED
