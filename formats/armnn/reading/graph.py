"""Adds the layers of an `.armnn` file to a network, or some of them to the body of an If."""

from collections.abc import Iterable, Sequence

import attrs

from netwright import layers as L
from netwright.core import INetwork, OutputSlot, TensorInfo, require
from netwright.core.limits import nested
from netwright.core.progress import counted
from netwright.formats.armnn.reading.decoding import Record
from netwright.formats.armnn.reading.node import Node, relabelled, reshaped
from netwright.formats.armnn.reading.operators import converters
from netwright.formats.armnn.reading.scope import Scope
from netwright.formats.armnn.reading.source import Entry, Port
from netwright.formats.armnn.reading.tensors import data_type_of, info_of, quantization_of, shape_of
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.errors import reading_part
from netwright.formats.common.input_shapes import Shapes, given_shape, with_open_sizes
from netwright.formats.common.names import unique_names
from netwright.layers.control.stand_in import AWAITS_TYPES

# These pass stored integers on, so another scale on the output changes their meaning and not their values.
_COPYING = ("Reshape", "Permute", "Transpose", "Slice", "StridedSlice", "DepthToSpace")


class GraphReader(Scope):
    """A scope that fills itself: it converts each layer, or else keeps it as a StandIn."""

    def read_network(self, shapes: Shapes) -> INetwork:
        """Fill the network with the file's inputs, layers and outputs."""
        for entry, name in _unique_names(self.source.inputs):
            with reading_part(self.source.path, entry.label):
                info = _input_info(name, entry.infos[0], (entry.index, 0) in self.source.biases, shapes)
                info = with_open_sizes({name: info}, shapes)[name]
                self._take((entry.index, 0), self.network.add_input(name, info, entry.binding_id))
        self._read(entry for entry in self.source.entries.values() if entry.kind not in ("Input", "Output", "Constant"))
        for entry, name in _unique_names(self.source.outputs):
            with reading_part(self.source.path, entry.label):
                self.network.add_output(name, Node(entry, self).input(), entry.binding_id)
        return self.network

    @nested()
    def read_branch(self, result: Port, condition: tuple[Port, bool], taken: Sequence[Port]) -> INetwork:
        body = attrs.evolve(self, network=INetwork(), assumed=self.assumed | {condition})
        for position, port in enumerate(taken):
            body._take(port, body.network.add_input(f"input_{position}", self.slot(port).info))
        body._read(self.branching.region(result, self.assumed)[0])
        body.network.add_output("output_0", body.slot(result))
        return body.network

    def _take(self, port: Port, input: OutputSlot) -> None:
        self.values[port] = input
        self._named.add(input.layer)

    def _read(self, entries: Iterable[Entry]) -> None:
        for entry in counted(list(entries), "layers"):
            if self.branching.conditions(entry) <= self.assumed:
                with reading_part(self.source.path, entry.label):
                    outputs = self._convert(Node(entry, self))
                    if outputs:
                        self._name(outputs[-1].layer, entry.name)
                    for index, slot in enumerate(as_declared(entry, outputs)):
                        self.values[entry.index, index] = slot

    def _convert(self, node: Node) -> Sequence[OutputSlot]:
        known = (self.values[port] for port in node.entry.sources if port in self.values)
        if node.entry.kind != "StandIn" and not all(slot.info.is_declared for slot in known):
            return node.stand_in(node.entry.kind, AWAITS_TYPES)
        try:
            with self.network.transaction():
                outputs = converters[node.entry.kind](node)
        except Refusal as refusal:
            self.values = {port: slot for port, slot in self.values.items() if slot.layer in self.network}
            return node.stand_in(node.entry.kind, str(refusal))
        return [outputs] if isinstance(outputs, OutputSlot) else outputs


def _unique_names(entries: Sequence[Entry]) -> list[tuple[Entry, str]]:
    names = unique_names(entry.name or f"{entry.kind.lower()}_{entry.binding_id}" for entry in entries)
    return list(zip(entries, names, strict=True))


def as_declared(entry: Entry, results: OutputSlot | Sequence[OutputSlot]) -> list[OutputSlot]:
    """Give a converter's results the shapes, types and scales that the layer's output slots declare."""
    slots = [results] if isinstance(results, OutputSlot) else results
    require(len(slots) == len(entry.infos), f"it must have {len(slots)} output slots")
    return [_as_declared(slot, info, entry.kind in _COPYING) for slot, info in zip(slots, entry.infos, strict=True)]


def _input_info(name: str, declared: Record, is_bias: bool, shapes: Shapes) -> TensorInfo:
    if shape_of(declared) is not None:
        return info_of(declared, is_bias)
    return TensorInfo(given_shape(name, shapes), data_type_of(declared), quantization_of(declared, is_bias))


def _as_declared(slot: OutputSlot, declared: Record, is_copy: bool) -> OutputSlot:
    """Give one result the shape, the type and the scale of its output slot in the file."""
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
