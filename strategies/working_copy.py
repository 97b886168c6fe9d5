"""Keeps the private copy of a network on which the stock strategies that change one do their work."""

from netwright.core import BaseDescriptor, INetwork, InvalidArgumentError, Layer
from netwright.strategies.validator import Validator


class WorkingCopy:
    """A copy of the visited network, whose layers take the descriptors that a subclass passes on for them."""

    def __init__(self, original: INetwork) -> None:
        self.network = original.copy()
        self.copies = dict(zip(original.layers, self.network.layers, strict=True))
        self._copied = {layer: layer.descriptor for layer in self.copies}
        """The descriptors as they were copied, until each is visited: they hold weights."""
        self._is_changed = False

    def visit(self, layer: Layer, descriptor: BaseDescriptor) -> Layer | None:
        """Give the copy of `layer` this descriptor, and return it. None if it is in a body, or has left the copy."""
        copy = self.copies.get(layer)
        is_there = copy is not None and copy in self.network
        if descriptor is not self._copied.pop(layer, layer.descriptor):
            if copy is None:
                remedy = "pass a descriptor with the changed body for the layer that holds it"
                raise InvalidArgumentError(f"{layer.path!r} is in a body, and cannot be changed on its own; {remedy}")
            if is_there:
                copy.descriptor, self._is_changed = descriptor, True
        return copy if is_there else None

    def validate_changes(self) -> None:
        """Raise a `ValidationError` if the descriptors that were passed on do not fit together."""
        if self._is_changed:
            self.network.execute_strategy(Validator())
