"""Does what the ONNX, TFLite and Arm NN writers share: checks a network, and fits a copy of it to the format."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import attrs

from netwright.core import Array, BaseDescriptor, INetwork, IStrategy, Layer, RoundingWarning, UnsupportedError, require
from netwright.core.errors import bulleted
from netwright.core.files import MemoryFile, ModelFile, PathLike, model_file
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.traversal import bodies_first
from netwright.core.origin import warn
from netwright.formats.common.conversion import Refusal
from netwright.strategies.decompositions.registry import Decomposition, Decompositions
from netwright.strategies.editing.connections import freeze_defaults
from netwright.strategies.editing.states import CarriedState, state_to_io
from netwright.strategies.legalizer import Decomposer, stock_decompositions
from netwright.strategies.validator import Validator
from netwright.strategies.working_copy import WorkingCopy

_MOST_NAMED = 5
_SURROGATE = re.compile("[\ud800-\udfff]")


@attrs.frozen
class TargetFormat:
    """What a writer must know about the format that it writes."""

    name: str
    """As messages show it."""
    decompositions: Decompositions
    """The format's own decompositions, which are tried before the stock ones."""
    first_choices: Sequence[Decomposition] = ()
    """Those that are tried before even these, on every refused layer."""
    quantizes_through_floats: bool = False
    """Whether floats between a Dequantize and a Quantize give the same integers as its own quantized layers."""
    has_quantized_layers: bool = True
    """Whether it has any other form for them. If so, a warning names those that are written in floats."""
    has_signatures: bool = False
    """Whether it has room for a network's `other_signatures`."""
    has_state: bool = False
    """Whether it keeps variables between runs. If not, each becomes an input and an output."""
    has_initial_state: bool = False
    """Whether it can record the first value of an input that stands for a variable."""
    has_optional_inputs: bool = False
    """Whether it has inputs that a run may leave out. If not, their defaults become constants."""
    has_undeclared_inputs: bool = False
    """Whether it can give an input back a type that Netwright lacks, such as strings."""


