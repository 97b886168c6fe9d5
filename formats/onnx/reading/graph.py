"""Reads the graphs of an ONNX file node by node, and inlines the functions that they call."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

import attrs
from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto
from onnx.helper import make_node

from netwright.core import ConstTensor, INetwork, Layer, OutputSlot, TensorInfo, UnsupportedError, require
from netwright.core.graph.reconnection import recording_added
from netwright.core.limits import nested
from netwright.core.origin import originating_from
from netwright.core.progress import counted
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.input_shapes import Shapes, given_shape
from netwright.formats.common.names import Naming, share_scope, unique_names
from netwright.formats.onnx.metadata import VALUE_INFO, metadata_of, text_of
from netwright.formats.onnx.reading.functions import bound_nodes, standard_function
from netwright.formats.onnx.reading.inputs import initializers_of, required_inputs
from netwright.formats.onnx.reading.modules import stated_scope
from netwright.formats.onnx.reading.node import Node
from netwright.formats.onnx.reading.operators import converters
from netwright.formats.onnx.reading.ordering import in_order, label, names_read
from netwright.formats.onnx.reading.scope import Outer, Scope
from netwright.formats.onnx.reading.source import versions_of
from netwright.formats.onnx.reading.stand_ins import (
    add_stand_in,
    awaits_types,
    drop_unread_constants,
    drop_unread_sequences,
)
from netwright.formats.onnx.tensors import data_type_of, info_of
from netwright.layers.control.stand_in import AWAITS_TYPES, StandInDescriptor


class GraphReader(Scope):
    """A scope that fills itself: it converts each node, inlines its function, or else keeps it as a StandIn."""

    def read_network(
        self,
        graph: GraphProto,
        outer: Outer,
        inputs: Sequence[TensorInfo] | None = None,
        optional: Sequence[ValueInfoProto] = (),
    ) -> INetwork:
        """Fill the network. Of the `outer` tensors, those given as a type become further inputs.

        The `optional` inputs come last, with their initializers as defaults. Other initializers are constants.
        """
        declared = required_inputs(graph)
        infos = [self.input_type(each, {}) for each in declared] if inputs is None else inputs
        require(len(infos) == len(declared), f"the graph takes {len(declared)} inputs, but is given {len(infos)}")
        own = {value.name for value in declared}
        part = " > ".join([*self.calls, f"graph {graph.name!r}"])
        with originating_from(f"{self.source.path.name}: {part}"):
            for value, info in zip(declared, infos, strict=True):
                self._add_input(value, info)
            stored = initializers_of(graph)
            for value in optional:
                with self._reading(f"initializer {value.name!r}"):
                    self._add_input(value, *self._with_default(value, stored[value.name]))
            for name, given in outer.items():
                # A sibling graph may capture a name that this one declares for itself.
                name = f"{name}#outer" if name in own else name
                if isinstance(given, ConstTensor):
                    self._define(name, self.network.add_constant(given))
                elif isinstance(given, StandInDescriptor):
                    self._define(name, self.network.add_layer(given, []).output)
                else:
                    self._define(name, self.network.add_input(name, given))
            results = self._read_graph(graph, {each.name for each in optional})
            names = unique_names(value.name for value in graph.output)
            for name, value, slot in zip(names, graph.output, results, strict=True):
                self.network.add_output(name, slot).metadata = metadata_of(value)
        drop_unread_sequences(self.network)
        drop_unread_constants(self.network)
        self.naming.finish()
        return self.network

    @nested()
    def read_body(self, graph: GraphProto, outer: Outer, inputs: Sequence[TensorInfo] | None = None) -> INetwork:
        network = INetwork(text_of(graph.name))
        network.metadata = metadata_of(graph)
        scope = attrs.evolve(self, network=network, naming=Naming(network), keeps_names=True)
        return scope.read_network(graph, outer, inputs)

    @nested()
    def inline_graph(self, graph: GraphProto, outer: Mapping[str, OutputSlot]) -> list[OutputSlot]:
        scope = attrs.evolve(self, keeps_names=False)
        scope.values.update(outer)
        return scope._read_graph(graph)

    def input_type(self, value: ValueInfoProto, shapes: Shapes) -> TensorInfo:
        """Return the type that the file declares for an input. `shapes` serves if it states no rank."""
        stated = value.type.tensor_type
        try:
            if stated.HasField("shape") or not value.type.HasField("tensor_type"):
                return info_of(value.type)
            data_type = data_type_of(stated.elem_type)
        except UnsupportedError as error:
            remedy = "export the model with inputs that are tensors of numbers"
            raise UnsupportedError(f"the input {value.name!r} cannot be read: {error}; {remedy}") from None
        return TensorInfo(given_shape(value.name, shapes), data_type)

    def _add_input(self, value: ValueInfoProto, info: TensorInfo, default: ConstTensor | None = None) -> None:
        self._define(value.name, self.network.add_input(value.name, info, default=default))
        self.values[value.name].layer.metadata = metadata_of(value)

    def _with_default(
        self, value: ValueInfoProto, proto: TensorProto | SparseTensorProto
    ) -> tuple[TensorInfo, ConstTensor]:
        """Return the type and the default of an optional input.

        Exporters are careless with the declared types of these, so the initializer's may have to serve.
        """
        default = self.source.tensors.read(proto)
        with suppress(UnsupportedError):
            if not (declared := info_of(value.type)).conflicts_with(default.info):
                return declared, default
        return default.info, default

    def _read_graph(self, graph: GraphProto, inputs: Container[str] = ()) -> list[OutputSlot]:
        """Add a graph's initializers, bar those that are `inputs`, and its nodes, and return its outputs."""
        lacking = {}
        for name, proto in initializers_of(graph).items():
            if name in inputs:
                continue
            try:
                with self._reading(f"initializer {name!r}"):
                    self._define(name, self.network.add_constant(self.source.tensors.read(proto)))
                    self.values[name].layer.metadata = metadata_of(proto) if isinstance(proto, TensorProto) else {}
            except UnsupportedError:
                lacking[name] = proto
        self.types = {value.name: value.type for value in [*graph.value_info, *graph.output]}
        results = {value.name for value in graph.output}
        read = results.union(*map(names_read, graph.node)) if lacking else results
        kept = [self._as_node(name, proto) for name, proto in lacking.items() if name in read]
        self._read_nodes([*kept, *graph.node], results)
        for value in graph.value_info if self.keeps_names else ():
            if value.name in self.values and (metadata := metadata_of(value)):
                self.values[value.name].layer.metadata.setdefault(VALUE_INFO, {})[value.name] = metadata
        return [self.slot(value.name) for value in graph.output]

    def _as_node(self, name: str, proto: TensorProto | SparseTensorProto) -> NodeProto:
        """Make a node of an initializer whose type we lack, so that it becomes a StandIn with all its data."""
        with self._reading(f"initializer {name!r}"):
            if isinstance(proto, SparseTensorProto):
                return make_node("Constant", [], [name], name, sparse_value=proto)
            return make_node("Constant", [], [name], name, value=self.source.tensors.with_own_data(proto))

    def _read_nodes(self, protos: Iterable[NodeProto], results: set[str]) -> None:
        nodes = in_order(list(protos))
        self.nodes, self.results = nodes, results
        self.used = {*results, *(name for proto in nodes for name in names_read(proto))}
        for proto in counted(nodes, "nodes"):
            with self._reading(label(proto)):
                with recording_added(self.network) as added:
                    outputs = self._convert(Node(proto, self))
                    if self.keeps_names:
                        # An output of the graph bears its name itself, so it may share another tensor's slot.
                        outputs = [
                            self.naming.nameless(slot) if slot is not None and name not in results else slot
                            for name, slot in zip(proto.output, outputs, strict=False)
                        ]
                if self.keeps_names:
                    self.naming.name_layer(outputs, proto.name)
                self._set_scopes(added, proto)
                self._describe(outputs, proto)
                for name, output in zip(proto.output, outputs, strict=False):
                    if name and output is not None:
                        self._define(name, output)

    def _set_scopes(self, added: Sequence[Layer], proto: NodeProto) -> None:
        """Put all of a node's layers in its scope, but for those that the nodes of its function have placed."""
        if (scope := stated_scope(proto)) is not None:
            for layer in added:
                layer.metadata.setdefault("scope", scope)
        elif self.keeps_names:
            share_scope(added, text_of(proto.name))

    def _describe(self, outputs: Sequence[OutputSlot | None], proto: NodeProto) -> None:
        """Give a node's metadata to the layer behind its first new output."""
        if metadata := metadata_of(proto):
            inputs = [self.values.get(name) for name in proto.input]
            if layer := next((slot.layer for slot in outputs if slot is not None and slot not in inputs), None):
                layer.metadata |= metadata

    def _convert(self, node: Node) -> Sequence[OutputSlot | None]:
        if (function := self.source.functions.get((node.domain, node.op_type, node.proto.overload))) is not None:
            self.source.count_call(node.proto)
            return self._call(function, node, self.allows_stand_ins)
        if awaits_types(node):
            is_known = (node.domain, node.op_type) in converters or getattr(node.schema, "has_function", False)
            return add_stand_in(node, AWAITS_TYPES if is_known else f"Netwright lacks the operator {node.op_type}")
        try:
            return self.layers_for(node)
        except Refusal as refusal:
            if not self.allows_stand_ins:
                raise
            return add_stand_in(node, str(refusal))

    def layers_for(self, node: Node) -> Sequence[OutputSlot | None]:
        """Add the layers for a node and return its outputs, or add none and raise `Refusal`."""
        refusals = []
        for attempt in (self._by_converter, self._by_standard_function):
            try:
                with self.network.transaction():
                    outputs = attempt(node)
                    for index in filter(node.uses_output, range(node.output_count)):
                        if index >= len(outputs) or outputs[index] is None:
                            node.refuse(f"output {index} in use")
                    return outputs
            except Refusal as refusal:
                refusals.append(str(refusal))
        # An operator that only ONNX's function defines is refused for whatever blocks that.
        has_converter = (node.domain, node.op_type) in converters
        raise Refusal(refusals[0] if has_converter or not refusals[1] else f"{node.op_type} needs more: {refusals[1]}")

    def _by_converter(self, node: Node) -> Sequence[OutputSlot | None]:
        if (converter := converters.get((node.domain, node.op_type))) is None:
            raise Refusal(f"Netwright lacks the operator {node.op_type}")
        node.check_signature()
        outputs = converter(node)
        return [outputs] if isinstance(outputs, OutputSlot) else outputs

    def _by_standard_function(self, node: Node) -> Sequence[OutputSlot | None]:
        if (function := standard_function(node)) is None:
            raise Refusal
        node.check_signature()
        # One StandIn for the whole operator says more than several for its parts.
        return self._call(function, node, allows_stand_ins=False)

    @nested()
    def _call(self, function: FunctionProto, node: Node, allows_stand_ins: bool) -> list[OutputSlot | None]:
        """Inline a function in place of the node that calls it."""
        require(node.input_count <= len(function.input), f"its function takes {len(function.input)} inputs")
        scope = attrs.evolve(
            self,
            opsets={**self.opsets, **versions_of(function.opset_import)},
            calls=(*self.calls, label(node.proto)),
            keeps_names=False,
            allows_stand_ins=allows_stand_ins,
        )
        scope.values = {
            name: slot for index, name in enumerate(function.input) if (slot := node.optional(index)) is not None
        }
        results = dict(zip(function.output, node.proto.output, strict=False))
        scope.types = {value.name: value.type for value in function.value_info}
        scope.types.update({inner: self.types[outer] for inner, outer in results.items() if outer in self.types})
        scope._read_nodes(bound_nodes(function, node), {name for name in results if results[name] in self.used})
        return [scope.values.get(name) for name in function.output]

    def _define(self, name: str, value: OutputSlot) -> None:
        self.values[name] = value
        if self.keeps_names:
            self.naming.name_tensor(value, name)

    def _reading(self, part: str) -> AbstractContextManager[None]:
        return self.source.reading(" > ".join([*self.calls, part]))
