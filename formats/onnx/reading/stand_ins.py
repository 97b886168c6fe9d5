"""Keeps a node that layers cannot express as a StandIn, with all that a writer needs to restore it.

The StandIn's parameters are a JSON object:

- "domain", "op_type" and "opset" identify the operator, and "refusal" says why it has no layers.
- "attributes" maps each name to its value, in which {"tensor": n} and {"network": n} are positions in the descriptor,
  and {"proto": n} is that of a uint8 tensor that holds the AttributeProto. "attribute_types" has ONNX's types.
- "captured" names the outer tensors that subgraphs read. They are the last inputs of the layer and of each network.
- "unread" has the positions of the outputs that nothing in the file read.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, SparseTensorProto, TensorProto, helper, numpy_helper

from netwright.backends.reference.evaluation import known_value
from netwright.core import ConstTensor, Dim, INetwork, Layer, OutputSlot, TensorInfo, UnsupportedError, dims
from netwright.formats.onnx.reading.narrow import is_kept_constant
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.tensors import info_of, type_proto
from netwright.layers import StandInDescriptor

# Inference reads the values of shapes, axes and the like, never of weights.
_LARGEST_VALUE_FOR_INFERENCE = 1024
MAKE_SEQUENCES = ("SequenceConstruct", "SequenceEmpty")
_TAKE_SEQUENCES = dict.fromkeys(
    ("ConcatFromSequence", "Identity", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"), slice(1)
) | {"Loop": slice(2, None)}
"""The inputs of each operator that may be sequences."""
_TAKE_NARROW = ("DequantizeLinear", "GatherBlockQuantized")
_UNSTACKING = {"axis": 0, "keepdims": 0}


def add_stand_in(node: Node, refusal: str) -> Sequence[OutputSlot]:
    """Add a StandIn for the node, or the user's implementation of its operator, and return the outputs."""
    inputs = [*node.sources, *node.outer.values()]
    kept = _Attributes(node)
    parameters = {
        "domain": node.domain,
        "op_type": node.op_type,
        "opset": node.opset,
        "attributes": {name: kept.encode(attribute) for name, attribute in node.attributes.items()},
        "attribute_types": {name: AttributeProto.AttributeType.Name(a.type) for name, a in node.attributes.items()},
        "captured": list(node.outer),
        "unread": [index for index in range(node.output_count) if not node.uses_output(index)],
        "refusal": refusal,
    }
    descriptor = StandInDescriptor(
        operator=f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        outputs=tuple(_with_bound_names(info, node) for info in _output_types(node)),
        source_format=".onnx",
        parameters=json.dumps(parameters),
        tensors=tuple(kept.tensors),
        networks=tuple(kept.networks),
    )
    if (built := descriptor.implemented(*inputs)) is not None:
        return [built] if isinstance(built, OutputSlot) else built
    return node.network.add_layer(descriptor, inputs).outputs


def add_sequence(node: Node, items: Sequence[OutputSlot]) -> OutputSlot:
    """Add a StandIn for a sequence of tensors.

    Converters look through it, so it stays only if something else reads it.
    """
    return _add_sequence(node, "SequenceConstruct", items, {})


def add_stack(node: Node, stack: OutputSlot) -> OutputSlot:
    """Add a StandIn for the sequence of a tensor's slices along its first axis, however many those are."""
    return _add_sequence(node, "SplitToSequence", [stack], _UNSTACKING)


def _add_sequence(node: Node, op_type: str, inputs: Sequence[OutputSlot], integers: Mapping[str, int]) -> OutputSlot:
    parameters = {"domain": "", "op_type": op_type, "opset": node.opset, "captured": [], "attributes": integers}
    refusal = "Netwright lacks sequences as outputs, in subgraphs and at positions computed while running"
    descriptor = StandInDescriptor(
        operator=op_type,
        outputs=(TensorInfo.undeclared(),),
        source_format=".onnx",
        parameters=json.dumps(parameters | {"attribute_types": dict.fromkeys(integers, "INT"), "refusal": refusal}),
    )
    return node.network.add_layer(descriptor, inputs).output


def items_of(slot: OutputSlot) -> list[OutputSlot] | None:
    """List the tensors of a sequence, if they are known."""
    return slot.layer.connected_sources if _is_sequence(slot.layer) else None


def stack_of(slot: OutputSlot) -> OutputSlot | None:
    """Return the tensor whose slices along its first axis make up a sequence, if there is one."""
    kept = slot.layer.descriptor
    if not isinstance(kept, StandInDescriptor) or kept.operator != "SplitToSequence" or len(slot.layer.sources) > 1:
        return None
    return slot.layer.source() if kept.attributes == _UNSTACKING else None


def tensors_of(slot: OutputSlot) -> list[OutputSlot] | None:
    """List the items of a sequence, or else its stack. Return None for anything but a known sequence."""
    return items_of(slot) if (stack := stack_of(slot)) is None else [stack]


