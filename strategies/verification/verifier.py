"""Applies a patch only if it keeps the results."""

from collections.abc import Mapping
from typing import Any

from netwright.core import (
    Applied,
    Array,
    Dim,
    INetwork,
    IRule,
    Layer,
    OutputSlot,
    Patch,
    UnsupportedError,
    VerificationError,
    apply_patch,
)
from netwright.core.graph.region import Region
from netwright.core.graph.specialization import specialized
from netwright.core.graph.traversal import is_stateful
from netwright.core.rewriting.patch import declined
from netwright.strategies.execution.arguments import bound_sizes, checked_inputs
from netwright.strategies.sample_inputs import first_run_infos, with_first_sizes
from netwright.strategies.verification.experiment import Counterexample, UnrunnableError, experiment_for
from netwright.strategies.verification.oracle import on_cpuref
from netwright.strategies.verification.shrinker import reproduces, shrink
from netwright.strategies.verification.trials import Trial


class Verifier:
    """Checks the patches of one optimization of `network`.

    With `inputs`, each rewrite is tried on the values that those lead to. In bodies, values are always generated.
    """

    def __init__(self, network: INetwork, inputs: Mapping[str, Any] | None) -> None:
        self._network = network
        self._values: dict[OutputSlot, Array] | None = None
        self._sizes: dict[str, Dim] = {}
        if inputs is not None:
            infos = network.input_infos
            arrays = checked_inputs(infos, inputs, network.input_defaults)
            shapes = {name: array.shape for name, array in arrays.items()}
            self._sizes = with_first_sizes(network, bound_sizes(first_run_infos(network), shapes))
            self._values = {
                layer.output: arrays[layer.name].astype(infos[layer.name].data_type.numpy) for layer in network.inputs
            }

    def apply(self, patch: Patch, rule: IRule, at: Layer) -> tuple[Applied | str, str | None]:
        """Check a patch and apply it, or raise `VerificationError`.

        Return what `apply_patch` does, and the reason if the patch could not be checked.
        """
        if reason := declined(patch):
            return reason, None
        try:
            self._check(patch, rule, at)
            obstacle = None
        except UnrunnableError as error:
            obstacle = str(error)
        readers = {old: old.consumers[:1] for old in patch.replacements}
        applied = apply_patch(patch, rule.name)
        if self._values is not None and not isinstance(applied, str):
            # The new tensors take over the known values of those that they replace.
            known = {old: self._values[old] for old in readers if old in self._values}
            self._values.update({s.source: known[old] for old in known for s in readers[old] if s.source is not None})
            for slot in (slot for layer in applied.removed for slot in layer.outputs):
                self._values.pop(slot, None)
        return applied, obstacle

    def _check(self, patch: Patch, rule: IRule, at: Layer) -> None:
        inside = {at, *patch.touched}
        while True:
            experiment, boundary = experiment_for(patch, inside, rule.tolerance)
            if self._values is not None and patch.target is self._network:
                values = {name: self._value_of(tensor) for name, tensor in boundary.items()}
                found = experiment.check(Trial(values, None), self._sizes)
            else:
                found = experiment.search()
            if found is None:
                return
            # A rule that does not fail on these layers alone relies on what feeds them, so that is added.
            layers = (tensor.layer for tensor in boundary.values())
            producers = {layer for layer in layers if layer.computes and not is_stateful(layer)}
            if not producers or reproduces(found, rule, at.name):
                raise _error(shrink(found, rule, at.name), rule, patch)
            inside |= producers

    def _value_of(self, tensor: OutputSlot) -> Array:
        """Compute a tensor from the user's inputs. Only the layers between it and the values known already are run."""
        assert self._values is not None
        if tensor not in self._values:
            region = Region([tensor], self._values.__contains__)
            fresh = {
                f"{n}": slot for n, slot in enumerate(region.copies) if slot not in self._values and slot.layer.computes
            }
            for name, slot in fresh.items():
                region.network.add_output(name, region.copies[slot])
            inputs = {name: self._values[slot] for name, slot in region.inputs.items()}
            shapes = {name: array.shape for name, array in inputs.items()}
            try:
                results = on_cpuref(specialized(region.network, self._sizes, shapes)).run(inputs)
            except UnsupportedError as error:
                raise UnrunnableError(error) from error
            self._values.update({slot: results[name] for name, slot in fresh.items()})
        return self._values[tensor]


def _error(found: Counterexample, rule: IRule, patch: Patch) -> VerificationError:
    layers = ", ".join(f"{layer.type_name} {layer.path!r}" for layer in patch.replaced)
    message = (
        f"the rule {rule.name!r} changes the result of {layers} ({patch.replaced[-1].origin}): {found.symptom}. "
        "The rewrite was not applied. Mend the rule or narrow its condition; if it is lossy on purpose, give it a "
        f"`tolerance`. This error's `inputs` show the fault on its `reproducer`:\n{found.network}"
    )
    paths = [layer.path for layer in patch.replaced]
    return VerificationError(message, rule.name, paths, found.network, found.trial.inputs)
