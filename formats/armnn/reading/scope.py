"""Adding a file's layers to a network, or some of them to the body of an If."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from netwright import layers as L
from netwright.core import INetwork, Layer, OutputSlot, TensorInfo, require
from netwright.core.graph.names import Namespace
from netwright.core.limits import nested
from netwright.core.progress import counted
from netwright.formats.armnn.reading.branching import Branching, Conditions
from netwright.formats.armnn.reading.decoding import Record
from netwright.formats.armnn.reading.node import Node, relabelled, reshaped
from netwright.formats.armnn.reading.registry import converters
from netwright.formats.armnn.reading.source import Entry, Port, Source, blaming
from netwright.formats.armnn.reading.tensors import Stored, data_type_of, info_of, quantization_of, shape_of
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.input_shapes import Shapes, given_shape, with_open_sizes
from netwright.layers.control.stand_in import AWAITS_TYPES

# These pass stored integers on, so another scale on the output changes their meaning and not their values.
_COPYING = ("Reshape", "Permute", "Transpose", "Slice", "StridedSlice", "DepthToSpace")


@attrs.define
class Scope:
    source: Source
    branching: Branching
    network: INetwork
    assumed: Conditions = frozenset()
    """What holds whenever `network` runs."""
    values: dict[Port, OutputSlot] = attrs.field(init=False, factory=dict)
    _named: set[Layer] = attrs.field(init=False, factory=set)

    def read_network(self, shapes: Shapes) -> INetwork:
        for entry, name in _unique_names(self.source.inputs):
            with blaming(self.source.path, entry.label):
                info = _input_info(name, entry.infos[0], (entry.index, 0) in self.source.biases, shapes)
                info = with_open_sizes({name: info}, shapes)[name]
                self._take((entry.index, 0), self.network.add_input(name, info, entry.binding_id))
        self._read(entry for entry in self.source.entries.values() if entry.kind not in ("Input", "Output", "Constant"))
        for entry, name in _unique_names(self.source.outputs):
            with blaming(self.source.path, entry.label):
                self.network.add_output(name, Node(entry, self).input(), entry.binding_id)
        return self.network

    @nested()
    def read_branch(self, result: Port, condition: tuple[Port, bool], taken: Sequence[Port]) -> INetwork:
        """A body that computes `result` from the tensors `taken`, given that `condition` holds."""
        body = attrs.evolve(self, network=INetwork(), assumed=self.assumed | {condition})
        for position, port in enumerate(taken):
            body._take(port, body.network.add_input(f"input_{position}", self.slot(port).info))
        body._read(self.branching.region(result, self.assumed)[0])
        body.network.add_output("output_0", body.slot(result))
        return body.network

    def slot(self, port: Port) -> OutputSlot:
        """A Constant is added when it is first read, since converters may want its data in another order."""
        entry = self.source.entries[port[0]]
        if port not in self.values and entry.kind == "Constant":
            with blaming(self.source.path, entry.label):
                stored = Stored.of(entry.record.input, port in self.source.biases, entry.infos[0])
                self.values[port] = self.network.add_constant(stored.tensor())
                self._name(self.values[port].layer, entry.name)
        require(port in self.values, f"it reads {entry.label}, which is not listed among the inputs")
        return self.values[port]

    def _take(self, port: Port, input: OutputSlot) -> None:
        self.values[port] = input
        self._named.add(input.layer)

    def _read(self, entries: Iterable[Entry]) -> None:
        for entry in counted(list(entries), "layers"):
            if self.branching.conditions(entry) <= self.assumed:
                with blaming(self.source.path, entry.label):
                    outputs = self._convert(Node(entry, self))
                    if outputs:
                        self._name(outputs[-1].layer, entry.name)
                    for index, slot in enumerate(as_declared(entry, outputs)):
                        self.values[entry.index, index] = slot

    def _convert(self, node: Node) -> Sequence[OutputSlot]:
        known = (self.values[port] for port in node.entry.sources if port in self.values)
        if node.kind != "StandIn" and not all(slot.info.is_declared for slot in known):
            return node.stand_in(node.kind, AWAITS_TYPES)
        try:
            with self.network.transaction():
                outputs = converters()[node.kind](node)
        except Refusal as refusal:
            self.values = {port: slot for port, slot in self.values.items() if slot.layer in self.network}
            return node.stand_in(node.kind, str(refusal))
        return [outputs] if isinstance(outputs, OutputSlot) else outputs

    def _name(self, layer: Layer, name: str) -> None:
        if name and name != layer.name and layer not in self._named:
            layer.name = self.network.unique_name(name)
        self._named.add(layer)


def _unique_names(entries: Sequence[Entry]) -> list[tuple[Entry, str]]:
    taken: Namespace[Entry] = Namespace("binding")
    for entry in entries:
        taken[taken.unique(entry.name or f"{entry.kind.lower()}_{entry.binding_id}")] = entry
    return [(entry, name) for name, entry in taken.items()]


def as_declared(entry: Entry, results: OutputSlot | Sequence[OutputSlot]) -> list[OutputSlot]:
    """What a converter gave, as the layer's output slots describe it."""
    slots = [results] if isinstance(results, OutputSlot) else results
    require(len(slots) == len(entry.infos), f"it must have {len(slots)} output slots")
    return [_as_declared(slot, info, entry.kind in _COPYING) for slot, info in zip(slots, entry.infos, strict=True)]


def _input_info(name: str, declared: Record, is_bias: bool, shapes: Shapes) -> TensorInfo:
    if shape_of(declared) is not None:
        return info_of(declared, is_bias)
    return TensorInfo(given_shape(name, shapes), data_type_of(declared), quantization_of(declared, is_bias))


def _as_declared(slot: OutputSlot, declared: Record, is_copy: bool) -> OutputSlot:
    """A result under the shape, the type and the scale of its output slot in the file."""
    if not slot.info.is_declared:
        return slot
    shape, data_type, quantization = shape_of(declared), data_type_of(declared), quantization_of(declared)
    if shape is None and not slot.info.shape:
        shape = (1,)  # what Arm NN infers where no axis remains
    slot = reshaped(slot, shape)
    own = slot.info
    if quantization is None or (own.data_type, own.quantization) == (data_type, quantization):
        both_float = own.data_type.is_float and data_type.is_float
        if own.data_type is not data_type and (both_float or own.quantization):
            slot = L.dequantize(slot, data_type)
        require(slot.info.data_type is data_type, f"it gives {own}, but its output slot says {data_type}")
        return slot
    if own.data_type is data_type and (is_copy or not own.quantization):
        return relabelled(slot, quantization)
    return L.quantize(slot, quantization, data_type)
