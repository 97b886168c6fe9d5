"""Keeps the tensors of the network, or of the body of an If, that is being read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import attrs

from netwright.core import INetwork, Layer, OutputSlot, require
from netwright.formats.armnn.reading.branching import Branching, Conditions
from netwright.formats.armnn.reading.source import Port, Source
from netwright.formats.armnn.reading.tensors import StoredTensor
from netwright.formats.common.errors import reading_part


@attrs.define
class Scope(ABC):
    """The tensors of one network while layers are added to it.

    This is what a node can see of its surroundings. `GraphReader` adds the reading itself.
    """

    source: Source
    branching: Branching
    network: INetwork
    assumed: Conditions = frozenset()
    """What holds whenever `network` runs."""
    values: dict[Port, OutputSlot] = attrs.field(init=False, factory=dict)
    _named: set[Layer] = attrs.field(init=False, factory=set)

    def slot(self, port: Port) -> OutputSlot:
        """Return the slot that a tensor of the file has become.

        A Constant is added when it is first read, since converters may want its data in another order.
        """
        entry = self.source.entries[port[0]]
        if port not in self.values and entry.kind == "Constant":
            with reading_part(self.source.path, entry.label):
                stored = StoredTensor.of(entry.record.input, port in self.source.biases, entry.infos[0])
                self.values[port] = self.network.add_constant(stored.tensor())
                self._name(self.values[port].layer, entry.name)
        require(port in self.values, f"it reads {entry.label}, which is not listed among the inputs")
        return self.values[port]

    def _name(self, layer: Layer, name: str) -> None:
        if name and name != layer.name and layer not in self._named:
            layer.name = self.network.unique_name(name)
        self._named.add(layer)

    @abstractmethod
    def read_branch(self, result: Port, condition: tuple[Port, bool], taken: Sequence[Port]) -> INetwork:
        """Build a body that computes `result` from the tensors `taken`, given that `condition` holds."""
