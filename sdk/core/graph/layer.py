"""A layer: one node of a network."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from netwright.core.errors import Fault, InvalidArgumentError
from netwright.core.graph.boundary import BindingDescriptor, ConstantDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.inference import Inferred
from netwright.core.graph.names import NamedSequence
from netwright.core.graph.slots import InputSlot, OutputSlot

if TYPE_CHECKING:
    from netwright.core.graph.editor import Editor
    from netwright.core.graph.network import INetwork

_guids = itertools.count(1)


def scope_of(name: str, metadata: Mapping[str, Any]) -> str:
    """Find the scope of a layer with this name and metadata."""
    if not isinstance(scope := metadata.get("scope"), str):
        scope = name.partition(";")[0].rpartition("/")[0]  # TensorFlow joins fused layers' names with ";"
    return "/".join(filter(None, scope.split("/")))


@attrs.frozen
class Provenance:
    """Which rule made a layer, and from which layers of the network as it was first built."""

    rule: str
    layers: tuple[str, ...] = attrs.field(converter=tuple[str, ...])


class _InputSlots(NamedSequence[InputSlot]):
    __slots__ = ()
    kind = "input slot"


class _OutputSlots(NamedSequence[OutputSlot]):
    """Looked up by the slot's name in the layer type, not by the tensor's."""

    __slots__ = ()
    kind = "output slot"

    def _key(self, item: OutputSlot) -> str:
        return item.layer.descriptor.output_names()[item.index]


class Layer:
    """One node of a network: a descriptor with its input and output slots. Layers compare by identity.

    Builders and `INetwork.add_layer` make them.
    """

    def __init__(self, network: INetwork, descriptor: BaseDescriptor, input_count: int, origin: str) -> None:
        self.network = network
        """The network that it belongs to."""
        self.guid = next(_guids)
        """Unique in the process, and higher for newer layers. It is neither copied nor saved."""
        self.origin = origin
        """The line of user code, or the node of a file, that made the layer."""
        self.provenance: Provenance | None = None
        """For a layer that a rule made: which rule, and from which layers."""
        self.metadata: dict[str, Any] = {}
        """Your notes on the layer: JSON data or bytes. They are copied and saved, and go to whatever replaces it."""
        self._descriptor = descriptor
        self._name, self.is_named = "", False
        """Whether someone chose the name. Otherwise it was made up from the type."""
        self._inferred = Inferred()
        names = descriptor.input_slots.names_for(input_count)
        self.inputs: NamedSequence[InputSlot] = _InputSlots([InputSlot(self, *each) for each in enumerate(names)])
        """The input slots, by position or name."""
        self.outputs: NamedSequence[OutputSlot] = _OutputSlots(
            [OutputSlot(self, index) for index in range(len(descriptor.output_names()))]
        )
        """The tensors that it produces, by position or by the name of the output slot."""

    @property
    def name(self) -> str:
        """Unique among the inputs, among the outputs, or among the other layers. Assign to rename."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._editor().name_layer(self, name)

    @property
    def scope(self) -> str:
        """The scopes that it lies in, such as "encoder/block0", or "" for none. Pictures and profiles group by it.

        It is the name up to the last slash, unless `metadata["scope"]` says otherwise, as it does in PyTorch's exports.
        """
        if isinstance(self._descriptor, BindingDescriptor):
            return ""
        return scope_of(self._name, self.metadata)

    @property
    def descriptor(self) -> BaseDescriptor:
        """The parameters. Assign another with the same slots to change them."""
        return self._descriptor

    @descriptor.setter
    def descriptor(self, descriptor: BaseDescriptor) -> None:
        editor = self._editor()
        editor.describe(self, descriptor)
        editor.finish_unchecked_edit()

    @property
    def type_name(self) -> str:
        """The name of the layer's type, such as "Convolution2d" or "acme.Swish"."""
        return self._descriptor.type_name

    @property
    def binding_id(self) -> int | None:
        """The number of an Input or Output layer."""
        return self._descriptor.binding_id if isinstance(self._descriptor, BindingDescriptor) else None

    @property
    def computes(self) -> bool:
        """Whether it does any work: False for Input, Output and Constant layers."""
        return not isinstance(self._descriptor, (BindingDescriptor, ConstantDescriptor))

    @property
    def output(self) -> OutputSlot:
        """The output slot of a layer that has exactly one."""
        if len(self.outputs) != 1:
            raise InvalidArgumentError(f"{self} has {len(self.outputs)} outputs; pick one from `outputs`")
        (output,) = self.outputs
        return output

    @property
    def sources(self) -> list[OutputSlot | None]:
        """The tensor that each input slot reads, or None where it is not connected."""
        return [slot._source for slot in self.inputs]

    @property
    def connected_sources(self) -> list[OutputSlot]:
        """The tensors that the layer reads: `sources` without the Nones."""
        return [slot._source for slot in self.inputs if slot._source is not None]

    def source(self, slot: int | str = 0) -> OutputSlot:
        """The tensor that an input slot reads. It raises if the slot is not connected.

        Args:
            slot: The input slot's position or name.
        """
        source = self.inputs[slot]._source
        if source is None:
            raise InvalidArgumentError(f"the input {self.inputs[slot].name!r} of {self} is not connected")
        return source

    @property
    def bodies(self) -> dict[str, INetwork]:
        """The nested networks, by descriptor field."""
        return self.network._bodies_in(self._descriptor)

    @property
    def path(self) -> str:
        """The name, after those of any layers and bodies around it: `choose/then_branch/relu#1`."""
        owner = self.network.owner
        if owner is None:
            return self._name
        field = next((field for field, body in owner.bodies.items() if body is self.network), "body")
        return f"{owner.path}/{field}/{self._name}"

    def fault(self, cause: str) -> Fault:
        """Make a `Fault` that names this layer and its origin, with a `cause`."""
        return Fault(self.path, self.type_name, self.origin, cause)

    def _editor(self) -> Editor:
        if self not in self.network:
            raise InvalidArgumentError(f"{self} was removed from its network and cannot be edited")
        return self.network._editor

    def __reduce__(self) -> tuple[Any, ...]:
        """As a place in its network, which is pickled with it."""
        if self not in self.network:
            raise InvalidArgumentError(f"{self} was removed from its network and cannot be pickled")
        return _layer_in, (self.network, self.network._editor.namespace(self._descriptor).kind, self._name)

    def __str__(self) -> str:
        return f"{self.type_name} {self._name!r}"

    def __repr__(self) -> str:
        return f"<{self}>"


def _layer_in(network: INetwork, kind: str, name: str) -> Layer:
    editor = network._editor
    return next(each for each in (editor.others, editor.inputs, editor.outputs) if each.kind == kind)[name]
