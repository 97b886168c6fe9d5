"""Makes every change to a network's graph and names. Each change records how to undo itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from netwright.core.errors import InvalidArgumentError, ValidationError, require
from netwright.core.graph.bindings import Bindings, Inputs, Outputs, oldest_first
from netwright.core.graph.boundary import BindingDescriptor, ConstantDescriptor, DimensionSource, InputDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.inference import Inferred, interchangeable, invalidate, settled
from netwright.core.graph.journal import Journal
from netwright.core.graph.layer import Layer
from netwright.core.graph.layer_graph import LayerGraph
from netwright.core.graph.metadata import copy_metadata
from netwright.core.graph.names import Namespace
from netwright.core.graph.slots import InputSlot, Operand, OutputSlot
from netwright.core.origin import current_origin
from netwright.core.types.tensor import ConstTensor, TensorInfo, as_const_tensor

if TYPE_CHECKING:
    from netwright.core.graph.network import INetwork


class Editor:
    """The mutable state of one `INetwork`. Types are not checked here."""

    def __init__(self, network: INetwork) -> None:
        self.network = network
        self.graph = LayerGraph()
        self.inputs, self.outputs = Bindings(Inputs), Bindings(Outputs)
        self.others: Namespace[Layer] = Namespace("layer")
        self.tensors: Namespace[OutputSlot] = Namespace("tensor")
        self.has_open_edit = False
        self.prefix = ""
        """What the names of new layers start with: the open scopes, each with a slash after it."""
        self.placeholders: dict[Layer, object] = {}
        """Each with what its inputs were when it was last asked to resolve."""
        self.state_dimensions: Counter[str] = Counter()
        """The names of the sizes that variables give, each with its number of layers."""
        self._journal = Journal()
        self._order: tuple[tuple[Layer, ...], bool] | None = None

    @property
    def outermost(self) -> Editor:
        """The editor of the network that this one is a body of, at any depth; or else this one."""
        owner = self.network.owner
        return owner.network._editor.outermost if owner else self

    @property
    def journal(self) -> Journal:
        """The outermost network's, so that its transactions cover edits to bodies."""
        return self.outermost._journal

    @property
    def in_edit(self) -> bool:
        """Whether `edit()` is open here or in a network around this one, so that checks wait for its end."""
        owner = self.network.owner
        return self.has_open_edit or (owner is not None and owner.network._editor.in_edit)

    def order(self) -> tuple[tuple[Layer, ...], bool]:
        """The layers in the best order there is, and whether there is a cycle."""
        if self._order is None:
            others = oldest_first(self.others)
            waiting = {layer for layer in others if not layer.computes and layer.output.is_used}
            roots = [*self.inputs.in_order, *others, *self.outputs.in_order]
            ordered, cyclic = self.graph.producers_first(roots, lambda layer: layer not in waiting)
            # A Constant goes just before its first consumer, however old it is. A copy has the same order.
            layers = []
            for layer in ordered:
                constants = [each for each in dict.fromkeys(self.graph.producers_of(layer)) if each in waiting]
                waiting.difference_update(constants)
                layers += [*constants, layer]
            self._order = tuple(layers), cyclic
        return self._order

    def namespace(self, descriptor: BaseDescriptor) -> Namespace[Layer]:
        """Where layers with this descriptor have their names: among the inputs, the outputs or the others."""
        return self._bindings(descriptor) if isinstance(descriptor, BindingDescriptor) else self.others

    @contextmanager
    def prefixing(self, prefix: str) -> Iterator[None]:
        """Have another `prefix` meanwhile."""
        outer, self.prefix = self.prefix, prefix
        try:
            yield
        finally:
            self.prefix = outer

    @contextmanager
    def nested_scope(self, name: str) -> Iterator[None]:
        """Add a scope to the `prefix` that there is as the block starts."""
        with self.prefixing(f"{self.prefix}{name}/"):
            yield

    def add(self, descriptor: BaseDescriptor, inputs: Sequence[Operand | None], name: str | None, origin: str) -> Layer:
        """Add a layer and connect its inputs. Arrays and numbers among them become Constant layers.

        `name` is the whole name. One that is made up starts with `prefix`.
        """
        namespace = self.namespace(descriptor)
        if name is not None:
            namespace.check_free(name)
        layer = Layer(self.network, descriptor, len(inputs), origin)
        layer._descriptor = self.network._with_own_bodies(descriptor, layer)
        layer._name, layer.is_named = name or namespace.numbered(self.prefix + descriptor.default_name()), bool(name)
        self._attach(layer)
        if isinstance(descriptor, InputDescriptor):
            holder = self.tensors.get(layer.name)
            if holder is layer.output or not (holder is not None and holder.is_named):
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

    def add_copy(self, original: Layer, descriptor: BaseDescriptor, input_count: int | None = None) -> Layer:
        """Add an unconnected layer with the names and history of `original`, as far as the names are free."""
        layer = Layer(self.network, descriptor, input_count or len(original.inputs), original.origin)
        layer._descriptor = self.network._with_own_bodies(descriptor, layer)
        layer._name, layer.is_named = original.name, original.is_named
        layer.provenance, layer.metadata = original.provenance, copy_metadata(original.metadata)
        for slot, original_slot in zip(layer.outputs, original.outputs, strict=True):
            slot._name, slot.is_named = original_slot.name, original_slot.is_named
        self._attach(layer)
        return layer

    def add_tap(self, descriptor: BaseDescriptor, info: TensorInfo, origin: str) -> OutputSlot:
        """Add a layer without inputs whose type is known already, as a patch does for each tensor that it reads."""
        layer = self.add(descriptor, (), None, origin)
        layer._inferred = Inferred((info,), stale=False, sound=True)
        return layer.output

    def remove(self, layer: Layer) -> None:
        """Disconnect a layer on both sides, and remove it."""
        for slot in [*layer.inputs, *(consumer for output in layer.outputs for consumer in output.consumers)]:
            self.link(slot, None, retype=slot.layer is not layer)
        self._detach(layer)

    def connect(self, slot: InputSlot, source: Operand, origin: str | None = None) -> None:
        """Connect `slot` to a tensor, or to a new Constant, which replaces one that nothing else reads."""
        with self.journal:
            if isinstance(source, OutputSlot):
                self._check_own(source)
                self.link(slot, source)
                return
            tensor = as_const_tensor(source, self._type_beside(slot))
            if tensor is not source and slot.const_tensor:
                tensor = _quantized_like(tensor, slot.const_tensor, slot)
            old, name = slot.source, f"{slot.layer.name}.{slot.name}"
            if old is not None and old.const_tensor is not None and old.sole_consumer:
                self.remove(old.layer)
                name = old.layer.name
            constant = self.add(
                ConstantDescriptor(tensor=tensor), (), self.others.unique(name), origin or current_origin()
            )
            constant.is_named = False
            if old is not None and old.layer not in self.graph:
                self.name_tensor(constant.output, old.name)
            self.link(slot, constant.output)

    def link(self, slot: InputSlot, source: OutputSlot | None, retype: bool = True) -> None:
        """Set the source of `slot`, with no checks. With `retype`, the types downstream are marked as stale."""
        old = slot.source
        if old is source:
            return
        self.graph.set_source(slot, source)
        if retype and not slot.layer._inferred.stale and not interchangeable(old, source):
            invalidate(slot.layer)
        self._order = None
        self.journal.record(lambda: self.link(slot, old))

    def describe(self, layer: Layer, descriptor: BaseDescriptor) -> None:
        """Give a layer another descriptor with the same slots."""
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

    def resolve_placeholders(self, *, in_bodies: bool = False) -> None:
        """Replace the placeholders that the edits so far have let become layers. Call it in a transaction."""
        if self.placeholders:
            from netwright.core.graph.placeholders import resolve_placeholders  # it is built on the whole core

            resolve_placeholders(self.network)
        if in_bodies:
            for body in [body for layer in self.graph for body in layer.bodies.values()]:
                body._editor.resolve_placeholders(in_bodies=True)

    def finish_unchecked_edit(self) -> None:
        """Resolve placeholders after a lone `connect` or a new descriptor. Like those, it raises for no fault."""
        if self.placeholders and not self.journal.is_open:
            with suppress(ValidationError), self.journal:
                self.resolve_placeholders()

    def name_layer(self, layer: Layer, name: str) -> None:
        """Rename a layer. Its tensors follow if they have only their default names."""
        if name != layer.name:
            self.namespace(layer.descriptor).check_free(name)
        self.set_layer_name(layer, name, is_named=True)
        for slot in layer.outputs:
            if not slot.is_named and slot.name != (default := _default_tensor_name(slot)):
                self._set_tensor_name(slot, self.tensors.unique(default), is_named=False)

    def name_tensor(self, slot: OutputSlot, name: str) -> None:
        """Rename a tensor. Another that has `name` only by default gives it up."""
        holder = self.tensors.get(name)
        if holder is not None and holder is not slot and not holder.is_named:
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
            if (source := other.source) is not None and (infos := settled(source.layer).infos):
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
        """Update the indexes for a layer that has come (1) or gone (-1) with this descriptor."""
        self._order = None
        if descriptor.is_placeholder and change > 0:
            self.placeholders[layer] = None
        elif descriptor.is_placeholder:
            del self.placeholders[layer]
        if isinstance(descriptor, DimensionSource) and descriptor.dimension:
            self.state_dimensions += Counter({descriptor.dimension: change})  # which drops a count of 0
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

    def set_layer_name(self, layer: Layer, name: str, is_named: bool) -> None:
        """Rename a layer to a free name, and leave its tensors' names as they are."""
        old, namespace = (layer.name, layer.is_named), self.namespace(layer.descriptor)
        namespace[name] = namespace.pop(layer.name)
        layer._name, layer.is_named = name, is_named
        self.journal.record(lambda: self.set_layer_name(layer, *old))

    def _set_tensor_name(self, slot: OutputSlot, name: str, is_named: bool) -> None:
        old = slot.name, slot.is_named
        self.tensors[name] = self.tensors.pop(slot.name)
        slot._name, slot.is_named = name, is_named
        self.journal.record(lambda: self._set_tensor_name(slot, *old))


def editor_of(network: INetwork) -> Editor:
    """The unchecked side of a network, for Netwright's own strategies and readers."""
    return network._editor


def any_order(network: INetwork) -> tuple[Layer, ...]:
    """The layers as `network.layers` has them, but in the best order there is if a cycle rules that out."""
    return network._editor.order()[0]


def _default_tensor_name(slot: OutputSlot) -> str:
    return slot.layer.name if len(slot.layer.outputs) == 1 else f"{slot.layer.name}:{slot.index}"


def _quantized_like(new: ConstTensor, old: ConstTensor, slot: InputSlot) -> ConstTensor:
    """Give an array of stored integers the scale of the constant that it replaces, of which it is usually a slice."""
    if not old.info.quantization or new.info.data_type is not old.info.data_type:
        return new
    require(
        old.info.quantization.axis is None,
        f"the input {slot.name!r} of {slot.layer} has a scale for each channel, which an array would lose; "
        "connect a ConstTensor, such as a slice of the slot's `const_tensor`",
    )
    return ConstTensor(new.array, old.info.quantization)
