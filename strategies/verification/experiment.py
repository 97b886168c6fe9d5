"""Cuts one rewrite out of its network, and searches for inputs on which the layers before and after it differ."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs
import numpy as np

from netwright.core import UNKNOWN, DataType, Dim, INetwork, Layer, NetwrightError, OutputSlot, Patch, UnsupportedError
from netwright.core.graph.region import Region
from netwright.core.graph.specialization import specialized
from netwright.core.graph.traversal import remove_unused
from netwright.strategies.verification.oracle import Oracle, on_cpuref
from netwright.strategies.verification.trials import (
    Arrays,
    Trial,
    candidate_sizes,
    redrawn,
    shapes_for,
    trials,
    with_small_scales,
)

# Large tensors hold every awkward value at once; small ones need more trials.
_ELEMENTS_TO_TRY = 2**15
_MOST_TRIALS = 42
_MOST_SIZES = 2
# Exponentials overflow near the first size, and epsilons show near the others.
_LARGE, _TINY, _TINIEST = 100, 1e-3, 1e-5
_MOST_EXTREME_ROUNDS = 4


class UnrunnableError(Exception):
    """The original layers do not run on CpuRef with any inputs tried, so nothing can be said."""


@attrs.frozen
class Counterexample:
    """Inputs on which a rewrite changes the results."""

    network: INetwork
    """The original layers, with the shapes of the trial's inputs."""
    trial: Trial
    symptom: str
    """How the results differ."""


@attrs.frozen
class Experiment:
    """The layers before and after a rewrite, as two networks with the same inputs and outputs."""

    before: INetwork
    after: INetwork
    tolerance: float

    def search(self) -> Counterexample | None:
        """Try generated inputs, at the first few sizes at which the original layers run."""
        obstacle, tried = UnrunnableError(), 0
        for sizes in candidate_sizes(self.before):
            if tried and (tried == _MOST_SIZES or self._free_elements(sizes) > _ELEMENTS_TO_TRY):
                break
            try:
                if found := self._search_at(sizes):
                    return found
                tried += 1
            except UnrunnableError as error:
                obstacle = error
        if not tried:
            raise obstacle
        return None

    def check(self, trial: Trial, sizes: Mapping[str, Dim]) -> Counterexample | None:
        """Try one set of inputs, at which the named dimensions have `sizes`."""
        shapes = {name: array.shape for name, array in trial.inputs.items()}
        return self._first_failure(shapes, sizes, iter([trial]), 1, 0)

    def _free_elements(self, sizes: Mapping[str, int]) -> int:
        """Count the input elements that a trial is free to choose, which those of a known shape, say, are not."""
        infos = {name: info for name, info in self.before.input_infos.items() if info.elements is None}
        return sum(map(math.prod, shapes_for(infos, sizes).values()))

    def _search_at(self, sizes: Mapping[str, int]) -> Counterexample | None:
        shapes, free = shapes_for(self.before.input_infos, sizes), self._free_elements(sizes)
        wanted = min(_MOST_TRIALS // 2, math.ceil(_ELEMENTS_TO_TRY / free)) if free else 1
        candidates = itertools.islice(trials(self.before, shapes, sizes), _MOST_TRIALS)
        has_floats = any(info.data_type.is_float for info in self.before.input_infos.values())
        rounds = min(wanted, _MOST_EXTREME_ROUNDS) if has_floats else 0
        return self._first_failure(shapes, sizes, candidates, wanted, rounds)

    def _first_failure(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        sizes: Mapping[str, Dim],
        candidates: Iterator[Trial],
        wanted: int,
        extreme_rounds: int,
    ) -> Counterexample | None:
        """Compare the two sides on `wanted` of the candidates, and then on `extreme_rounds` of extreme values."""
        network = specialized(self.before, sizes, shapes)
        sets_sizes = any(UNKNOWN in slot.info.shape for layer in self.before.layers for slot in layer.outputs)
        try:
            oracle = Oracle(network, self.tolerance, with_small_scales if sets_sizes else dict)
        except NetwrightError as error:
            raise UnrunnableError(error) from error
        # Products of two large values overflow float16, and a lossy rule that brings it in gives up that range.
        narrows = self.tolerance and _has_float16(self.after) and not _has_float16(self.before)
        extremes = [*([] if narrows else [_LARGE]), _TINY, *([] if oracle.is_coarse else [_TINIEST])]
        after = None
        for trial, expected in _runs(oracle, candidates, wanted, extremes * extreme_rounds):
            try:
                after = after or on_cpuref(specialized(self.after, sizes, shapes))
                symptom = oracle.symptom(trial, expected, after.run(trial.inputs))
            except UnsupportedError as error:
                raise UnrunnableError(error) from error
            except NetwrightError as error:
                symptom = f"the new layers fail where the old ones ran: {error}"
            if symptom:
                return Counterexample(network, trial, symptom)
        return None


def _has_float16(network: INetwork) -> bool:
    return any(slot.info.data_type is DataType.FLOAT16 for layer in network.layers for slot in layer.outputs)


def _runs(
    oracle: Oracle, candidates: Iterator[Trial], wanted: int, extremes: Sequence[float]
) -> Iterator[tuple[Trial, Arrays]]:
    """Yield trials that the old layers take, with their results: `wanted` of the candidates, and then extreme ones."""
    obstacles: list[NetwrightError] = []

    def taken(series: Iterator[Trial]) -> Iterator[tuple[Trial, Arrays]]:
        for inputs, size in series:
            trial = Trial(inputs if size is None else oracle.constrain(inputs), size)
            try:
                results = oracle.model.run(trial.inputs)
            except NetwrightError as error:
                obstacles.append(error)
            else:
                yield trial, results

    valid = None
    for valid, results in itertools.islice(taken(candidates), wanted):
        yield valid, results
    if valid is None:
        raise UnrunnableError(obstacles[-1])
    rng = np.random.default_rng(0)
    yield from taken(Trial(redrawn(oracle.model.input_infos, valid.inputs, size, rng), size) for size in extremes)


def experiment_for(
    patch: Patch, inside: Collection[Layer], tolerance: float
) -> tuple[Experiment, Mapping[str, OutputSlot]]:
    """Make the experiment for a patch that is not yet applied, from the layers `inside`.

    Also return the tensors that its inputs stand for, by input name.
    """
    drafts = patch.new_layers
    read = {*patch.replacements.values(), *(source for layer in drafts for source in layer.sources)}
    taps = {tap: tensor for tap, tensor in patch.sources.items() if tap in read}

    def region(results: Sequence[OutputSlot]) -> Region:
        return Region([*results, *taps.values()], lambda slot: slot.layer not in inside and slot.const_tensor is None)

    old, new = region(list(patch.replacements)), region(list(patch.replacements))
    slots = {tap: new.copies[tensor] for tap, tensor in taps.items()}
    for draft in drafts:
        sources = [None if source is None else slots[source] for source in draft.sources]
        slots.update(zip(draft.outputs, new.network.add_layer(draft.descriptor, sources).outputs, strict=True))
    for tensor, replacement in patch.replacements.items():
        old.network.add_output(tensor.name, old.copies[tensor])
        new.network.add_output(tensor.name, slots[replacement])
    remove_unused(new.network.layers)
    return Experiment(old.network, new.network, tolerance), old.inputs
