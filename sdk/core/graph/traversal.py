"""Walks over a network: into bodies, upstream for a dependency, and upstream to remove what is unused."""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from itertools import islice

from netwright.core.graph.boundary import BindingDescriptor
from netwright.core.graph.descriptor import Trait
from netwright.core.graph.layer import Layer


def inner_layers(layer: Layer) -> list[Layer]:
    """The layers of a layer's bodies, one level down."""
    return [each for body in layer.bodies.values() for each in body.layers]


def with_bodies(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Yield each layer, and after it all those in its bodies."""
    for layer in layers:
        yield layer
        yield from with_bodies(inner_layers(layer))


def bodies_first(layers: Iterable[Layer]) -> list[Layer]:
    """List each layer after all those in its bodies."""
    return [each for layer in layers for each in (*bodies_first(inner_layers(layer)), layer)]


def remove_unused(layers: Iterable[Layer], spared: Container[Layer] = ()) -> tuple[list[Layer], list[Layer]]:
    """Remove those of `layers` that nothing reads, and then their producers likewise, but none that is `spared`.

    Returns the layers removed, and those that were looked at and stay.
    """
    removed, kept, pending = [], [], list(layers)
    while pending:
        layer = pending.pop()
        if layer not in layer.network:
            continue
        if (
            isinstance(layer.descriptor, BindingDescriptor)
            or any(s.is_used for s in layer.outputs)
            or is_stateful(layer)
            or layer in spared
        ):
            kept.append(layer)
        else:
            pending.extend(layer.network._graph.producers_of(layer))
            layer.network.remove_layer(layer)
            removed.append(layer)
    return removed, [layer for layer in kept if layer in layer.network]


def is_stateful(layer: Layer) -> bool:
    """Whether the layer, or any layer in its bodies, is `Trait.STATEFUL`."""
    return Trait.STATEFUL in layer.descriptor.traits or any(map(is_stateful, inner_layers(layer)))


def depends_on_any(start: Layer, wanted: set[Layer], before: Layer) -> bool:
    """Whether `start` is or depends on one of `wanted`, all of which come after `before`.

    Nothing upstream of `before` can. A second, faster search marks those layers, so that the first ends
    near the patch rather than at the network's inputs.
    """
    if start in wanted or any(
        slot.source is not None and slot.source.layer is start for slot in islice(before.inputs, 2)
    ):
        return start in wanted  # most patches that add nothing hand on an operand of the old layer
    producers_of = start.network._graph.producers_of
    cleared, clearing = {before}, deque([before])
    seen, pending = {start}, deque([start])
    while pending:
        for _ in range(4):
            fresh = [each for each in producers_of(clearing.popleft()) if each not in cleared] if clearing else []
            cleared.update(fresh)
            clearing.extend(fresh)
        layer = pending.popleft()
        if layer in wanted:
            return True
        if layer not in cleared:
            fresh = [each for each in producers_of(layer) if each not in seen]
            seen.update(fresh)
            pending.extend(fresh)
    return False
