"""Copies part of a network into one of its own."""

from collections.abc import Callable, Iterable, Mapping

from netwright.core.graph.boundary import InputDescriptor
from netwright.core.graph.layer import Layer
from netwright.core.graph.metadata import inherit_metadata
from netwright.core.graph.network import INetwork
from netwright.core.graph.slots import OutputSlot


class Region:
    """A new network of the layers behind `results`, back to the tensors for which `is_input` holds or to inputs."""

    def __init__(
        self,
        results: Iterable[OutputSlot],
        is_input: Callable[[OutputSlot], bool],
        names: Mapping[OutputSlot, str] | None = None,
    ) -> None:
        """`names` says what inputs are called. By default they have the names of their tensors."""
        self.network = INetwork()
        self.copies: dict[OutputSlot, OutputSlot] = {}
        """By the original tensor."""
        self.inputs: dict[str, OutputSlot] = {}
        """The original tensor behind each input, by the name of that."""
        self._is_input, self._names = is_input, names or {}
        for tensor in results:
            self.copy_of(tensor)

    def copy_of(self, tensor: OutputSlot) -> OutputSlot:
        """The copy of `tensor`. It is added with whatever it needs, unless it is there."""
        pending = [tensor]
        while pending:
            wanted = pending.pop()
            if wanted in self.copies:
                continue
            if isinstance(wanted.layer.descriptor, InputDescriptor) or self._is_input(wanted):
                self._add_input(wanted)
            elif missing := [source for source in wanted.layer.connected_sources if source not in self.copies]:
                pending += [wanted, *reversed(missing)]
            else:
                self.add_layer(wanted.layer)
        return self.copies[tensor]

    def _add_input(self, tensor: OutputSlot) -> None:
        is_own = isinstance(own := tensor.layer.descriptor, InputDescriptor)
        name = self.network._editor.inputs.unique(self._names.get(tensor, tensor.layer.name if is_own else tensor.name))
        default = own.default if isinstance(own, InputDescriptor) else None
        descriptor = InputDescriptor(info=tensor.info, default=default, binding_id=len(self.inputs))
        layer = self.network.add_layer(descriptor, name=name)
        inherit_metadata([layer], [tensor.layer] if is_own else [])
        self.inputs[name], self.copies[tensor] = tensor, layer.output

    def add_layer(self, layer: Layer) -> None:
        """Copy a layer whose sources have been copied."""
        copy = self.network._editor.add_copy(layer, layer.descriptor)
        for slot, source in zip(copy.inputs, layer.sources, strict=True):
            self.network._editor.link(slot, None if source is None else self.copies[source])
        for original, output in zip(layer.outputs, copy.outputs, strict=True):
            if not self._is_input(original):
                self.copies[original] = output
