"""The networkx graph that is the one record of a network's connections."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import networkx as nx

if TYPE_CHECKING:
    from netwright.core.graph.layer import Layer
    from netwright.core.graph.slots import InputSlot, OutputSlot

    _Base = nx.MultiDiGraph[Layer]
else:
    _Base = nx.MultiDiGraph


class LayerGraph(_Base):
    """A network's connections. Nodes are layers; an edge's key is the input slot, and its "source" the output slot.

    Edges change through `set_source` alone. It indexes them on their slots, because networkx finds an edge
    only by searching the layer's neighbours, of which there may be thousands.
    """

    def set_source(self, slot: InputSlot, source: OutputSlot | None) -> None:
        """Replace the edge into `slot`, or with None remove it."""
        if (old := slot._source) is not None:
            self.remove_edge(old.layer, slot.layer, slot)
            del old._consumers[slot]
        if source is not None:
            self.add_edge(source.layer, slot.layer, slot, source=source)
            source._consumers[slot] = None
        slot._source = source

    def producers_of(self, layer: Layer) -> list[Layer]:
        """The layers that feed `layer`, in the order of its input slots."""
        return [slot._source.layer for slot in layer.inputs if slot._source is not None]

    def producers_first(
        self, roots: Iterable[Layer], include: Callable[[Layer], bool] = lambda _: True
    ) -> tuple[list[Layer], bool]:
        """Sort `roots` and their ancestors so that each follows its producers, and tell whether a cycle prevented that.

        The search stops at layers that `include` refuses. Unlike networkx's sorts, the order depends only on that of
        `roots` and of input slots, never on the history of edits.
        """
        order: list[Layer] = []
        finished: dict[Layer, bool] = {}
        cyclic = False
        # Two flat stacks rather than one of pairs, which the garbage collector would have to track.
        pending = list(roots)[::-1]
        open_at: list[int] = []
        while pending:
            layer = pending[-1]
            if open_at and open_at[-1] == len(pending):
                open_at.pop()
                finished[layer] = True
                order.append(pending.pop())
            elif layer in finished or not include(layer):
                cyclic |= not finished.get(pending.pop(), True)
            else:
                finished[layer] = False
                open_at.append(len(pending))
                pending += reversed(self.producers_of(layer))
        return order, cyclic
