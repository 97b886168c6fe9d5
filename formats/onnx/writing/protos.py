"""A finished graph as protobuf messages, in which every tensor has a name of its own."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from netwright.core import Array
from netwright.formats.onnx.metadata import describe
from netwright.formats.onnx.tensors import type_proto
from netwright.formats.onnx.writing.graph import Graph, Node, Value, without_names

Store = Callable[[TensorProto, Array], None]
"""Gives a tensor its type, its shape and its data."""


def subgraphs(node: Node) -> Iterator[Graph]:
    for value in node.attributes.values():
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Graph))


def all_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def prune(graph: Graph) -> set[Value]:
    """Drop what no output needs, except StandIns. Returns all that is read."""
    read = {value.origin for _, value in graph.outputs}
    kept = []
    for node in reversed(graph.nodes):
        if node.states_types or any(each in read for each in node.outputs):
            kept.append(node)
            read.update((each.origin for each in node.inputs if each), *map(prune, subgraphs(node)))
    graph.nodes = kept[::-1]
    graph.constants = [each for each in graph.constants if each in read]
    return read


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


class Encoder:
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
        node_names = _Names()
        given = {node: node_names.unique(node.name) for node in nodes if node.name}
        for node in nodes:
            name = given.get(node) or node_names.unique(f"{node.owner}/{node.op_type}")
            self._fill_node(proto.node.add(name=name), node)
        results = {each.name for each in proto.output}
        stated = {each for node in nodes if node.states_types for each in node.outputs}
        for value in (*made, *graph.constants):
            metadata, info = graph.value_info.get(value.name, {}), value.known
            if (value in stated or metadata) and info and info.is_declared and self._names[value] not in results:
                declared = value if value in stated else value.seen_as(without_names(info))
                self._declare(proto.value_info.add(), declared, metadata)

    def _add_outputs(self, proto: GraphProto, graph: Graph, made: set[Value]) -> Iterator[Node]:
        """Yields an Identity for each output that cannot simply lend its name to a node's result."""
        for name, value in graph.outputs:
            result = value.origin
            if graph.parent or self._names.get(result) != name:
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
