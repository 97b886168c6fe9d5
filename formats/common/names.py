"""Gives the names in a file to the layers and tensors of the network that is read from it."""

from collections.abc import Iterable, Sequence
from typing import Any

from netwright import layers as L
from netwright.core import INetwork, Layer, OutputSlot
from netwright.core.graph.layer import scope_of
from netwright.core.graph.names import Namespace


class Naming:
    """Names the layers and tensors of one network. Each keeps the first name that it is given."""

    def __init__(self, network: INetwork) -> None:
        self._network = network
        self._named: set[OutputSlot | Layer] = set()
        self._tensor_names: set[str] = set()
        self.views: dict[tuple[OutputSlot, tuple[int, ...]], OutputSlot] = {}
        """Transposed constants, by their original and permutation."""

    def nameless(self, slot: OutputSlot) -> OutputSlot:
        """Return the same values as a tensor that is free to take a name, as the output of an Identity must be."""
        if slot not in self._named or not slot.info.is_declared:
            return slot
        return L.expand_dims(slot, ()) if slot.const_tensor is None else self._network.add_constant(slot.const_tensor)

    def name_tensor(self, slot: OutputSlot, name: str) -> None:
        """Name a tensor, unless it has a name from the file already or that name is taken."""
        if slot not in self._named and name not in self._tensor_names:
            slot.name = name
            self._named.add(slot)
            self._tensor_names.add(name)

    def name_layer(self, outputs: Sequence[OutputSlot | None], name: str) -> None:
        """Name the layer behind a node's first new output. Call this before naming the outputs."""
        layer = next((slot.layer for slot in outputs if slot is not None and slot not in self._named), None)
        if name and layer and layer not in self._named:
            self._rename(layer, name)
            self._named.add(layer)

    def finish(self) -> None:
        """Drop the constants that nothing reads, and give the others the names that nodes have left free."""
        for (original, _), view in self.views.items():
            if view.layer in self._network and original in self._named:
                self.name_tensor(view, f"{original.name}.transposed")
        for layer in [layer for layer in self._network.graph if layer.type_name == "Constant"]:
            if not layer.output.is_used:
                self._network.remove_layer(layer)
            elif layer not in self._named and layer.output in self._named:
                self._rename(layer, layer.output.name)

    def _rename(self, layer: Layer, name: str) -> None:
        layer.name = name if name == layer.name else self._network.unique_name(name)


def share_scope(layers: Iterable[Layer], name: str) -> None:
    """Put the layers of one operator in the scope that its name spells, as only one of them can bear that name."""
    if scope := scope_of(name, {}):
        for layer in layers:
            if layer.computes and not layer.is_named:
                layer.metadata.setdefault("scope", scope)


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the names that recur, so that "x", "x" become "x", "x#1"."""
    taken: Namespace[Any] = Namespace("name")
    for name in names:
        taken[taken.unique(name)] = None
    return list(taken)