class Writer(IStrategy):
    """Saves a valid network to `path`, atomically, and returns the path. The same network gives the same bytes.

    Layers that the format lacks are decomposed on a private copy. If some cannot be, one error lists them all.
    A subclass can change what is saved for a layer by passing another descriptor to `execute_strategy`.
    Each format sets `target`, and implements `dry_run`, `keeps_rounding` and `write`.
    """

    progress_label = "Converting"
    needs_producers_first = True
    target: TargetFormat

    def __init__(self, path: PathLike | MemoryFile) -> None:
        self.path = model_file(path)
        self.carried: list[CarriedState] = []
        """The variables that have become inputs and outputs, in a format without state."""

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator(), nested=True)
        has_outputs = network.outputs or network.other_signatures  # one signature may only assign variables
        require(has_outputs, f"{self.path}: the network has no outputs; call `add_output`")
        names = (name for each in bodies_first(network.layers) for name in (each.name, *(s.name for s in each.outputs)))
        if broken := next(filter(_SURROGATE.search, (network.name, *names)), None):
            raise UnsupportedError(f"{self.path}: the name {broken!r} cannot be written as UTF-8; choose another")
        if network.other_signatures and not self.target.has_signatures:
            raise UnsupportedError(
                f"{self.path}: {self.target.name} holds one network, so the signatures "
                f"{list(network.other_signatures)} would be lost; "
                "pick one with `load(path, signature=...)` or --signature, or save as .tflite or .nw"
            )
        lacking = [name for name, info in network.input_infos.items() if not info.is_declared]
        if lacking and not self.target.has_undeclared_inputs:
            raise UnsupportedError(
                f"{self.path}: the input {lacking[0]!r} has a type that Netwright lacks, such as strings; cut it away"
            )
        self._working = WorkingCopy(network)
        self.network = self._working.network
        """The private copy that is fitted to the format."""
        self._needed = _needed_layers(network)
        self.decomposer = self.new_decomposer()
        self._rounded_otherwise: list[str] = []
        self._in_floats: list[str] = []
        self._frozen = [] if self.target.has_optional_inputs else freeze_defaults(self.network)
        self.carried = [] if self.target.has_state else self._state_as_io()
        copies = set(self._working.copies.values())
        self._unvisited = [layer for layer in self.network.layers if layer not in copies]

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
        self.fit(copy, is_needed=layer in self._needed)

    def fit(self, layer: Layer, *, is_needed: bool = True) -> None:
        """Decompose a layer of the private copy if it is refused, and note what that does to its integers."""
        decomposer, name = self.decomposer, layer.name
        requantized, approximated = len(decomposer.requantized), len(decomposer.approximated)
        differing = [each.path for each in bodies_first([layer]) if not self.keeps_rounding(each)]
        decomposer.legalize([layer])
        if not is_needed:
            return
        self._in_floats += (in_floats := decomposer.requantized[requantized:])
        if self.target.quantizes_through_floats:
            self._rounded_otherwise += differing
        elif in_floats:
            self._rounded_otherwise += [path for path in differing if path not in in_floats]
        else:
            self._rounded_otherwise += differing or [name] * bool(decomposer.approximated[approximated:])

    def fit_rest(self) -> None:
        """Decompose the refused layers that no visit has reached."""
        self.decomposer.legalize(self._unvisited)

    def require_fixed_sizes(self, network: INetwork) -> None:
        """Refuse a network that has an input whose sizes vary."""
        if varying := [f"{name!r} is {info}" for name, info in network.required_inputs.items() if not info.is_static]:
            raise UnsupportedError(
                f"{self.path}: {self.target.name} needs fixed sizes, but {', '.join(varying)}; "
                "call `nw.fix_dimension` or `nw.fix_input_shape` first"
            )

    def finish_strategy(self) -> ModelFile:
        target = self.target.name
        self._working.validate_changes()
        self.fit_rest()
        if faults := self.decomposer.faults:
            heading = f"{self.path}: {target} cannot express {len(faults)} layer(s)"
            raise UnsupportedError(bulleted(f"{heading}; replace them, or save as .nw:", faults))
        try:
            self.write(self.network, [layer for layer in self.decomposer.added if layer in layer.network])
        except Refusal as refusal:
            raise UnsupportedError(f"{self.path}: {target} cannot express the network: {refusal}") from None
        self.network.release_weights()
        if names := self._rounded_otherwise:
            cause = f"{target} rounds {len(names)} quantized layer(s) in another way"
            self.warn(f"{cause}, so their integers may differ: {_listed(names)}", RoundingWarning)
        if (names := self._in_floats) and self.target.has_quantized_layers:
            cause = f"{target} has no integer kernel for {len(names)} quantized layer(s)"
            category = UserWarning if self.target.quantizes_through_floats else RoundingWarning
            self.warn(f"{cause}, so they run in floats: {_listed(names)}", category)
        if self._frozen:
            self.warn(f"{target} has no optional inputs, so these keep their defaults: {_listed(self._frozen)}")
        if self.carried:
            inputs, outputs = [each.input for each in self.carried], [each.output for each in self.carried]
            first = "zeros" if all(each.starts_at_zero for each in self.carried) else "their initial values"
            growing = (each for each in self.carried if each.growing_axis is not None)
            if lengths := dict.fromkeys(str(each.first_length) for each in growing):
                first += f", of length {' or '.join(lengths)} on an axis that grows"
            self.warn(
                f"{target} keeps nothing between runs, so the state is now the last inputs, {_listed(inputs)}. "
                f"Give them {first}, and then the previous run's last outputs, {_listed(outputs)}"
            )
        return self.path

    def _state_as_io(self) -> list[CarriedState]:
        """Turn each variable into an input and an output."""
        try:
            carried = state_to_io(self.network)
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.path}: {self.target.name} keeps nothing between runs: {error}") from None
        lost = [each.variable for each in carried if not each.starts_at_zero]
        if lost and not self.target.has_initial_state:
            raise UnsupportedError(
                f"{self.path}: {self.target.name} has no place for the initial value of {_listed(lost)}; "
                "start from zeros, or read the state from an input and write it to an output"
            )
        return carried

    def warn(self, message: str, category: type[Warning] = UserWarning) -> None:
        """Issue a warning that names the file."""
        warn(f"{self.path}: {message}", category)

    def new_decomposer(self) -> Decomposer:
        """Make a decomposer that tries the format's own rewrites before the stock decompositions."""
        first, own = self.target.first_choices, self.target.decompositions
        return Decomposer(self.refusal, lambda layer: [*first, *own.matching(layer), *stock_decompositions(layer)])

    def refusal(self, layer: Layer) -> str | None:
        """Return why the format cannot express a layer as it is, or None."""
        try:
            self.dry_run(layer)
        except Refusal as refusal:
            return str(refusal)
        return None

    @abstractmethod
    def dry_run(self, layer: Layer) -> None:
        """Write one layer to a throwaway graph, without copying weights, or raise `Refusal`. It may be in a patch."""

    @abstractmethod
    def keeps_rounding(self, layer: Layer) -> bool:
        """Tell whether the format's runtime turns this layer's real results into the same integers."""

    @abstractmethod
    def write(self, network: INetwork, added: Sequence[Layer]) -> None:
        """Save the private copy, none of whose layers is refused. `added` are those that decompositions made."""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMED])) + ", ..." * (len(names) > _MOST_NAMED)


def _needed_layers(network: INetwork) -> set[Layer]:
    """Find the layers that an output or a state depends on."""
    needed: set[Layer] = set()
    for layer in reversed(network.layers):
        if not layer.outputs or layer in needed:
            needed.update([layer], (source.layer for source in layer.connected_sources))
    return needed