def awaits_types(node: Node) -> bool:
    """Whether an input has no type, other than a known sequence or a constant for an operator that takes one."""
    if not node.reads_undeclared:
        return False
    if node.op_type in _TAKE_NARROW:
        return not all(s is None or s.info.is_declared or is_kept_constant(s.layer) for s in node.sources)
    places = _TAKE_SEQUENCES.get(node.op_type, slice(0)) if not node.domain else slice(0)
    may_be_sequences = range(node.input_count)[places]
    slots = [slot for slot in node.outer.values() if not is_kept_constant(slot.layer)]
    for index, slot in enumerate(node.sources):
        if slot is not None:
            tensors = tensors_of(slot) if index in may_be_sequences else None
            slots += [slot] if tensors is None else tensors
    return not all(slot.info.is_declared for slot in slots)


def drop_unread_sequences(network: INetwork) -> None:
    """Remove the StandIns of the sequences that only converters have looked at."""
    for layer in [each for each in network.graph if len(each.outputs) == 1 and tensors_of(each.output) is not None]:
        if not layer.output.is_used:
            network.remove_layer(layer)


def drop_unread_constants(network: INetwork) -> None:
    """Remove the StandIns of the constants that only converters have looked at."""
    for layer in list(filter(is_kept_constant, network.graph)):
        if not layer.output.is_used:
            network.remove_layer(layer)


def _is_sequence(layer: Layer) -> bool:
    return isinstance(layer.descriptor, StandInDescriptor) and layer.descriptor.operator in MAKE_SEQUENCES


def _with_bound_names(info: TensorInfo, node: Node) -> TensorInfo:
    """Make unknown the sizes whose names no input has.

    Only an input can give a name a size, but exporters invent names along the way.
    """
    inputs = node.network.input_infos.values()
    bound = {name for each in inputs for dim in each.shape for name in dims.names_in(dim)}
    return info.with_shape(dim if dims.names_in(dim) <= bound else None for dim in info.shape)


def _output_types(node: Node) -> list[TensorInfo]:
    """Return each output's type: as the file declares it, or else as ONNX infers it, or else undeclared."""
    declared = [node.declared_output(index) for index in range(node.output_count)]
    if all(declared):
        return [info for info in declared if info]
    slots = {name: node.scope.slot(name) for name in node.proto.input if name} | node.outer
    # An initializer may have a type that its opset's Constant lacks.
    inferred = {} if node.reads_undeclared or node.op_type == "Constant" else _inferred(node, slots)
    sizes = {str(dim): dim for slot in slots.values() for dim in slot.info.shape if not isinstance(dim, int)}
    outputs = zip(node.proto.output, declared, strict=True)
    return [info or _declared_or_not(inferred.get(name, onnx.TypeProto()), sizes) for name, info in outputs]


def _declared_or_not(proto: onnx.TypeProto, sizes: Mapping[str, Dim]) -> TensorInfo:
    try:
        return info_of(proto, sizes)
    except UnsupportedError:
        return TensorInfo.undeclared()


def _inferred(node: Node, slots: dict[str, OutputSlot]) -> dict[str, onnx.TypeProto]:
    if node.schema is None or node.schema.since_version > node.opset or node.schema.deprecated:
        return {}
    values = {
        name: numpy_helper.from_array(value.array, name)
        for name, slot in slots.items()
        if (value := known_value(slot)) and value.array.size <= _LARGEST_VALUE_FOR_INFERENCE
    }
    return onnx.shape_inference.infer_node_outputs(
        node.schema,
        node.proto,
        {name: type_proto(slot.info) for name, slot in slots.items()},
        values,
        opset_imports=[helper.make_opsetid(*entry) for entry in node.scope.opsets.items()],
    )


class _Attributes:
    """Encodes a node's attributes as JSON data, and collects the tensors and networks that this refers to."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.tensors: list[ConstTensor] = []
        self.networks: list[INetwork] = []

    def encode(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        with suppress(UnsupportedError):
            return list(map(self._item, value)) if isinstance(value, list) else self._item(value)
        return {"proto": _append(self.tensors, ConstTensor(np.frombuffer(attribute.SerializeToString(), np.uint8)))}

    def _item(self, item: Any) -> Any:
        scope = self._node.scope
        if isinstance(item, int | float | bytes):
            return item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
        if isinstance(item, TensorProto | SparseTensorProto):
            return {"tensor": _append(self.tensors, scope.source.tensors.read(item))}
        if isinstance(item, GraphProto):
            outer = {name: slot.info for name, slot in self._node.outer.items()}
            stored = {tensor.name for tensor in item.initializer}
            inputs = [_declared_or_not(value.type, {}) for value in item.input if value.name not in stored]
            return {"network": _append(self.networks, scope.read_body(item, outer, inputs))}
        raise UnsupportedError("it has no form of ours")


def _append(store: list[Any], item: Any) -> int:
    store.append(item)
    return len(store) - 1
