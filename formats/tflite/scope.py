"""Reading a subgraph: its tensors, its variables, and its operators one by one."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from netwright import layers as L
from netwright.core import ConstTensor, INetwork, Layer, OutputSlot, Quantization, TensorInfo, require
from netwright.core.limits import nested
from netwright.core.names import Namespace
from netwright.core.origin import originating_from
from netwright.core.progress import counted
from netwright.formats.converting import Refusal
from netwright.formats.naming import Naming
from netwright.formats.tflite.node import Node, Resource, Value
from netwright.formats.tflite.registry import converters
from netwright.formats.tflite.schema import Operator, Subgraph, Tensor
from netwright.formats.tflite.source import Source
from netwright.formats.tflite.stand_ins import add_stand_in
from netwright.formats.tflite.tensors import constant_of, info_of, lack_in, zeros
from netwright.layers.stand_ins import AWAITS_TYPES

_TAKES_COMPLEX = ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "RESHAPE", "SQUEEZE")


@attrs.define
class Scope:
    """The tensors of one subgraph while its operators are added to `network`."""

    source: Source
    network: INetwork
    naming: Naming = attrs.field(default=attrs.Factory(lambda self: Naming(self.network), takes_self=True))
    states: dict[str, OutputSlot] = attrs.Factory(dict)
    """Each variable as the run begins."""
    variables: dict[str, OutputSlot] = attrs.Factory(dict)
    """Each variable after the operators so far."""
    depth: int = 0
    is_body: bool = False
    is_initializing: bool = False
    """Whether an assignment gives a variable its first value, rather than one on every run."""
    keeps_names: bool = True
    variable_prefix: str = ""
    """Sets the variable tensors of one signature apart from another's. Only resource variables are shared."""
    _values: dict[Tensor, Value] = attrs.field(init=False, factory=dict)
    _variable_names: dict[Tensor, str] = attrs.field(init=False, factory=dict)

    def value(self, tensor: Tensor) -> Value:
        if tensor in self._variable_names:
            return self.variables[self._variable_names[tensor]]
        if tensor in self._values:
            return self._values[tensor]
        if tensor.is_variable:
            name = self.variable_prefix + (tensor.name or "variable")
            name = f"{name}#{len(self.variables)}" if name in self.variables else name
            self._variable_names[tensor] = name
            return self.declare(name, self.network.add_constant(zeros(info_of(tensor))))
        is_stored = tensor.data.size or tensor.sparsity or 0 in tensor.shape
        require(is_stored, f"the tensor {tensor.name!r} has no data, and is neither an input nor an earlier output")
        self._define(tensor, self.network.add_constant(constant_of(tensor)))
        return self._values[tensor]

    def declare(self, variable: str, initial: OutputSlot) -> OutputSlot:
        """Begin a variable that keeps its value between runs."""
        self.states[variable] = self.variables[variable] = L.read_state(initial, variable)
        return self.states[variable]

    def relabelled(self, slot: OutputSlot, quantization: Quantization | None) -> OutputSlot:
        """The same stored values under another quantization."""
        if slot.info.quantization == quantization:
            return slot
        if slot.constant is None:
            return L.reinterpret(slot, quantization)
        constant = self.network.add_constant(ConstTensor(slot.constant, quantization))
        if self.keeps_names and not slot.is_used:
            name, slot.name = slot.name, f"{constant.name}.stated"
            constant.layer.name = self.network.unique_name(name)
            constant.name = name
        return constant

    def read_network(
        self, graph: Subgraph, inputs: Sequence[TensorInfo | Resource], shared: dict[str, TensorInfo] | None = None
    ) -> INetwork:
        """Fill the network. The `shared` variables of the network around it are its last inputs and outputs."""
        require(len(inputs) == len(graph.inputs), f"it takes {len(graph.inputs)} inputs, but is given {len(inputs)}")
        input_names: Namespace[Layer] = Namespace("input")
        output_names: Namespace[Layer] = Namespace("output")

        def add_input(name: str, info: TensorInfo) -> OutputSlot:
            name = input_names.unique(name or "input")
            input_names[name] = self.network.add_input(name, info).layer
            return input_names[name].output

        with originating_from(f"{self.source.path.name}: subgraph {graph.name!r}"):
            for tensor, given in zip(graph.inputs, inputs, strict=True):
                self._define(tensor, given if isinstance(given, Resource) else add_input(tensor.name, given))
            self.variables.update({name: add_input(name, info) for name, info in (shared or {}).items()})
            results = zip((tensor.name for tensor in graph.outputs), self._read_operators(graph), strict=True)
            for name, value in [*results, *((name, self.variables[name]) for name in shared or {})]:
                if isinstance(value, OutputSlot):
                    name = output_names.unique(name or "output")
                    output_names[name] = self.network.add_output(name, value)
            for name, state in self.states.items():
                if self.variables[name] is not state:
                    L.write_state(state, self.variables[name])
        self.naming.finish()
        return self.network

    @nested()
    def read_body(self, index: int, inputs: Sequence[TensorInfo | Resource], shared: dict[str, TensorInfo]) -> INetwork:
        graph = self.source.file.subgraph(index)
        scope = Scope(self.source, INetwork(graph.name), depth=self.depth + 1, is_body=True)
        return scope.read_network(graph, inputs, shared)

    @nested()
    def inline(self, index: int, inputs: Sequence[Value], *, initializing: bool = False) -> list[Value]:
        """Add a subgraph's operators to this network."""
        graph = self.source.file.subgraph(index)
        require(len(inputs) == len(graph.inputs), f"subgraph {index} takes {len(graph.inputs)} inputs")
        scope = attrs.evolve(self, depth=self.depth + 1, keeps_names=False, is_initializing=initializing)
        scope._values.update(zip(graph.inputs, inputs, strict=True))
        return scope._read_operators(graph)

    def _read_operators(self, graph: Subgraph) -> list[Value]:
        prefix = f"subgraph {graph.name!r}, " if self.depth else ""
        for position, operator in enumerate(counted(graph.operators, "operators")):
            part = f"{prefix}operator {position} ({operator.name})"
            with self.source.blaming(part), originating_from(f"{self.source.path.name}: {part}"):
                for tensor, value in zip(operator.outputs, self._convert(operator, graph), strict=True):
                    if self.keeps_names and isinstance(value, OutputSlot):
                        value = self.naming.nameless(value)
                        self.naming.name_layer([value], tensor.name)
                    self._define(tensor, value)
        return list(map(self.value, graph.outputs))

    def _convert(self, operator: Operator, graph: Subgraph) -> Sequence[Value]:
        node = Node(operator, self)
        before = [(held, dict(held)) for held in (self.states, self.variables)]
        try:
            with self.network.transaction():
                outputs = self._by_converter(node, graph)
        except Refusal as refusal:
            for held, earlier in before:
                held.clear()
                held.update(earlier)
            return add_stand_in(node, str(refusal))
        self.variables.update({self._variable_names[tensor]: value for tensor, value in node.written.items()})
        return outputs

    def _by_converter(self, node: Node, graph: Subgraph) -> list[Value]:
        operator = node.operator
        if (converter := converters().get(node.name)) is None:
            raise Refusal(f"Netwright lacks the operator {node.name}")
        for tensor in filter(None, [*operator.inputs, *operator.outputs]):
            is_computed = tensor not in graph.outputs and not tensor.data.size
            is_paired = tensor.type == "COMPLEX64" and node.name in _TAKES_COMPLEX and is_computed
            if tensor.type != "RESOURCE" and not is_paired and (lack := lack_in(tensor)):
                node.refuse(lack)
        if any(isinstance(value, OutputSlot) and not value.info.is_declared for value in node.values):
            raise Refusal(AWAITS_TYPES)
        result = converter(node)
        outputs = result if isinstance(result, Sequence) else [result]
        require(len(outputs) >= len(operator.outputs), f"it may have only {len(outputs)} outputs")
        return [self._conformed(node, value, tensor) for value, tensor in zip(outputs, operator.outputs, strict=False)]

    def _conformed(self, node: Node, value: Value, tensor: Tensor) -> Value:
        """Kernels that only move data copy it as it is, even where the file states another quantization."""
        if isinstance(value, Resource) or lack_in(tensor):
            return value
        stated = info_of(tensor)
        if value.info.data_type != stated.data_type:
            node.refuse(f"an output of {stated.data_type} where its inputs give {value.info.data_type}")
        return self.relabelled(value, stated.quantization) if stated.quantization else value

    def _define(self, tensor: Tensor, value: Value) -> None:
        self._values[tensor] = value
        if self.keeps_names and tensor.name and isinstance(value, OutputSlot):
            self.naming.name_tensor(value, tensor.name)
