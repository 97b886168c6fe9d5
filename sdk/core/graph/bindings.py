"""Keeps the inputs or the outputs of a network, with what would otherwise take a scan of them all."""

from netwright.core.errors import require
from netwright.core.graph.boundary import InputDescriptor
from netwright.core.graph.layer import Layer
from netwright.core.graph.names import NamedSequence, Namespace
from netwright.core.types.dims import names_in


class Inputs(NamedSequence[Layer]):
    """A network's Input layers, by position or name."""

    kind = "input"


class Outputs(NamedSequence[Layer]):
    """A network's Output layers, by position or name."""

    kind = "output"


class Bindings(Namespace[Layer]):
    """The Input or the Output layers by name, with their binding ids and their order."""

    def __init__(self, sequence: type[NamedSequence[Layer]]) -> None:
        super().__init__(sequence.kind)
        self._sequence = sequence
        self._holders: dict[int, int] = {}
        self._first_maybe_free = 0
        self._in_order: NamedSequence[Layer] | None = None
        self._dimension_names: frozenset[str] | None = None

    def count(self, binding_id: int, change: int) -> None:
        """Note that a layer with this binding id has come (1) or gone (-1)."""
        self._holders[binding_id] = self._holders.get(binding_id, 0) + change
        if change < 0 and 0 <= binding_id < self._first_maybe_free:
            self._first_maybe_free = binding_id
        self._in_order = self._dimension_names = None

    def free_id(self, name: str, wanted: int | None) -> int:
        """Choose a binding id for a new layer: `wanted` if it is free, and by default the lowest free one."""
        if wanted is not None:
            taken = self._holders.get(wanted)
            require(not taken, f"the {self.kind} {name!r} cannot have binding id {wanted}, which is taken")
            return wanted
        while self._holders.get(self._first_maybe_free):
            self._first_maybe_free += 1
        return self._first_maybe_free

    @property
    def in_order(self) -> NamedSequence[Layer]:
        """The layers in the order in which they were added."""
        if self._in_order is None:
            self._in_order = self._sequence(oldest_first(self))
        return self._in_order

    @property
    def dimension_names(self) -> frozenset[str]:
        """The names of the dimensions that the inputs' shapes use."""
        if self._dimension_names is None:
            infos = (d.info for layer in self.values() if isinstance(d := layer.descriptor, InputDescriptor))
            self._dimension_names = frozenset(name for info in infos for dim in info.shape for name in names_in(dim))
        return self._dimension_names


def oldest_first(namespace: Namespace[Layer]) -> list[Layer]:
    """Sort a namespace's layers by when they were made."""
    return sorted(namespace.values(), key=lambda layer: layer.guid)
