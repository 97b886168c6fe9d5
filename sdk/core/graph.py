"""The networkx graph that is the one record of a network's connections."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import networkx as nx

if TYPE_CHECKING:
    from netwright.core.layer import Layer
    from netwright.core.slots import InputSlot, OutputSlot

    _Base = nx.MultiDiGraph[Layer]
else:
    _Base = nx.MultiDiGraph


class LayerGraph(_Base):
    """Nodes are layers. An edge's key is the input slot, and its "source" is the output slot.

    The lookups read networkx's adjacency dicts directly: its views cost several times more.
    """

    _pred: dict[Layer, dict[Layer, dict[InputSlot, dict[str, Any]]]]
    _succ: dict[Layer, dict[Layer, dict[InputSlot, dict[str, Any]]]]

    def source_of(self, slot: InputSlot) -> OutputSlot | None:
        for edges in self._pred.get(slot.layer, {}).values():
            if slot in edges:
                source: OutputSlot = edges[slot]["source"]
                return source
        return None

    def sources_of(self, layer: Layer) -> list[OutputSlot | None]:
        sources: list[OutputSlot | None] = [None] * len(layer.inputs)
        for edges in self._pred.get(layer, {}).values():
            for slot, data in edges.items():
                sources[slot.index] = data["source"]
        return sources

    def consumers_of(self, slot: OutputSlot) -> Iterator[InputSlot]:
        for edges in self._succ.get(slot.layer, {}).values():
            yield from (consumer for consumer, data in edges.items() if data["source"] is slot)

    def producers_of(self, layer: Layer) -> list[Layer]:
        """The layers that feed `layer`, in the order of its input slots."""
        return [source.layer for source in self.sources_of(layer) if source]

    def producers_first(
        self, roots: Iterable[Layer], include: Callable[[Layer], bool] = lambda _: True
    ) -> tuple[list[Layer], bool]:
        """`roots` and their ancestors, each after its producers, and whether a cycle prevented that.

        The order depends only on the order of `roots` and of input slots, never on the history of edits.
        """
        order: list[Layer] = []
        finished: dict[Layer, bool] = {}
        cyclic = False
        pending = [(layer, False) for layer in roots][::-1]
        while pending:
            layer, expanded = pending.pop()
            if expanded:
                finished[layer] = True
                order.append(layer)
            elif layer in finished:
                cyclic |= not finished[layer]
            elif include(layer):
                finished[layer] = False
                pending.append((layer, True))
                pending.extend((producer, False) for producer in reversed(self.producers_of(layer)))
        return order, cyclic
