"""Defines what a converter sees of an ONNX node, and the decorator `converts` that registers a converter."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, GraphProto, NodeProto
from onnx.defs import OpSchema

from netwright import layers as L
from netwright.backends.reference.evaluation import known_value
from netwright.core import ConstTensor, INetwork, OutputSlot, TensorInfo, UnsupportedError, require
from netwright.formats.common.conversion import Registry
from netwright.formats.common.limits import numbers_in
from netwright.formats.common.node import BaseNode, numbers_or_slot
from netwright.formats.onnx.reading.narrow import is_kept_constant
from netwright.formats.onnx.reading.ordering import captured_names
from netwright.formats.onnx.reading.scope import Scope
from netwright.formats.onnx.reading.source import domain_of


class Node(BaseNode):
    """Gives a converter the attributes, inputs and subgraphs of a node.

    An attribute that is left out has ONNX's default for the opset, or else the `default` given here. With
    neither, the node is invalid.
    """

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        super().__init__(proto.op_type, len(proto.input), scope.network)
        self.proto, self.scope = proto, scope
        self.op_type, self.domain = proto.op_type, domain_of(proto.domain)
        require(self.op_type, "it names no operator")
        require(self.domain in scope.opsets, f"the file imports no opset of the domain {self.domain or 'ai.onnx'!r}")
        self.opset = scope.opsets[self.domain]
        self.schema = _schema(self.op_type, self.domain, self.opset)
        self.attributes = {attribute.name: attribute for attribute in proto.attribute}

    def check_signature(self) -> None:
        """Hold the node to ONNX's definition, so that no input or attribute is passed over unnoticed."""
        if (schema := self.schema) is None:
            return
        if unknown := sorted(self.attributes.keys() - _defaults(schema).keys()):
            require(self.opset > onnx.defs.onnx_opset_version(), f"opset {self.opset} has no attribute {unknown[0]!r}")
            self.refuse(f"the attribute {unknown[0]!r}")
        for kind, count, low, high in (
            ("inputs", self.input_count, schema.min_input, schema.max_input),
            ("outputs", len(self.proto.output), schema.min_output, schema.max_output),
        ):
            require(count >= low, f"it has {count} {kind}, but needs {low}")
            require(count <= high, f"it has {count} {kind}, but may have only {high}")

    # Attributes

    def has(self, name: str) -> bool:
        """Whether the node states that attribute."""
        return name in self.attributes

    def integer(self, name: str, default: int | None = None) -> int:
        """Return an INT attribute."""
        return int(self._attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        """Return an INT attribute as a bool."""
        return bool(self.integer(name, default))

    def real(self, name: str, default: float | None = None) -> float:
        """Return a FLOAT attribute."""
        return float(self._attribute(name, AttributeProto.FLOAT, default))

    def text(self, name: str, default: str | None = None) -> str:
        """Return a STRING attribute."""
        value = self._attribute(name, AttributeProto.STRING, default)
        return value.decode() if isinstance(value, bytes) else str(value)

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        """Return an INTS attribute."""
        return tuple(self._attribute(name, AttributeProto.INTS, default))

    def reals(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        """Return a FLOATS attribute."""
        return tuple(self._attribute(name, AttributeProto.FLOATS, default))

    def choice(self, name: str, options: Mapping[str, Any], default: str | None = None) -> Any:
        """Look a STRING attribute up in `options`. Any other value is refused."""
        value = self.text(name, default)
        return options[value] if value in options else self.refuse(f"{name}={value!r}")

    def tensor(self, name: str) -> ConstTensor:
        """Read a tensor attribute, dense or sparse."""
        is_sparse = self.has(name) and self.attributes[name].type == AttributeProto.SPARSE_TENSOR
        proto = self._attribute(name, AttributeProto.SPARSE_TENSOR if is_sparse else AttributeProto.TENSOR, None)
        try:
            return self.scope.source.tensors.read(proto)
        except UnsupportedError as error:
            self.refuse(f"this {name!r}: {error}")

    def graph(self, name: str) -> GraphProto:
        """Return a GRAPH attribute as it is in the file."""
        graph: GraphProto = self._attribute(name, AttributeProto.GRAPH, None)
        return graph

    def stated_or_default(self, name: str) -> AttributeProto | None:
        """Return an attribute's proto: the node's own, or else ONNX's default, or else None."""
        return self.attributes.get(name) or (_defaults(self.schema).get(name) if self.schema else None)

    def _attribute(self, name: str, kind: Any, default: object) -> Any:
        if (attribute := self.stated_or_default(name)) is None:
            require(default is not None, f"it lacks the attribute {name!r}")
            return default
        require(attribute.type == kind, f"its attribute {name!r} must be {AttributeProto.AttributeType.Name(kind)}")
        return onnx.helper.get_attribute_value(attribute)

    # Inputs

    @property
    def reads_undeclared(self) -> bool:
        """Whether an input comes from a StandIn whose type the file does not give."""
        slots = [*self.sources, *(slot for slot in self.outer.values() if not is_kept_constant(slot.layer))]
        return not all(slot.info.is_declared for slot in slots if slot is not None)

    def optional(self, index: int) -> OutputSlot | None:
        name = self.proto.input[index] if index < self.input_count else ""
        return self.scope.slot(name) if name else None

    def parameter(
        self, index: int, attribute: str = "", *, input_since: int = 0
    ) -> tuple[Any, ...] | OutputSlot | None:
        """Return an input's numbers for a descriptor, or its slot if the graph computes them, or None if it is left
        out.

        Before the opset `input_since` they are the `attribute`.
        """
        if self.opset < input_since:
            stated = self.stated_or_default(attribute)
            value = None if stated is None else onnx.helper.get_attribute_value(stated)
            return None if value is None else tuple(value if isinstance(value, list) else [value])
        if (slot := self.optional(index)) is None:
            return None
        return () if slot.info.size == 0 else numbers_or_slot(slot)

    def fixed(self, index: int, attribute: str, *, input_since: int = 0) -> tuple[Any, ...] | None:
        """Return a `parameter` that no layer takes as an input. It is refused if it is known only while running."""
        values = self.parameter(index, attribute, input_since=input_since)
        if not isinstance(values, OutputSlot):
            return values
        if (array := self.constant(index)) is None:
            self.refuse(f"{attribute!r} computed while running")
        return numbers_in(array)

    # Outputs

    @property
    def output_count(self) -> int:
        """How many outputs the node lists, with those that have no name."""
        return len(self.proto.output)

    def uses_output(self, index: int) -> bool:
        """Whether anything reads that output. A converter may leave out those that nothing does."""
        return index < self.output_count and self.proto.output[index] in self.scope.used

    def declared_output(self, index: int = 0) -> TensorInfo | None:
        """Return the type that the file states for an output, if it does."""
        return self.scope.declared(self.proto.output[index])

    # Building

    def transposed(self, slot: OutputSlot, permutation: tuple[int, ...]) -> OutputSlot:
        """Reorder the axes of weights. For a constant, the result is a view of the same data, made once."""
        if slot.constant is None or self.scope.source.keeps_weights:
            return L.transpose(slot, permutation)
        views, key = self.scope.naming.views, (slot, permutation)
        if key not in views or views[key].layer not in slot.network:
            views[key] = self.add_constant(slot.constant.transpose(permutation))
        return views[key]

    # Subgraphs

    @functools.cached_property
    def outer(self) -> dict[str, OutputSlot]:
        """Every tensor that the node's subgraphs take from around them."""
        return {name: self.scope.slot(name) for name in captured_names(self.proto)}

    @property
    def captured(self) -> list[OutputSlot]:
        """The outer tensors that each `body` takes after its own inputs. Constants go inside it instead."""
        return [slot for slot in self.outer.values() if isinstance(_as_outer(slot), TensorInfo)]

    def body(self, name: str, inputs: Sequence[TensorInfo] | None = None) -> INetwork:
        """Read a graph attribute as a network. `inputs` take the place of the types that it declares."""
        outer = {key: _as_outer(slot) for key, slot in self.outer.items()}
        return self.scope.read_body(self.graph(name), outer, inputs)

    def inline(self, name: str) -> Sequence[OutputSlot]:
        """Add the nodes of a graph attribute without inputs to the node's own network."""
        return self.scope.inline_graph(self.graph(name), self.outer)


def _as_outer(slot: OutputSlot) -> ConstTensor | L.StandInDescriptor | TensorInfo:
    """Return what a subgraph gets of an outer tensor."""
    kept = slot.layer.descriptor
    if isinstance(kept, L.StandInDescriptor) and is_kept_constant(slot.layer):
        return kept
    return known_value(slot) or slot.info


Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot | None]]
"""Adds the layers for a node, and returns its output or a sequence of them."""

registry: Registry[tuple[str, str], Converter] = Registry()


def converts(*op_types: str, domain: str = "") -> Callable[[Converter], Converter]:
    """Return a decorator that registers the converter of these operators."""
    return registry.converts(*((domain, op_type) for op_type in op_types))


@functools.cache
def _schema(op_type: str, domain: str, opset: int) -> OpSchema | None:
    """Return ONNX's definition of an operator in that opset, if it has one in any."""
    if not onnx.defs.has(op_type, domain):
        return None
    # Runtimes ran some operators before ONNX adopted them, so files have them under earlier opsets.
    if not onnx.defs.has(op_type, min(opset, 2**31 - 1), domain):
        return onnx.defs.get_schema(op_type, domain)
    return onnx.defs.get_schema(op_type, min(opset, 2**31 - 1), domain)


@functools.cache
def _defaults(schema: OpSchema) -> dict[str, AttributeProto | None]:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: default if default.type else None for name, default in defaults.items()}


def given_or(value: Any, default: Any) -> Any:
    """Return an optional input or parameter, or `default` if it is left out or empty."""
    return default if value is None or (isinstance(value, tuple) and not value) else value
