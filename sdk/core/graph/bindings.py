"""The inputs or the outputs of a network, with what would otherwise take a scan of them all."""

from netwright.core.errors import require
from netwright.core.graph.boundary import InputDescriptor
from netwright.core.graph.layer import Layer
from netwright.core.graph.names import NamedSequence, Namespace
from netwright.core.types.dims import names_in


class Inputs(NamedSequence[Layer]):
    kind = "input"


class Outputs(NamedSequence[Layer]):
    kind = "output"


class Bindings(Namespace[Layer]):
    """The editor reports each layer that comes or goes through `count`."""

    def __init__(self, sequence: type[NamedSequence[Layer]]) -> None:
        super().__init__(sequence.kind)
        self._sequence = sequence
        self._holders: dict[int, int] = {}
        self._first_maybe_free = 0
        self._in_order: NamedSequence[Layer] | None = None
        self._dimension_names: frozenset[str] | None = None

    def count(self, binding_id: int, change: int) -> None:
        self._holders[binding_id] = self._holders.get(binding_id, 0) + change
        if change < 0 and 0 <= binding_id < self._first_maybe_free:
            self._first_maybe_free = binding_id
        self._in_order = self._dimension_names = None

    def free_id(self, name: str, wanted: int | None) -> int:
        """`wanted` if it is free, and by default the lowest free binding id."""
        if wanted is not None:
            taken = self._holders.get(wanted)
            require(not taken, f"the {self.kind} {name!r} cannot have binding id {wanted}, which is taken")
            return wanted
        while self._holders.get(self._first_maybe_free):
            self._first_maybe_free += 1
        return self._first_maybe_free

    @property
    def in_order(self) -> NamedSequence[Layer]:
        if self._in_order is None:
            self._in_order = self._sequence(oldest_first(self))
        return self._in_order

    @property
    def dimension_names(self) -> frozenset[str]:
        """Those that the inputs' shapes use."""
        if self._dimension_names is None:
            infos = (d.info for layer in self.values() if isinstance(d := layer.descriptor, InputDescriptor))
            self._dimension_names = frozenset(name for info in infos for dim in info.shape for name in names_in(dim))
        return self._dimension_names


def oldest_first(namespace: Namespace[Layer]) -> list[Layer]:
    return sorted(namespace.values(), key=lambda layer: layer.guid)
