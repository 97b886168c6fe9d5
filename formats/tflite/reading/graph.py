"""Reads the subgraphs of a TFLite file operator by operator."""

from collections.abc import Container, Sequence
from typing import Any

import attrs

from netwright import layers as L
from netwright.core import INetwork, Layer, OutputSlot, TensorInfo, require
from netwright.core.graph.names import Namespace
from netwright.core.graph.reconnection import recording_added
from netwright.core.limits import nested
from netwright.core.origin import originating_from
from netwright.core.progress import counted
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.names import share_scope, unique_names
from netwright.formats.tflite.annotations import STATED_TYPE, debug_entry
from netwright.formats.tflite.memory_plans import Extents, spared_extents
from netwright.formats.tflite.packing import BITS, PACKING
from netwright.formats.tflite.reading.conversion import converted
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.reading.scope import Resource, Scope, Value
from netwright.formats.tflite.reading.stand_ins import add_stand_in, stated
from netwright.formats.tflite.schema import Operator, Subgraph, Tensor
from netwright.formats.tflite.tensors import given_info_of, info_of, zeros


@attrs.define
class GraphReader(Scope):
    """A scope that fills itself: it converts each operator, or else keeps it as a StandIn."""

    _variable_names: dict[Tensor, str] = attrs.field(init=False, factory=dict)
    _constants: set[Tensor] = attrs.field(init=False, factory=set)
    _subgraph: int = attrs.field(init=False, default=0)

    def value(self, tensor: Tensor) -> Value:
        """Return what a tensor has become. A constant or a variable is added when it is first read."""
        if tensor in self._variable_names:
            return self.variables[self._variable_names[tensor]]
        if tensor in self.values:
            return self.values[tensor]
        if tensor.is_variable:
            name = self.variable_prefix + (tensor.name or "variable").removeprefix(self.variable_prefix)
            name = f"{name}#{len(self.variables)}" if name in self.variables else name
            self._variable_names[tensor] = name
            return self.declare(name, self.network.add_constant(zeros(info_of(tensor))))
        require(
            tensor.is_stored, f"the tensor {tensor.name!r} has no data, and is neither an input nor an earlier output"
        )
        slot = self.network.add_constant(self.source.constant(tensor))
        self._define(tensor, slot)
        self._constants.add(tensor)
        self._annotate(slot.layer, tensor.name, "tensor")
        return slot

    def read_network(
        self, graph: Subgraph, inputs: Sequence[TensorInfo | Resource], shared: dict[str, TensorInfo] | None = None
    ) -> INetwork:
        """Fill the network. The `shared` variables of the network around it are its last inputs and outputs."""
        require(len(inputs) == len(graph.inputs), f"it takes {len(graph.inputs)} inputs, but is given {len(inputs)}")
        self._subgraph = graph.index
        input_names: Namespace[Layer] = Namespace("input")

        def add_input(name: str, info: TensorInfo) -> OutputSlot:
            name = input_names.unique(name or "input")
            input_names[name] = self.network.add_input(name, info).layer
            return input_names[name].output

        with originating_from(f"{self.source.path.name}: subgraph {graph.name!r}"):
            for tensor, given in zip(graph.inputs, inputs, strict=True):
                self._define(tensor, value := given if isinstance(given, Resource) else add_input(tensor.name, given))
                if isinstance(value, OutputSlot):
                    self._annotate(value.layer, tensor.name, "input")
                    value.layer.metadata |= {} if value.info.is_declared else {STATED_TYPE: stated(tensor)}
            self.variables.update({name: add_input(name, info) for name, info in (shared or {}).items()})
            results = zip((tensor.name for tensor in graph.outputs), self._read_operators(graph), strict=True)
            outputs = [*results, *((name, self.variables[name]) for name in shared or {})]
            slots = [(name or "output", value) for name, value in outputs if isinstance(value, OutputSlot)]
            for name, (_, slot) in zip(unique_names(name for name, _ in slots), slots, strict=True):
                self._annotate(self.network.add_output(name, slot), name, "output")
            for name, state in self.states.items():
                if self.variables[name] is not state:
                    L.write_state(state, self.variables[name])
                for layer in (state.layer, *(reader.layer for reader in state.consumers)):
                    self._annotate(layer, name, layer.type_name)
        self.naming.finish()
        return self.network

    @nested()
    def read_body(self, index: int, inputs: Sequence[TensorInfo | Resource], shared: dict[str, TensorInfo]) -> INetwork:
        graph = self.source.file.subgraph(index)
        scope = GraphReader(self.source, INetwork(graph.name), depth=self.depth + 1, is_body=True)
        return scope.read_network(graph, inputs, shared)

    @nested()
    def inline(self, index: int, inputs: Sequence[Value], *, initializing: bool = False) -> list[Value]:
        graph = self.source.file.subgraph(index)
        require(len(inputs) == len(graph.inputs), f"subgraph {index} takes {len(graph.inputs)} inputs")
        scope = attrs.evolve(self, depth=self.depth + 1, keeps_names=False, is_initializing=initializing)
        scope._subgraph = index
        scope.values.update(zip(graph.inputs, inputs, strict=True))
        return scope._read_operators(graph)

    def _read_operators(self, graph: Subgraph) -> list[Value]:
        prefix = f"subgraph {graph.name!r}, " if self.depth else ""
        exposed = set(graph.outputs)
        operators = zip(counted(graph.operators, "operators"), spared_extents(graph), strict=True)
        for position, (operator, spared) in enumerate(operators):
            with self.source.reading(f"{prefix}operator {position} ({operator.name})"):
                with recording_added(self.network) as added:
                    outputs = self._convert(operator, exposed, spared)
                self._name_results(operator, outputs, [layer for layer in added if layer.computes])
        return list(map(self._result, graph.outputs))

    def _convert(
        self, operator: Operator, exposed: Container[Tensor], spared: Extents | None = None
    ) -> Sequence[Value]:
        node = Node(operator, self)
        for tensor, value in zip(operator.inputs, node.values, strict=True):
            if tensor and tensor.type in BITS and isinstance(value, OutputSlot) and value.info.is_declared:
                packing = value.layer.metadata.setdefault(PACKING, {"type": tensor.type, "readers": {}})
                packing["readers"][operator.name] = operator.version
        before = [(held, dict(held)) for held in (self.states, self.variables)]
        try:
            with self.network.transaction():
                outputs = converted(node, exposed)
        except Refusal as refusal:
            for held, earlier in before:
                held.clear()
                held.update(earlier)
            return add_stand_in(node, str(refusal), spared)
        self.variables.update({self._variable_names[tensor]: value for tensor, value in node.written.items()})
        return outputs

    def _name_results(self, operator: Operator, outputs: Sequence[Value], added: Sequence[Layer]) -> None:
        """Give the layers that were `added` for an operator its names and its metadata."""
        results = {}
        for tensor, value in zip(operator.outputs, outputs, strict=True):
            if self.keeps_names and isinstance(value, OutputSlot):
                value = self.naming.nameless(value)
                self.naming.name_layer([value], tensor.name)
                results[value.layer] = tensor.name
            self._define(tensor, value)
        for layer in added:
            layer.metadata |= debug_entry(operator.debug_index) | _unpacking(layer)
            if layer not in results and operator.outputs:
                self._annotate(layer, operator.outputs[0].name, "operator", "tensor")
        for layer, name in results.items():
            self._annotate(layer, name, "tensor")
        if operator.outputs:
            share_scope(added, operator.outputs[0].name)

    def _result(self, tensor: Tensor) -> Value:
        """Return an output of the subgraph.

        A constant of a type that we lack goes through a StandIn, which keeps that type.
        """
        value = self.value(tensor)
        if tensor in self._constants and not given_info_of(tensor).is_declared:
            options = {"new_shape": list(tensor.shape)}
            reshape = Operator("RESHAPE", False, 1, [tensor], [tensor], [], "ReshapeOptions", options, b"")
            (value,) = self._convert(reshape, [tensor])
        return value

    def _annotate(self, layer: Layer, name: str, *kinds: str) -> None:
        layer.metadata |= self.source.layer_metadata.find(self._subgraph, name, *kinds)

    def _define(self, tensor: Tensor, value: Value) -> None:
        self.values[tensor] = value
        if self.keeps_names and tensor.name and isinstance(value, OutputSlot):
            self.naming.name_tensor(value, tensor.name)


def _unpacking(layer: Layer) -> dict[str, Any]:
    """Return the metadata by which a Dequantize remembers how its constant was packed."""
    if not isinstance(layer.descriptor, L.DequantizeDescriptor):
        return {}
    stored = layer.source()
    if stored.constant is None or not stored.info.quantization or PACKING not in stored.layer.metadata:
        return {}
    return {PACKING: stored.layer.metadata[PACKING] | {"quantization": attrs.asdict(stored.info.quantization)}}
