"""Builds a Transformer's new network, so that it keeps the old one's names, scopes, metadata and history."""

import re
from collections.abc import Sequence

from netwright import layers as L
from netwright.core import BaseDescriptor, INetwork, Layer, Operand, OutputSlot, ValidationError
from netwright.core.graph.editor import editor_of
from netwright.core.graph.inference import adopt_types, rule_faults
from netwright.core.graph.metadata import copy_metadata, inherit_metadata
from netwright.core.graph.traversal import remove_unused
from netwright.core.rewriting.patch import provenance_after


class NewNetwork:
    """The successor of one network or body, while it is being built."""

    def __init__(self, old: INetwork) -> None:
        self.network = INetwork(old.name)
        self.network.metadata = copy_metadata(old.metadata)
        self.old, self._editor = old, editor_of(self.network)
        self._copies: dict[Layer, Layer] = {}
        self._unread: set[Layer] = set()
        # Made-up names get higher numbers than any of the old layers have, since those are yet to be copied.
        numbers = self._editor.others.last_number
        for name in (*editor_of(old).others, *editor_of(old).tensors):
            if found := re.fullmatch(r"(?:.*/)?([^#]*)#(\d{1,9})\b.*", name):
                numbers[found[1]] = max(numbers.get(found[1], 1), int(found[2]) + 1)

    def copy(self, layer: Layer, descriptor: BaseDescriptor, inputs: Sequence[Operand | None]) -> Layer:
        """Add a layer with the names and the history of an old one."""
        inputs = [*inputs, *[None] * (len(descriptor.input_slots.names) - len(inputs))]
        if isinstance(descriptor, L.WriteStateDescriptor) and (read := self._copies.get(layer.source().layer)):
            inputs[0] = read.output  # it names the variable's read, and not whatever was put after that
        with self.network.transaction():
            copy = self._editor.add_copy(layer, descriptor, len(inputs))
            # Slots come first, because numbers take their type from them.
            for slot, source in sorted(zip(copy.inputs, inputs, strict=True), key=_is_data):
                if source is not None:
                    self._editor.connect(slot, source)
            if list(map(_type_of, copy.sources)) == list(map(_type_of, layer.sources)):
                adopt_types(copy, layer)
            if faults := rule_faults(copy):
                raise ValidationError(faults)
        self._copies.setdefault(layer, copy)
        return copy

    def record(self, old: Layer, added: Sequence[Layer], results: Sequence[OutputSlot], maker: str) -> None:
        """Give the layers that were `added` for an old one its scope, metadata and, unless it was copied, its names."""
        copy, last = self._copies.get(old), {slot.layer for slot in results}
        fresh = [layer for layer in reversed(added) if layer is not copy and layer in self.network]
        if not any(slot.is_used for slot in old.outputs):
            self._unread |= last
        inherit_metadata((layer for layer in fresh if layer.computes or layer in last), [old])
        for layer in fresh:
            layer.provenance = provenance_after([old], maker)
            if not layer.is_named and old.scope and "scope" not in old.metadata:
                self._rename(layer, f"{old.scope}/{layer.name}")
        for before, after in zip(old.outputs, results, strict=True):
            if copy is None and old.binding_id is None and after.layer in fresh:
                if not after.layer.is_named and old.name not in self._editor.others:
                    self._rename(after.layer, old.name, old.is_named)
                if not after.is_named and before.name not in self._editor.tensors:
                    after.name = before.name
        for layer in fresh:
            if not (layer.computes or layer.is_named or layer in last) and (reader := layer.output.sole_consumer):
                self._rename(layer, f"{reader.layer.name}.{reader.name}")

    def finish(self) -> INetwork:
        """Drop what is no longer read, and return the network."""
        remove_unused(self.network.layers, self._unread)
        for layer in list(self._editor.others.values()):
            if earlier := editor_of(self.old).others.get(layer.name):
                self._name_constants(layer, earlier)
        self._editor.finish_unchecked_edit()
        return self.network

    def _name_constants(self, layer: Layer, earlier: Layer) -> None:
        """Give a layer's new constants the names of those that they have replaced, so that weights keep theirs."""
        before = _constants(earlier)
        for slot, new in _constants(layer).items():
            was = before.get(slot)
            if was and new.provenance and not new.is_named and was.name not in self._editor.others:
                self._rename(new, was.name, was.is_named)
                inherit_metadata([new], [was])

    def _rename(self, layer: Layer, name: str, is_named: bool = False) -> None:
        if name != layer.name:
            layer.name = self._editor.others.unique(name)
        layer.is_named = is_named


def _constants(layer: Layer) -> dict[str, Layer]:
    """The Constant layers that a layer reads, by the names of its input slots."""
    return {slot.name: slot.source.layer for slot in layer.inputs if slot.source is not None and slot.const_tensor}


def _is_data(pair: tuple[object, object]) -> bool:
    return not isinstance(pair[1], OutputSlot)


def _type_of(source: OutputSlot | None) -> object:
    return None if source is None else (source.info, source.info.elements)
