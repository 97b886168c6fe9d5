"""The colours of two networks side by side: what became of each layer."""

from collections.abc import Iterator

from netwright.core import INetwork, Layer
from netwright.core.graph.editor import any_order
from netwright.core.graph.listing import format_parameters
from netwright.strategies.drawing import colorings
from netwright.strategies.drawing.picture import Coloring, Mark, Swatch

_REMOVED = Swatch(0, "removed", "#fbb9b4")
_ADDED = Swatch(1, "added", colorings.GREEN)
_CHANGED = Swatch(2, "changed", colorings.YELLOW)
_REWIRED = Swatch(3, "rewired", colorings.BLUE)
_SAME = Swatch(4, "the same", colorings.GREY)


def by_change(before: INetwork, after: INetwork) -> Coloring:
    """Layers are paired by path and type, so that this works for files too, which keep no provenance."""
    old, new = dict(_keyed(before)), dict(_keyed(after))
    marks = {layer: Mark(_REMOVED, _REMOVED.label) for key, layer in old.items() if key not in new}
    for key, layer in new.items():
        swatch = _verdict(old[key], layer) if key in old else _ADDED
        marks[layer] = Mark(swatch, "" if swatch is _SAME else swatch.label)
        if key in old:
            marks[old[key]] = marks[layer]
    return Coloring("Change", marks.__getitem__)


def _keyed(network: INetwork, around: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Layer]]:
    for layer in any_order(network):
        key = (*around, layer.name, layer.type_name)
        yield key, layer
        for field, body in layer.bodies.items():
            yield from _keyed(body, (*key, field))


def _verdict(old: Layer, new: Layer) -> Swatch:
    # Bodies compare by identity. Their own layers show what changed in them.
    same = format_parameters(old) == format_parameters(new) if old.bodies else old.descriptor == new.descriptor
    constants = [[None if source is None else source.const_tensor for source in layer.sources] for layer in (old, new)]
    if not same or constants[0] != constants[1]:
        return _CHANGED
    reads = [[source.name for source in layer.connected_sources if not source.const_tensor] for layer in (old, new)]
    return _SAME if reads[0] == reads[1] else _REWIRED
