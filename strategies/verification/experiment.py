"""One rewrite, cut out of its network: the layers before and after, and a search for inputs that part them."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from netwright.core import (
    UNKNOWN,
    Array,
    DataType,
    Dim,
    INetwork,
    Layer,
    NetwrightError,
    OutputSlot,
    Patch,
    UnsupportedError,
)
from netwright.core.patch import remove_unused
from netwright.core.region import Region
from netwright.core.specialization import specialized
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.verification.tolerance import ROUNDING, discrepancy
from netwright.strategies.verification.trials import modest, nudged, shapes_for, sizings, thresholds_of, trials

# Large tensors hold every awkward value at once; small ones need more trials.
_ELEMENTS_TO_TRY = 2**15
_MOST_TRIALS = 42
_SIZINGS = 2
_NUDGES = 3


class Unrunnable(Exception):
    """The original layers do not run on CpuRef with any inputs tried, so nothing can be said."""


@attrs.frozen
class Counterexample:
    network: INetwork
    """The original layers, with the shapes of `inputs`."""
    inputs: Mapping[str, Array]
    symptom: str


@attrs.frozen
class Experiment:
    before: INetwork
    after: INetwork
    tolerance: float

    def search(self) -> Counterexample | None:
        """Try generated inputs, at the first few sizes at which the original layers run."""
        obstacle, tried = Unrunnable(), 0
        for sizes in sizings(self.before):
            if tried and (tried == _SIZINGS or self._free_elements(sizes) > _ELEMENTS_TO_TRY):
                break
            try:
                if found := self._search_at(sizes):
                    return found
                tried += 1
            except Unrunnable as error:
                obstacle = error
        if not tried:
            raise obstacle
        return None

    def check(self, inputs: Mapping[str, Array], sizes: Mapping[str, Dim]) -> Counterexample | None:
        return self._first_failure({name: array.shape for name, array in inputs.items()}, sizes, iter([inputs]), 1)

    def _free_elements(self, sizes: Mapping[str, Dim]) -> int:
        infos = {name: info for name, info in self.before.input_infos.items() if info.elements is None}
        return sum(map(math.prod, shapes_for(infos, sizes).values()))

    def _search_at(self, sizes: Mapping[str, Dim]) -> Counterexample | None:
        shapes, free = shapes_for(self.before.input_infos, sizes), self._free_elements(sizes)
        wanted = min(_MOST_TRIALS // 2, math.ceil(_ELEMENTS_TO_TRY / free)) if free else 1
        sets_sizes = any(UNKNOWN in slot.info.shape for layer in self.before.layers for slot in layer.outputs)
        candidates = itertools.islice(trials(self.before, shapes, sizes), _MOST_TRIALS)
        return self._first_failure(shapes, sizes, map(modest, candidates) if sets_sizes else candidates, wanted)

    def _first_failure(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        sizes: Mapping[str, Dim],
        candidates: Iterator[Mapping[str, Array]],
        wanted: int,
    ) -> Counterexample | None:
        network = specialized(self.before, sizes, shapes)
        try:
            before = on_cpuref(network)
        except NetwrightError as error:
            raise Unrunnable(error) from error
        after, ran, obstacle = None, 0, None
        for inputs in candidates:
            try:
                expected = before.run(inputs)
            except NetwrightError as error:
                obstacle = error
                continue
            try:
                after = after or on_cpuref(specialized(self.after, sizes, shapes))
                symptom = self._symptom(before, inputs, expected, after.run(inputs))
            except UnsupportedError as error:
                raise Unrunnable(error) from error
            except NetwrightError as error:
                symptom = f"the new layers fail where the old ones ran: {error}"
            if symptom:
                return Counterexample(network, inputs, symptom)
            if (ran := ran + 1) == wanted:
                break
        if not ran:
            raise Unrunnable(obstacle)
        return None

    def _symptom(
        self, before: CompiledModel, inputs: Mapping[str, Array], old: Mapping[str, Array], new: Mapping[str, Array]
    ) -> str | None:
        infos = before.output_infos
        if not any(discrepancy(old[name], new[name], info, self.tolerance) for name, info in infos.items()):
            return None
        step = max((ROUNDING.get(DataType.of(array.dtype), 0) for array in inputs.values()), default=0) / 8
        thresholds = thresholds_of(self.before)
        others = [before.run(nudged(inputs, step, seed, thresholds)) for seed in range(_NUDGES)] if step else []
        for name, info in infos.items():
            if found := discrepancy(old[name], new[name], info, self.tolerance, [each[name] for each in others]):
                return f"{name!r} {found}"
        return None


def on_cpuref(network: INetwork) -> CompiledModel:
    model: CompiledModel = network.execute_strategy(Executor(["CpuRef"], folds_shapes=False))
    return model


def cut_out(patch: Patch, inside: Collection[Layer], tolerance: float) -> tuple[Experiment, Mapping[str, OutputSlot]]:
    """The experiment for a patch that is not yet applied, and the tensors that its inputs stand for."""
    drafts = patch.new_layers
    read = {*patch.replacements.values(), *(source for layer in drafts for source in layer.sources)}
    taps = {tap: tensor for tap, tensor in patch.sources.items() if tap in read}

    def region(results: Sequence[OutputSlot]) -> Region:
        return Region([*results, *taps.values()], lambda slot: slot.layer not in inside and slot.const_tensor is None)

    old, new = region(list(patch.replacements)), region(list(patch.replacements))
    slots = {tap: new.copies[tensor] for tap, tensor in taps.items()}
    for draft in drafts:
        layer = new.network.add_layer(draft.descriptor, [source and slots[source] for source in draft.sources])
        slots.update(zip(draft.outputs, layer.outputs, strict=True))
    for tensor, replacement in patch.replacements.items():
        old.network.add_output(tensor.name, old.copies[tensor])
        new.network.add_output(tensor.name, slots[replacement])
    remove_unused(new.network.layers)
    return Experiment(old.network, new.network, tolerance), old.inputs
