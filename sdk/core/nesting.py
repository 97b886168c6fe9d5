"""Walking layers together with those in their bodies."""

from collections.abc import Iterable, Iterator

from netwright.core.layer import Layer


def inner_layers(layer: Layer) -> list[Layer]:
    return [each for body in layer.bodies.values() for each in body.layers]


def with_bodies(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Each layer, before all those inside it."""
    for layer in layers:
        yield layer
        yield from with_bodies(inner_layers(layer))


def bodies_first(layers: Iterable[Layer]) -> list[Layer]:
    """Each layer, after all those inside it."""
    return [each for layer in layers for each in (*bodies_first(inner_layers(layer)), layer)]
