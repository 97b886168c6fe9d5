"""Keeps the tensors of the graph that is being read, by their names in the file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

import attrs
from onnx import GraphProto, NodeProto, TypeProto

from netwright.core import ConstTensor, INetwork, OutputSlot, TensorInfo, UnsupportedError, require
from netwright.formats.common.names import Naming
from netwright.formats.onnx.reading.source import Source
from netwright.formats.onnx.tensors import info_of
from netwright.layers import StandInDescriptor

Outer = Mapping[str, ConstTensor | StandInDescriptor | TensorInfo]
"""The tensors that a subgraph takes from around it: a constant's data or StandIn, and the type of any other."""


@attrs.define
class Scope(ABC):
    """The tensors of one graph, or of one call of a function, while its nodes are added to `network`.

    This is what a node can see of its surroundings. `GraphReader` adds the reading itself.
    """

    source: Source
    opsets: Mapping[str, int]
    network: INetwork
    naming: Naming
    calls: tuple[str, ...] = ()
    """The nodes whose functions are being inlined, outermost first."""
    keeps_names: bool = True
    """False in a function, whose names recur in every call."""
    allows_stand_ins: bool = True
    values: dict[str, OutputSlot] = attrs.field(init=False, factory=dict)
    types: dict[str, TypeProto] = attrs.field(init=False, factory=dict)
    used: set[str] = attrs.field(init=False, factory=set)
    """The names of the tensors that a node reads, or that are outputs."""
    nodes: Sequence[NodeProto] = attrs.field(init=False, default=())
    results: set[str] = attrs.field(init=False, factory=set)
    """The names of the tensors that are outputs."""

    def slot(self, name: str) -> OutputSlot:
        """Return the slot that the tensor of that name has become."""
        require(name in self.values, f"the tensor {name!r} is neither an input, an initializer nor a node's output")
        return self.values[name]

    def declared(self, name: str) -> TensorInfo | None:
        """Return the type that the file states for a tensor, if it states one that we have."""
        with suppress(UnsupportedError):
            return info_of(self.types[name]) if name in self.types else None
        return None

    @abstractmethod
    def read_body(self, graph: GraphProto, outer: Outer, inputs: Sequence[TensorInfo] | None = None) -> INetwork:
        """Read a subgraph as a network of its own. `inputs` take the place of the types that it declares."""

    @abstractmethod
    def inline_graph(self, graph: GraphProto, outer: Mapping[str, OutputSlot]) -> list[OutputSlot]:
        """Add the nodes of a subgraph without inputs to this scope's network, and return its outputs."""
