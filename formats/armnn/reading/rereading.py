"""Reads a StandIn's layer again, now that its inputs may have the types that it lacked."""

import json
from collections.abc import Sequence

from netwright.core import INetwork, OutputSlot
from netwright.formats.armnn.reading.decoding import Record
from netwright.formats.armnn.reading.graph import as_declared
from netwright.formats.armnn.reading.node import Node
from netwright.formats.armnn.reading.operators import converters
from netwright.formats.armnn.reading.source import Entry
from netwright.formats.armnn.reading.tensors import StoredTensor
from netwright.layers import StandInDescriptor

_NEED_THE_FILE = "Switch", "Merge"


def reread(stand_in: StandInDescriptor, inputs: Sequence[OutputSlot | None]) -> Sequence[OutputSlot] | None:
    """Add the layers for the table that `stand_in` keeps, and return its outputs, or else None or a `Refusal`."""
    kept = json.loads(stand_in.parameters)
    slots = [slot for slot in inputs if slot is not None and slot.info.is_declared]
    if "layer" not in kept or stand_in.operator in _NEED_THE_FILE or len(slots) < len(inputs):
        return None
    entry = Entry(Record.from_json(kept["layer"], [each.array for each in stand_in.tensors]))
    node = _KeptNode(entry, slots, kept["has_old_depthwise_weights"])
    with node.network.transaction():
        return as_declared(entry, converters[entry.kind](node))


class _KeptNode(Node):
    """A node whose inputs are a StandIn's, with no file around it."""

    def __init__(self, entry: Entry, slots: Sequence[OutputSlot], has_old_depthwise_weights: bool) -> None:
        self.entry, self._slots, self.has_old_depthwise_weights = entry, slots, has_old_depthwise_weights

    @property
    def network(self) -> INetwork:
        return self._slots[0].network

    def stored(self, index: int, is_bias: bool = False) -> StoredTensor | None:
        slot = self.input(index)
        return None if slot.constant is None else StoredTensor(slot.constant, slot.info.quantization)

    def _connected(self, index: int) -> OutputSlot:
        return self._slots[index]
