"""Keeps the tensors and the variables of the subgraph that is being read."""

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from netwright import layers as L
from netwright.core import ConstTensor, INetwork, OutputSlot, Quantization, TensorInfo
from netwright.core.graph.editor import editor_of
from netwright.core.graph.metadata import copy_metadata
from netwright.formats.common.conversion import Refusal
from netwright.formats.common.names import Naming
from netwright.formats.tflite.reading.source import Source
from netwright.formats.tflite.schema import Tensor

_NEEDS_FILE = "it needs the rest of its file"


@attrs.frozen
class Resource:
    """The handle of a resource variable, which is resolved while reading and needs no tensor."""

    name: str


Value: TypeAlias = OutputSlot | Resource
"""What a tensor of the file becomes."""


@attrs.define
class Scope:
    """The tensors of one subgraph while its operators are added to `network`.

    This is what a node can see of its surroundings. By itself it serves a lone operator without a file, whose inputs
    are put in `values`; `GraphReader` adds the reading of subgraphs.
    """

    _source: Source | None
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
    values: dict[Tensor, Value] = attrs.field(init=False, factory=dict)
    _displaced: set[OutputSlot] = attrs.Factory(set)
    """The constants that have given their names to relabelled ones."""

    @property
    def source(self) -> Source:
        """The file. An operator that asks for it is refused if there is none."""
        if self._source is None:
            raise Refusal(_NEEDS_FILE)
        return self._source

    def declare(self, variable: str, initial: OutputSlot) -> OutputSlot:
        """Begin a variable that keeps its value between runs."""
        self.states[variable] = self.variables[variable] = L.read_state(initial, variable)
        return self.states[variable]

    def relabelled(self, slot: OutputSlot, quantization: Quantization | None) -> OutputSlot:
        """Return the same stored values under another quantization."""
        if slot.info.quantization == quantization:
            return slot
        if slot.constant is None:
            return L.reinterpret(slot, quantization)
        constant = self.network.add_constant(ConstTensor(slot.constant, quantization))
        constant.layer.metadata = copy_metadata(slot.layer.metadata)
        if self.keeps_names and not slot.is_used and slot not in self._displaced:
            self._displaced.add(slot)
            name, slot.name = slot.name, editor_of(self.network).tensors.unique(f"{slot.name}.stated")
            constant.layer.name = self.network.unique_name(name)
            constant.name = name
        return constant

    def value(self, tensor: Tensor) -> Value:
        """Return what a tensor of the file has become."""
        return self.values[tensor]

    def read_body(self, index: int, inputs: Sequence[TensorInfo | Resource], shared: dict[str, TensorInfo]) -> INetwork:
        """Read a subgraph as a network of its own, whose last inputs and outputs are the `shared` variables."""
        raise Refusal(_NEEDS_FILE)

    def inline(self, index: int, inputs: Sequence[Value], *, initializing: bool = False) -> list[Value]:
        """Add a subgraph's operators to this scope's network, and return its outputs."""
        raise Refusal(_NEEDS_FILE)
