"""The strategy behind every writer of another project's format."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from netwright.core import Array, BaseDescriptor, INetwork, IStrategy, Layer, RoundingWarning, UnsupportedError, require
from netwright.core.errors import bulleted
from netwright.core.files import PathLike
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.traversal import bodies_first
from netwright.core.origin import warn
from netwright.formats.common.conversion import Refusal
from netwright.strategies.decompositions.registry import Decompositions
from netwright.strategies.editing.connections import rewire
from netwright.strategies.editing.states import CarriedState, state_to_io
from netwright.strategies.legalizer import Decomposer, stock_decompositions
from netwright.strategies.validator import Validator
from netwright.strategies.working_copy import WorkingCopy

_MOST_NAMED = 5
_SURROGATE = re.compile("[\ud800-\udfff]")


class Writer(IStrategy):
    """Saves a valid network to `path`, atomically; the same network gives the same bytes. Returns the path.

    Layers that the format lacks are expanded on a private copy. If some cannot be, one error lists them all.
    A subclass can change what is saved for a layer by passing another descriptor to `execute_strategy`.
    """

    progress_label = "Converting"
    _format: str
    """Its name in messages."""
    _rewrites: ClassVar[Decompositions]
    _floats_round_otherwise: ClassVar[bool] = True
    """False for a format in which floats between Dequantize and Quantize are the way to say a quantized layer."""
    _holds_signatures: ClassVar[bool] = False
    """Whether the format has room for a network's `other_signatures`."""
    _holds_state: ClassVar[bool] = False
    _holds_initial_state: ClassVar[bool] = False
    """Whether a format without state can at least record how the inputs that stand for it start."""
    _holds_defaults: ClassVar[bool] = False
    """Whether the format has inputs that a run may leave out."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.carried: list[CarriedState] = []
        """The variables that have become inputs and outputs, in a format without state."""

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator(), nested=True)
        has_outputs = network.outputs or network.other_signatures  # one signature may only assign variables
        require(has_outputs, f"{self.path}: the network has no outputs; call `add_output`")
        names = (name for each in bodies_first(network.layers) for name in (each.name, *(s.name for s in each.outputs)))
        if broken := next(filter(_SURROGATE.search, (network.name, *names)), None):
            raise UnsupportedError(f"{self.path}: the name {broken!r} cannot be written as UTF-8; choose another")
        if network.other_signatures and not self._holds_signatures:
            raise UnsupportedError(
                f"{self.path}: {self._format} holds one network, so the signatures {list(network.other_signatures)} "
                "would be lost; pick one with `load(path, signature=...)` or --signature, or save as .tflite or .nw"
            )
        self._working = WorkingCopy(network)
        self._network = self._working.network
        self._needed = _needed_layers(network)
        self._decomposer = self._new_decomposer()
        self._rounded_otherwise: list[str] = []
        self._frozen = [] if self._holds_defaults else _freeze_defaults(self._network)
        self.carried = [] if self._holds_state else self._state_as_io()
        copies = set(self._working.copies.values())
        self._unvisited = [layer for layer in self._network.layers if layer not in copies]

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, layer.descriptor, constants, name, binding_id)
        if (copy := self._working.visit(layer, descriptor)) is None:
            return  # a body is written with the layer that holds it
        needed, known = bodies_first([copy]) if layer in self._needed else [], len(self._decomposer.requantized)
        differing = [each.path for each in needed if not self._keeps_rounding(each)]
        self._decomposer.legalize([copy])
        if needed and not differing and self._floats_round_otherwise and self._decomposer.requantized[known:]:
            differing = [name]
        self._rounded_otherwise += differing

    def finish_strategy(self) -> Path:
        self._working.validate_changes()
        self._decomposer.legalize(self._unvisited)
        if faults := self._decomposer.faults:
            heading = f"{self.path}: {self._format} cannot express {len(faults)} layer(s)"
            raise UnsupportedError(bulleted(f"{heading}; replace them, or save as .nw:", faults))
        try:
            self._write(self._network, [layer for layer in self._decomposer.added if layer in layer.network])
        except Refusal as refusal:
            raise UnsupportedError(f"{self.path}: {self._format} cannot express the network: {refusal}") from None
        self._network.release_weights()
        if names := self._rounded_otherwise:
            cause = f"{self._format} rounds {len(names)} quantized layer(s) in another way"
            self._warn(f"{cause}, so their integers may differ: {_listed(names)}", RoundingWarning)
        if self._frozen:
            self._warn(f"{self._format} has no optional inputs, so these keep their defaults: {_listed(self._frozen)}")
        if self.carried:
            inputs, outputs = [each.input for each in self.carried], [each.output for each in self.carried]
            first = "zeros" if all(each.starts_at_zero for each in self.carried) else "their initial values"
            self._warn(
                f"{self._format} keeps nothing between runs, so the state is now the last inputs, {_listed(inputs)}. "
                f"Give them {first}, and then the previous run's last outputs, {_listed(outputs)}"
            )
        return self.path

    def _state_as_io(self) -> list[CarriedState]:
        try:
            carried = state_to_io(self._network)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.path}: {self._format} keeps nothing between runs: {error}") from None
        if not self._holds_initial_state and (lost := [each.variable for each in carried if not each.starts_at_zero]):
            raise UnsupportedError(
                f"{self.path}: {self._format} has no place for the initial value of {_listed(lost)}; start from zeros, "
                "or read the state from an input and write it to an output"
            )
        return carried

    def _warn(self, message: str, category: type[Warning] = UserWarning) -> None:
        warn(f"{self.path}: {message}", category)

    def _new_decomposer(self) -> Decomposer:
        """Make one that tries the format's own rewrites before the stock decompositions."""
        return Decomposer(self._refusal, lambda each: [*self._rewrites.matching(each), *stock_decompositions(each)])

    def _refusal(self, layer: Layer) -> str | None:
        try:
            self._rehearse(layer)
        except Refusal as refusal:
            return str(refusal)
        return None

    @abstractmethod
    def _rehearse(self, layer: Layer) -> None:
        """Write any one layer where nobody sees it, or raise `Refusal`. It may belong to a patch. Copy no weights."""

    @abstractmethod
    def _keeps_rounding(self, layer: Layer) -> bool:
        """Whether the format's runtime turns this layer's real results into the same integers."""

    @abstractmethod
    def _write(self, network: INetwork, added: Sequence[Layer]) -> None:
        """Save a private network, none of whose layers is refused. `added` are those that expansion made."""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMED])) + ", ..." * (len(names) > _MOST_NAMED)


def _freeze_defaults(network: INetwork) -> list[str]:
    """Make constants of the inputs that have defaults, and return their names."""
    defaults = network.input_defaults
    for name, default in defaults.items():
        rewire(network, network.inputs[name].output, network.add_constant(default))
        network.remove_layer(network.inputs[name])
    return list(defaults)


def _needed_layers(network: INetwork) -> set[Layer]:
    """Those that an output or a state depends on."""
    needed: set[Layer] = set()
    for layer in reversed(network.layers):
        if not layer.outputs or layer in needed:
            needed.update([layer], (source.layer for source in layer.connected_sources))
    return needed
