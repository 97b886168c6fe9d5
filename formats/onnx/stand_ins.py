"""Keeping a node that layers cannot express, with all that a writer needs to restore it.

The StandIn's parameters are a JSON object:

- "domain", "op_type" and "opset" identify the operator, and "refusal" says why it has no layers.
- "attributes" maps each name to its "type" (such as "INTS") and one of "value", "tensors" or "networks"
  (positions in the descriptor), or "proto" (the position of a uint8 tensor that holds the AttributeProto).
- "captured" names the outer tensors that subgraphs read. They are the last inputs of the layer and of each network.
- "outputs" has, for each output of the node, its position in the layer, or null if it is omitted or has no type.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, SparseTensorProto, TensorProto, helper, numpy_helper

from netwright.backends.reference.evaluation import known_value
from netwright.core import ConstTensor, INetwork, OutputSlot, TensorInfo, UnsupportedError, dims
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.ordering import label
from netwright.formats.onnx.tensors import info_of, type_proto
from netwright.layers import StandInDescriptor

# Inference reads the values of shapes, axes and the like, never of weights.
_LARGEST_VALUE_FOR_INFERENCE = 1024


def add_stand_in(node: Node, refusal: str) -> list[OutputSlot | str]:
    """The node's outputs: each a slot, or the reason why it has no type."""
    inputs = [node.optional(index) for index in range(len(node.proto.input))]
    types = _output_types(node)
    typed = [index for index, info in enumerate(types) if isinstance(info, TensorInfo)]
    kept = _Attributes(node)
    parameters = {
        "domain": node.domain,
        "op_type": node.op_type,
        "opset": node.opset,
        "attributes": {name: kept.encode(attribute) for name, attribute in node.attributes.items()},
        "captured": list(node.outer),
        "outputs": [typed.index(index) if index in typed else None for index in range(len(types))],
        "refusal": refusal,
    }
    descriptor = StandInDescriptor(
        operator=f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        outputs=tuple(_with_bound_names(info, node) for info in types if isinstance(info, TensorInfo)),
        source_format=".onnx",
        parameters=json.dumps(parameters),
        tensors=tuple(kept.tensors),
        networks=tuple(kept.networks),
    )
    slots = iter(node.scope.network.add_layer(descriptor, [*inputs, *node.outer.values()]).outputs)
    origin = f"it comes from {label(node.proto)} ({refusal})"
    return [next(slots) if isinstance(info, TensorInfo) else f"{origin}, and {info}" for info in types]


def _with_bound_names(info: TensorInfo, node: Node) -> TensorInfo:
    """Only an input can give a name a size, so the names that exporters invent along the way are unknown sizes."""
    inputs = node.scope.network.input_infos.values()
    bound = {name for each in inputs for dim in each.shape for name in dims.names_in(dim)}
    return info.with_shape(dim if dims.names_in(dim) <= bound else None for dim in info.shape)


def _output_types(node: Node) -> list[TensorInfo | str]:
    declared = [node.declared_output(index) for index in range(node.output_count)]
    if all(declared):
        return [info for info in declared if info]
    slots = {name: node.scope.slot(name, node.proto) for name in node.proto.input if name} | node.outer
    inferred = _inferred(node, slots)
    sizes = {str(dim): dim for slot in slots.values() for dim in slot.info.shape if not isinstance(dim, int)}
    types: list[TensorInfo | str] = []
    for name, info in zip(node.proto.output, declared, strict=True):
        try:
            types.append(info or info_of(inferred.get(name) or node.scope.types.get(name) or onnx.TypeProto(), sizes))
        except UnsupportedError as error:
            types.append(str(error))
    return types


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
    def __init__(self, node: Node) -> None:
        self._node = node
        self.tensors: list[ConstTensor] = []
        self.networks: list[INetwork] = []

    def encode(self, attribute: AttributeProto) -> dict[str, Any]:
        kind = {"type": AttributeProto.AttributeType.Name(attribute.type)}
        with suppress(UnsupportedError):
            return kind | self._content(helper.get_attribute_value(attribute))
        raw = ConstTensor(np.frombuffer(attribute.SerializeToString(), np.uint8))
        return kind | {"proto": _append(self.tensors, [raw])[0]}

    def _content(self, value: Any) -> dict[str, Any]:
        items, scope = value if isinstance(value, list) else [value], self._node.scope
        if all(isinstance(item, int | float | bytes) for item in items):
            plain = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in items]
            return {"value": plain if isinstance(value, list) else plain[0]}
        if isinstance(items[0], TensorProto | SparseTensorProto):
            return {"tensors": _append(self.tensors, list(map(scope.source.tensors.read, items)))}
        if isinstance(items[0], GraphProto):
            outer = {name: slot.info for name, slot in self._node.outer.items()}
            return {"networks": _append(self.networks, [scope.read_body(graph, outer) for graph in items])}
        raise UnsupportedError("it has no form of ours")


def _append(store: list[Any], items: list[Any]) -> list[int]:
    store.extend(items)
    return list(range(len(store) - len(items), len(store)))
