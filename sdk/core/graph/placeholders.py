"""Replaces a layer that only waited for a type or a size, once an edit has supplied it."""

from collections.abc import Sequence

from netwright.core.errors import NetwrightError, ValidationError
from netwright.core.graph.inference import settled
from netwright.core.graph.layer import Layer
from netwright.core.graph.network import INetwork
from netwright.core.graph.reconnection import hand_over, reconnect, recording_added
from netwright.core.graph.slots import OutputSlot
from netwright.core.graph.traversal import remove_unused
from netwright.core.origin import originating_from


def resolve_placeholders(network: INetwork) -> None:
    """Ask each placeholder whose inputs have changed for its layers, and put them in its place.

    Call it in a transaction. If the new types do not fit a layer, it raises a `ValidationError`.
    """
    asked = network._editor.placeholders

    def is_due(layer: Layer) -> bool:
        return layer in asked and _inputs_of(layer) not in (None, asked[layer])

    while any(map(is_due, asked)):  # an inlined body may bring more
        for layer in filter(is_due, network._editor.order()[0]):
            if not _resolve(layer):
                asked[layer] = _inputs_of(layer)


def _inputs_of(layer: Layer) -> list[object] | None:
    """What the layer's answer depends on, or None while a fault hides it."""
    if not settled(layer).sound:
        return None
    return [None if source is None else (source, source.info, source.info.elements) for source in layer.sources]


def _resolve(layer: Layer) -> bool:
    with recording_added(layer.network) as added:
        results = _layers_for(layer)
    if results is None:
        return False
    pairs = [(old, new) for old, new in zip(layer.outputs, results, strict=False) if new is not None]
    if any(old.is_used for old in set(layer.outputs).difference(old for old, _ in pairs)):
        remove_unused(added)
        return False
    reconnect((old.consumers, new) for old, new in pairs)
    producers = [source.layer for source in layer.connected_sources]
    layer.network.remove_layer(layer)
    hand_over(layer, pairs, added)
    remove_unused(each for each in (*producers, *added) if each not in {new.layer for _, new in pairs})
    return True


def _layers_for(layer: Layer) -> Sequence[OutputSlot | None] | None:
    try:
        with originating_from(layer.origin):
            return layer.descriptor.resolve_placeholder(*layer.sources)
    except NetwrightError as error:
        causes = [fault.cause for fault in error.faults] if isinstance(error, ValidationError) else [str(error)]
        raise ValidationError([layer.fault(cause) for cause in causes]) from None
