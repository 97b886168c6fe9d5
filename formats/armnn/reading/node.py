"""What a converter sees of one layer."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from netwright import layers as L
from netwright.core import Array, ConstTensor, INetwork, OutputSlot, Quantization, Requantization, require
from netwright.formats.armnn.reading.decoding import Record
from netwright.formats.armnn.reading.source import BIAS_SLOT, Entry
from netwright.formats.armnn.reading.tensors import (
    Stored,
    data_type_of,
    info_of,
    quantization_of,
    requantization_to,
    shape_of,
)

if TYPE_CHECKING:
    from netwright.formats.armnn.reading.scope import Scope


class Node:
    def __init__(self, entry: Entry, scope: Scope) -> None:
        self.entry, self.scope = entry, scope
        self.has_old_depthwise_weights = scope.source.has_old_depthwise_weights

    @property
    def network(self) -> INetwork:
        return self.scope.network

    @property
    def kind(self) -> str:
        return self.entry.kind

    @property
    def record(self) -> Record:
        return self.entry.record

    @property
    def infos(self) -> list[Record]:
        return self.entry.infos

    @property
    def descriptor(self) -> Any:
        return self.record.descriptor

    @property
    def layout(self) -> L.DataLayout:
        return L.DataLayout[self.descriptor.dataLayout]

    @property
    def requantize(self) -> Requantization | None:
        """How the first output is quantized, if the layer reads quantized data."""
        return requantization_to(self.infos[0]) if self.input().info.quantization else None

    def input(self, index: int = 0) -> OutputSlot:
        """The tensor on an input slot, under the slot's own shape and scale if it overrides its source's."""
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
        return [self.input(index) for index in range(len(self.entry.sources))]

    def real(self, index: int = 0) -> OutputSlot:
        """An input as floating-point numbers, if it is quantized. The reader quantizes the result again."""
        slot = self.input(index)
        return L.dequantize(slot) if slot.info.quantization else slot

    def stored(self, index: int, is_bias: bool = False) -> Stored | None:
        """The data on an input slot, if a Constant feeds it."""
        self._require_slot(index)
        producer = self.scope.source.entries[self.entry.sources[index][0]]
        if producer.kind != "Constant":
            return None
        return Stored.of(producer.record.input, is_bias, self.entry.overrides[index] or producer.infos[0])

    def constant(self, value: Stored | ConstTensor, role: str) -> OutputSlot:
        """Add data that belongs to this layer."""
        name = self.network.unique_name(f"{self.entry.name}/{role}") if self.entry.name else None
        return self.network.add_constant(value.tensor() if isinstance(value, Stored) else value, name)

    def held(self, field: str) -> OutputSlot:
        """A tensor that the layer embeds."""
        return self.constant(Stored.of(getattr(self.record, field)), field)

    def stand_in(self, operator: str, refusal: str = "") -> tuple[OutputSlot, ...]:
        """A layer that is no StandIn in the file keeps its table, so that it can be read again."""
        kept: dict[str, Any] = {"attributes": {}, "refusal": refusal}
        arrays: list[Array] = []
        if self.kind != "StandIn":
            kept["attributes"] = self.descriptor.plain_fields() if self.record.has("descriptor") else {}
            kept |= {"layer": self.record.to_json(arrays), "has_old_depthwise_weights": self.has_old_depthwise_weights}
        descriptor = L.StandInDescriptor(
            operator=operator,
            outputs=tuple(map(info_of, self.infos)),
            source_format=".armnn",
            parameters=json.dumps(kept),
            tensors=tuple(map(ConstTensor, arrays)),
        )
        return tuple(self.network.add_layer(descriptor, self.inputs()).outputs)

    def _connected(self, index: int) -> OutputSlot:
        return self.scope.slot(self.entry.sources[index])

    def _require_slot(self, index: int) -> None:
        require(index < len(self.entry.sources), f"it has {len(self.entry.sources)} input slots, but needs more")


def reshaped(slot: OutputSlot, shape: tuple[int | None, ...] | None) -> OutputSlot:
    """The same elements under a shape that the file states, if that is not theirs already."""
    own = slot.info.shape
    if shape is None:
        return slot
    if len(shape) == len(own) and all(a == b or not _both_fixed(a, b) for a, b in zip(shape, own, strict=True)):
        return slot
    return L.reshape(slot, [-1 if size is None else size for size in shape])


def relabelled(slot: OutputSlot, quantization: Quantization | None) -> OutputSlot:
    """The same stored integers under a quantization that the file states."""
    return slot if quantization in (None, slot.info.quantization) else L.reinterpret(slot, quantization)


def _both_fixed(first: object, second: object) -> bool:
    return isinstance(first, int) and isinstance(second, int)
