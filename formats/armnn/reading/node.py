"""Defines what a converter sees of a layer in the file, and the decorator `converts` that registers a converter."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netwright import layers as L
from netwright.core import Array, ConstTensor, INetwork, OutputSlot, Quantization, Requantization, require
from netwright.formats.armnn.reading.scope import Scope
from netwright.formats.armnn.reading.source import BIAS_SLOT, Entry
from netwright.formats.armnn.reading.tensors import (
    StoredTensor,
    data_type_of,
    info_of,
    quantization_of,
    requantization_to,
    shape_of,
)
from netwright.formats.common.conversion import Registry


class Node:
    """Gives a converter the descriptor, inputs and embedded tensors of one layer of the file."""

    def __init__(self, entry: Entry, scope: Scope) -> None:
        self.entry, self.scope = entry, scope
        self.has_old_depthwise_weights = scope.source.has_old_depthwise_weights

    @property
    def network(self) -> INetwork:
        """The network that the converter adds layers to."""
        return self.scope.network

    @property
    def descriptor(self) -> Any:
        """The layer's descriptor table, with Arm NN's names for the fields."""
        return self.entry.record.descriptor

    @property
    def layout(self) -> L.DataLayout:
        """The layout that the descriptor states."""
        return L.DataLayout[self.descriptor.dataLayout]

    @property
    def requantize(self) -> Requantization | None:
        """How the first output is quantized, if the layer reads quantized data."""
        return requantization_to(self.entry.infos[0]) if self.input().info.quantization else None

    def input(self, index: int = 0) -> OutputSlot:
        """Return the tensor on an input slot, under the slot's own shape and scale if it overrides its source's."""
        self._require_slot(index)
        slot, override = self._connected(index), self.entry.overrides[index]
        if override is None or not slot.info.is_declared:
            return slot
        require(data_type_of(override) is slot.info.data_type, f"input {index} overrides the data type of {slot.info}")
        quantization = quantization_of(override, is_bias=index == BIAS_SLOT and bool(slot.info.quantization))
        if quantization and quantization.axis is not None and slot.info.quantization:
            slot = L.reinterpret(slot)
        return relabelled(reshaped(slot, shape_of(override)), quantization)

    def inputs(self) -> list[OutputSlot]:
        """List the tensors on all input slots."""
        return [self.input(index) for index in range(len(self.entry.sources))]

    def real(self, index: int = 0) -> OutputSlot:
        """Return an input, dequantized if it is quantized. The reader quantizes the result again."""
        slot = self.input(index)
        return L.dequantize(slot) if slot.info.quantization else slot

    def stored(self, index: int, is_bias: bool = False) -> StoredTensor | None:
        """Return the data on an input slot, if a Constant feeds it."""
        self._require_slot(index)
        producer = self.scope.source.entries[self.entry.sources[index][0]]
        if producer.kind != "Constant":
            return None
        return StoredTensor.of(producer.record.input, is_bias, self.entry.overrides[index] or producer.infos[0])

    def constant(self, value: StoredTensor | ConstTensor, role: str) -> OutputSlot:
        """Add a constant that belongs to this layer, named `<layer>/<role>`."""
        name = self.network.unique_name(f"{self.entry.name}/{role}") if self.entry.name else None
        return self.network.add_constant(value.tensor() if isinstance(value, StoredTensor) else value, name)

    def held(self, field: str) -> OutputSlot:
        """Add a tensor that the layer embeds as a constant."""
        return self.constant(StoredTensor.of(getattr(self.entry.record, field)), field)

    def stand_in(self, operator: str, refusal: str = "") -> tuple[OutputSlot, ...]:
        """Add a StandIn for the layer, and return its outputs.

        One that is no StandIn in the file keeps its table, so that it can be read again.
        """
        kept: dict[str, Any] = {"attributes": {}, "refusal": refusal}
        arrays: list[Array] = []
        if self.entry.kind != "StandIn":
            kept["attributes"] = self.descriptor.plain_fields() if self.entry.record.has("descriptor") else {}
            kept["layer"] = self.entry.record.to_json(arrays)
            kept["has_old_depthwise_weights"] = self.has_old_depthwise_weights
        descriptor = L.StandInDescriptor(
            operator=operator,
            outputs=tuple(map(info_of, self.entry.infos)),
            source_format=".armnn",
            parameters=json.dumps(kept),
            tensors=tuple(map(ConstTensor, arrays)),
        )
        return tuple(self.network.add_layer(descriptor, self.inputs()).outputs)

    def _connected(self, index: int) -> OutputSlot:
        return self.scope.slot(self.entry.sources[index])

    def _require_slot(self, index: int) -> None:
        require(index < len(self.entry.sources), f"it has {len(self.entry.sources)} input slots, but needs more")


Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot]]
"""Adds the layers for a node, and returns its output or a sequence of them."""

registry: Registry[str, Converter] = Registry()
converts = registry.converts


def reshaped(slot: OutputSlot, shape: tuple[int | None, ...] | None) -> OutputSlot:
    """Give a tensor the shape that the file states, if that is not its shape already."""
    own = slot.info.shape
    if shape is None:
        return slot
    pairs = zip(shape, own, strict=False)
    if len(shape) == len(own) and all(stated in (None, size) or not isinstance(size, int) for stated, size in pairs):
        return slot
    return L.reshape(slot, [-1 if size is None else size for size in shape])


def relabelled(slot: OutputSlot, quantization: Quantization | None) -> OutputSlot:
    """Put the same stored integers under a quantization that the file states."""
    return slot if quantization in (None, slot.info.quantization) else L.reinterpret(slot, quantization)
