"""Applies a patch only if it keeps the results."""

import functools
from collections.abc import Mapping
from typing import Any

from netwright.core import (
    Applied,
    INetwork,
    IRule,
    Layer,
    Patch,
    VerificationError,
    apply_patch,
)
from netwright.core.graph.traversal import is_stateful
from netwright.core.rewriting.patch import declined
from netwright.strategies.verification.experiment import Counterexample, UnrunnableError, experiment_for
from netwright.strategies.verification.known_values import KnownValues
from netwright.strategies.verification.shrinker import reproduces, shrink


class Verifier:
    """Checks the patches of one optimization of `network`.

    With `inputs`, each rewrite is tried on the values that those lead to. In bodies, values are always generated.
    """

    def __init__(self, network: INetwork, inputs: Mapping[str, Any] | None) -> None:
        self._known = KnownValues(network, inputs)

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
        if (values := self._known.values) and not isinstance(applied, str):
            # The new tensors take over the known values of those that they replace.
            known = {old: values[old] for old in readers if old in values}
            values.update({s.source: known[old] for old in known for s in readers[old] if s.source is not None})
            for slot in (slot for layer in applied.removed for slot in layer.outputs):
                values.pop(slot, None)
        return applied, obstacle

    def _check(self, patch: Patch, rule: IRule, at: Layer) -> None:
        inside, rewrite = {at, *patch.touched}, functools.partial(_rewritten_once, rule, at.name)
        while True:
            experiment, boundary = experiment_for(patch, inside, rule.tolerance)
            if (found := self._known.run(experiment, patch.target, boundary)) is None:
                return
            # A rule that does not fail on these layers alone relies on what feeds them, so that is added.
            layers = (tensor.layer for tensor in boundary.values())
            producers = {layer for layer in layers if layer.computes and not is_stateful(layer)}
            if not producers or reproduces(found, rewrite, rule.tolerance):
                raise _error(shrink(found, rewrite, rule.tolerance), rule, patch)
            inside |= producers


def _rewritten_once(rule: IRule, layer_name: str, network: INetwork) -> INetwork | None:
    """Return a copy with `rule` applied at that layer, or None if it does not apply there."""
    copy = network.copy()
    proposal = rule.propose(copy.layer(layer_name))
    return copy if isinstance(proposal, Patch) and not isinstance(apply_patch(proposal, rule.name), str) else None


def _error(found: Counterexample, rule: IRule, patch: Patch) -> VerificationError:
    layers = ", ".join(f"{layer.type_name} {layer.path!r}" for layer in patch.replaced)
    message = (
        f"the rule {rule.name!r} changes the result of {layers} ({patch.replaced[-1].origin}): {found.symptom}. "
        "The rewrite was not applied. Mend the rule or narrow its condition; if it is lossy on purpose, give it a "
        f"`tolerance`. This error's `inputs` show the fault on its `reproducer`:\n{found.network}"
    )
    paths = [layer.path for layer in patch.replaced]
    return VerificationError(message, rule.name, paths, found.network, found.trial.inputs)
