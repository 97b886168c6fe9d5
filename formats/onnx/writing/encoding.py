"""Turns a finished graph into ONNX's protobuf messages, in which every tensor has a name of its own."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, shape_inference

from netwright.core import Array, DataType
from netwright.formats.onnx.annotations import MODEL_FIELDS, OPSETS
from netwright.formats.onnx.metadata import describe
from netwright.formats.onnx.tensors import type_proto
from netwright.formats.onnx.writing.graph import Graph, Node, Value, without_names
from netwright.formats.onnx.writing.traversal import all_graphs

Store = Callable[[TensorProto, Array], None]
"""Gives a tensor its type, its shape and its data."""


def tensor_bytes(graph: Graph) -> int:
    """Add up the bytes of all the arrays that a graph and its subgraphs hold."""
    total = 0
    for each in all_graphs(graph):
        held = [value for node in each.nodes for value in node.attributes.values()]
        held += [item for value in held if isinstance(value, list) for item in value]
        held += [value.constant for value in each.constants] + [value.default for value in each.inputs]
        total += sum(array.nbytes for array in held if isinstance(array, np.ndarray))
    return total


def model_of(
    metadata: Mapping[str, Any], props: dict[str, str], graph: Graph, keeps_versions: bool, store: Store
) -> ModelProto:
    """Build the model around a graph, from the network's `metadata` and the `props` to record.

    With `keeps_versions`, a loaded file's IR version and domains stay. Otherwise they are the least that will do.
    """
    model = ModelProto()
    if OPSETS not in metadata:
        model.producer_name = "netwright"
    for field in MODEL_FIELDS:
        if (value := metadata.get(f"onnx.{field}")) is not None:
            setattr(model, field, value)
    opsets = {**(metadata.get(OPSETS, {}) if keeps_versions else {}), **graph.domains, "": graph.opset}
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in sorted(opsets.items()))
    if not (keeps_versions and model.ir_version and metadata.get(OPSETS, {}).get("") == graph.opset):
        needed = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = max(model.ir_version if keeps_versions else 0, needed, 4)
    if _needs_version_4(graph):
        model.ir_version = max(model.ir_version, 4)
    helper.set_model_props(model, props)
    _Encoder(store).fill(model.graph, graph)
    if model.ir_version < 4:  # every initializer is then an input too
        model.graph.input.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in model.graph.initializer
        )
    if not all(output.HasField("type") for output in model.graph.output):
        # A StandIn's result may be of a type that we lack, such as a sequence.
        for output, inferred in zip(model.graph.output, shape_inference.infer_shapes(model).graph.output, strict=True):
            if not output.HasField("type"):
                output.type.CopyFrom(inferred.type)
    return model


def _needs_version_4(graph: Graph) -> bool:
    """Tell whether the graph has something that IR version 3 cannot express."""
    _, *bodies = all_graphs(graph)
    return (
        any(body.constants for body in bodies)
        or any(each.data_type is DataType.BFLOAT16 for each in graph.constants)
        or any(each.default is not None for each in graph.inputs)
    )


class _Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._numbers: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._numbers[wanted] = self._numbers.get(wanted, 0) + 1
            name = f"{wanted}_{self._numbers[wanted]}"
        self.taken.add(name)
        return name


class _Encoder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tensors = _Names()
        self._names: dict[Value, str] = {}

    def fill(self, proto: GraphProto, graph: Graph) -> None:
        proto.name = graph.name or "graph"
        describe(proto, graph.metadata)
        for value in graph.inputs:
            name = self._name(value, value.name or "input")
            self._declare(proto.input.add(), value, value.metadata)
            if value.default is not None:
                self._store(proto.initializer.add(name=name), value.default)
        made = [each for node in graph.nodes for each in node.outputs if each]
        nodes = [*graph.nodes, *self._add_outputs(proto, graph, set(made))]
        for value in (*made, *graph.constants):
            if value.name:
                self._name(value, value.name)
        for node in nodes:
            for value in filter(None, node.outputs):
                self._name(value, f"{node.owner}/{node.op_type}")
        for value in graph.constants:
            self._store(proto.initializer.add(name=self._name(value, "constant")), np.asarray(value.constant))
            describe(proto.initializer[-1], value.metadata)
            if value.narrow:
                proto.initializer[-1].data_type, proto.initializer[-1].dims[:] = value.narrow
        node_names = _Names()
        given = {node: node_names.unique(node.name) for node in nodes if node.name}
        for node in nodes:
            name = given.get(node) or node_names.unique(f"{node.owner}.{node.op_type}")  # in the same scope
            if not node.metadata and node.owner in graph.scopes:
                node.metadata = {"scope": graph.scopes[node.owner]}
            self._fill_node(proto.node.add(name=name), node)
        results = {each.name for each in proto.output}
        stated = {each for node in nodes if node.states_types for each in node.outputs}
        for value in (*made, *graph.constants):
            metadata, info = graph.value_info.get(value.name, {}), value.known
            if (value in stated or metadata) and info and info.is_declared and self._names[value] not in results:
                declared = value if value in stated else value.seen_as(without_names(info))
                self._declare(proto.value_info.add(), declared, metadata)

    def _add_outputs(self, proto: GraphProto, graph: Graph, made: set[Value]) -> Iterator[Node]:
        """Declare the outputs, and yield an Identity for each one that cannot lend its name to a node's result."""
        for name, value in graph.outputs:
            result = value.origin
            if graph.is_body or self._names.get(result) != name:
                if result in self._names or result not in made:
                    result = Value(value.data_type)
                    yield Node("Identity", [value], [result], {}, owner=name)
                self._name(result, name or "output")
            self._declare(proto.output.add(), Value(value.data_type, value.known, alias_of=result), value.metadata)

    def _name(self, value: Value, wanted: str) -> str:
        if value not in self._names:
            self._names[value] = self._tensors.unique(wanted)
        return self._names[value]

    def _declare(self, proto: ValueInfoProto, value: Value, metadata: Mapping[str, Any]) -> None:
        proto.name = self._names[value.origin]
        if value.known and value.known.is_declared:
            proto.type.CopyFrom(type_proto(value.known))
        describe(proto, metadata)

    def _fill_node(self, proto: NodeProto, node: Node) -> None:
        proto.op_type = node.op_type
        describe(proto, node.metadata)
        if node.domain:
            proto.domain = node.domain
        proto.input.extend(self._names[each.origin] if each else "" for each in node.inputs)
        proto.output.extend(self._names[each] if each else "" for each in node.outputs)
        for name, value in sorted(node.attributes.items()):
            self._fill_attribute(proto.attribute.add(name=name), value)

    def _fill_attribute(self, proto: AttributeProto, value: Any) -> None:
        match value:
            case AttributeProto():
                proto.CopyFrom(value)
            case Graph():
                proto.type = AttributeProto.GRAPH
                self.fill(proto.g, value)
            case np.ndarray():
                proto.type = AttributeProto.TENSOR
                self._store(proto.t, value)
            case [Graph(), *_]:
                proto.type = AttributeProto.GRAPHS
                for each in value:
                    self.fill(proto.graphs.add(), each)
            case [np.ndarray(), *_]:
                proto.type = AttributeProto.TENSORS
                for each in value:
                    self._store(proto.tensors.add(), each)
            case []:
                proto.type = AttributeProto.INTS
            case _:
                proto.CopyFrom(helper.make_attribute(proto.name, value))
