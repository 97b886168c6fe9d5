"""Every change to a network's graph and names. Each one records how to undo itself."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from netwright.core.bindings import Bindings, Inputs, Outputs
from netwright.core.boundary import BindingDescriptor, ConstantDescriptor, InputDescriptor
from netwright.core.descriptor import BaseDescriptor
from netwright.core.errors import InvalidArgumentError, ValidationError, require
from netwright.core.graph import LayerGraph
from netwright.core.inference import interchangeable, invalidate, settled
from netwright.core.journal import Journal
from netwright.core.layer import Layer
from netwright.core.metadata import copy_metadata
from netwright.core.names import Namespace
from netwright.core.origin import current_origin
from netwright.core.slots import InputSlot, Operand, OutputSlot
from netwright.core.tensor import TensorInfo, as_const_tensor

if TYPE_CHECKING:
    from netwright.core.network import INetwork


class Editor:
    """The mutable state of one `INetwork`. Types are not checked here."""

    def __init__(self, network: INetwork) -> None:
        self.network = network
        self.graph = LayerGraph()
        self.inputs, self.outputs = Bindings(Inputs), Bindings(Outputs)
        self.others: Namespace[Layer] = Namespace("layer")
        self.tensors: Namespace[OutputSlot] = Namespace("tensor")
        self.order: tuple[tuple[Layer, ...], bool] | None = None
        self.placeholders: dict[Layer, object] = {}
        """Each with what its inputs were when it was last asked to resolve."""
        self._journal = Journal()

    @property
    def journal(self) -> Journal:
        """The outermost network's, so that its transactions cover edits to bodies."""
        owner = self.network.owner
        return owner.network._editor.journal if owner else self._journal

    def namespace(self, descriptor: BaseDescriptor) -> Namespace[Layer]:
        return self._bindings(descriptor) if isinstance(descriptor, BindingDescriptor) else self.others

    def add(self, descriptor: BaseDescriptor, inputs: Sequence[Operand | None], name: str | None, origin: str) -> Layer:
        namespace = self.namespace(descriptor)
        if name is not None:
            namespace.check_free(name)
        layer = Layer(self.network, descriptor, len(inputs), origin)
        layer._descriptor = self.network._with_own_bodies(descriptor, layer)
        layer._name, layer._is_named = name or namespace.numbered(descriptor.default_name()), bool(name)
        self._attach(layer)
        if isinstance(descriptor, InputDescriptor):
            holder = self.tensors.get(layer.name)
            if holder is layer.output or not (holder and holder._is_named):
                self.name_tensor(layer.output, layer.name)
        # Slots come first, because numbers take their type from them.
        for slot, value in zip(layer.inputs, inputs, strict=False):
            if isinstance(value, OutputSlot):
                self._check_own(value)
                self.link(slot, value)
        for slot, value in zip(layer.inputs, inputs, strict=False):
            if value is not None and not isinstance(value, OutputSlot):
                self.connect(slot, value, origin)
        return layer

    def add_copy(self, original: Layer, descriptor: BaseDescriptor) -> Layer:
        """An unconnected layer with the names and history of `original`, as far as they are free."""
        layer = Layer(self.network, descriptor, len(original.inputs), original.origin)
        layer._descriptor = self.network._with_own_bodies(descriptor, layer)
        layer._name, layer._is_named = original.name, original._is_named
        layer.provenance, layer.metadata = original.provenance, copy_metadata(original.metadata)
        for slot, original_slot in zip(layer.outputs, original.outputs, strict=True):
            slot._name, slot._is_named = original_slot.name, original_slot._is_named
        self._attach(layer)
        return layer

    def remove(self, layer: Layer) -> None:
        for slot in [*layer.inputs, *(consumer for output in layer.outputs for consumer in output.consumers)]:
            self.link(slot, None, retype=slot.layer is not layer)
        self._detach(layer)

    def connect(self, slot: InputSlot, source: Operand, origin: str | None = None) -> None:
        with self.journal:
            if isinstance(source, OutputSlot):
                self._check_own(source)
                self.link(slot, source)
                return
            tensor = as_const_tensor(source, self._type_beside(slot))
            old, name = slot.source, f"{slot.layer.name}.{slot.name}"
            if old and old.const_tensor is not None and old.sole_consumer:
                self.remove(old.layer)
                name = old.layer.name
            constant = self.add(
                ConstantDescriptor(tensor=tensor), (), self.others.unique(name), origin or current_origin()
            )
            constant._is_named = False
            if old and old.layer not in self.graph:
                self.name_tensor(constant.output, old.name)
            self.link(slot, constant.output)

    def link(self, slot: InputSlot, source: OutputSlot | None, retype: bool = True) -> None:
        old = slot.source
        if old is source:
            return
        self.graph.set_source(slot, source)
        if retype and not slot.layer._inferred.stale and not interchangeable(old, source):
            invalidate(slot.layer)
        self.order = None
        self.journal.record(lambda: self.link(slot, old))

    def describe(self, layer: Layer, descriptor: BaseDescriptor) -> None:
        require(isinstance(descriptor, BaseDescriptor), f"{layer} needs a descriptor, not {descriptor!r:.80}")
        if (
            self.namespace(descriptor) is not self.namespace(layer.descriptor)
            or descriptor.input_slots != layer.descriptor.input_slots
            or len(descriptor.output_names()) != len(layer.outputs)
        ):
            raise InvalidArgumentError(
                f"{layer} cannot become this {descriptor.type_name}, which has other slots; add a new layer"
            )
        self._set_descriptor(layer, self.network._with_own_bodies(descriptor, layer))

    def resolve_placeholders(self) -> None:
        """Replace the placeholders that the edits so far have let become layers. Call it in a transaction."""
        if self.placeholders:
            from netwright.core.placeholders import resolve_placeholders  # it is built on the whole core

            resolve_placeholders(self.network)

    def finish_unchecked_edit(self) -> None:
        """After a lone `connect` or a new descriptor, which raise for no fault: a placeholder that has one stays."""
        if self.placeholders and not self.journal.is_open:
            with suppress(ValidationError), self.journal:
                self.resolve_placeholders()

    def name_layer(self, layer: Layer, name: str) -> None:
        """Tensors that have only their default names follow."""
        if name != layer.name:
            self.namespace(layer.descriptor).check_free(name)
        self._set_layer_name(layer, name, is_named=True)
        for slot in layer.outputs:
            if not slot._is_named and slot.name != (default := _default_tensor_name(slot)):
                self._set_tensor_name(slot, self.tensors.unique(default), is_named=False)

    def name_tensor(self, slot: OutputSlot, name: str) -> None:
        """A tensor that only has `name` by default gives it up."""
        holder = self.tensors.get(name)
        if holder and holder is not slot and not holder._is_named:
            self._set_tensor_name(holder, self.tensors.numbered(name), is_named=False)
        if name != slot.name:
            self.tensors.check_free(name)
        self._set_tensor_name(slot, name, is_named=True)

    def _check_own(self, source: OutputSlot) -> None:
        if source.network is not self.network:
            raise InvalidArgumentError(
                f"the tensor {source.name!r} belongs to another network. A copy, an optimized network and a "
                "body each have their own: look it up with `network.tensor(name)`, or pass it as an input"
            )
        if source.layer not in self.graph:
            require(source.const_tensor is not None, f"{source.layer} was removed from the network")
            self._attach(source.layer)

    def _type_beside(self, slot: InputSlot) -> TensorInfo | None:
        """The type that numbers take: that of the layer's first floating input, or else its first."""
        first = None
        for other in slot.layer.inputs:
            if (source := other.source) and (infos := settled(source.layer).infos):
                if infos[source.index].data_type.is_float:
                    return infos[source.index]
                first = first or infos[source.index]
        return first

    def _attach(self, layer: Layer) -> None:
        namespace = self.namespace(layer.descriptor)
        layer._name = namespace.unique(layer.name)
        namespace[layer.name] = layer
        for slot in layer.outputs:
            slot._name = self.tensors.unique(slot.name or _default_tensor_name(slot))
            self.tensors[slot.name] = slot
        self.graph.add_node(layer)
        self._count(layer, layer.descriptor, 1)
        self.journal.record(lambda: self._detach(layer))

    def _detach(self, layer: Layer) -> None:
        del self.namespace(layer.descriptor)[layer.name]
        for slot in layer.outputs:
            del self.tensors[slot.name]
        self.graph.remove_node(layer)
        self._count(layer, layer.descriptor, -1)
        self.journal.record(lambda: self._attach(layer))

    def _bindings(self, descriptor: BindingDescriptor) -> Bindings:
        return self.inputs if isinstance(descriptor, InputDescriptor) else self.outputs

    def _count(self, layer: Layer, descriptor: BaseDescriptor, change: int) -> None:
        """The layer has come (1) or gone (-1) with this descriptor."""
        self.order = None
        if descriptor._is_placeholder and change > 0:
            self.placeholders[layer] = None
        elif descriptor._is_placeholder:
            del self.placeholders[layer]
        if isinstance(descriptor, BindingDescriptor):
            self._bindings(descriptor).count(descriptor.binding_id, change)
            if self.network.owner:
                invalidate(self.network.owner)

    def _set_descriptor(self, layer: Layer, descriptor: BaseDescriptor) -> None:
        old, layer._descriptor = layer.descriptor, descriptor
        invalidate(layer)
        self._count(layer, old, -1)
        self._count(layer, descriptor, 1)
        self.journal.record(lambda: self._set_descriptor(layer, old))

    def _set_layer_name(self, layer: Layer, name: str, is_named: bool) -> None:
        old, namespace = (layer.name, layer._is_named), self.namespace(layer.descriptor)
        namespace[name] = namespace.pop(layer.name)
        layer._name, layer._is_named = name, is_named
        self.journal.record(lambda: self._set_layer_name(layer, *old))

    def _set_tensor_name(self, slot: OutputSlot, name: str, is_named: bool) -> None:
        old = slot.name, slot._is_named
        self.tensors[name] = self.tensors.pop(slot.name)
        slot._name, slot._is_named = name, is_named
        self.journal.record(lambda: self._set_tensor_name(slot, *old))


def _default_tensor_name(slot: OutputSlot) -> str:
    return slot.layer.name if len(slot.layer.outputs) == 1 else f"{slot.layer.name}:{slot.index}"
