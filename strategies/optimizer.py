"""Applies rules to a copy of a network until none has more to do."""

from collections.abc import Iterable, Mapping
from typing import Any

from netwright.core import (
    Applied,
    Array,
    BaseDescriptor,
    INetwork,
    IRule,
    IStrategy,
    Layer,
    Patch,
    apply_patch,
    require,
)
from netwright.core.graph.editor import editor_of
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.traversal import bodies_first, remove_unused
from netwright.core.graph.weights import release_weights
from netwright.core.origin import warn
from netwright.core.rewriting.rewriter import Rewriter, as_rules
from netwright.strategies.report import Report, Rewrite
from netwright.strategies.rules import DEFAULT_RULES
from netwright.strategies.validator import Validator
from netwright.strategies.verification.verifier import Verifier
from netwright.strategies.working_copy import WorkingCopy


class Optimizer(IStrategy):
    """The strategy behind `nw.optimize`. It returns a new network, rewritten and without what no output needs.

    Bodies are optimized too. Visiting a layer queues it, so a subclass can leave layers alone by not calling
    `execute_strategy` for them, change one by passing another descriptor, and watch or veto each patch in `apply`.

    Args:
        rules: The rules to apply until none has more to do. By default, `DEFAULT_RULES`.
        verify: Run each rewrite before and after on CpuRef, and raise `VerificationError` at a wrong one.
        inputs: With `verify`, the network's inputs to check on. By default, values are generated for each rewrite.
        report: A `Report` to fill, which is emptied first. By default, a new one.
    """

    progress_label = "Optimizing"
    needs_producers_first = True

    def __init__(
        self,
        rules: Iterable[IRule] | None = None,
        verify: bool = False,
        *,
        inputs: Mapping[str, Any] | None = None,
        report: Report | None = None,
    ) -> None:
        require(report is None or isinstance(report, Report), f"`report` is a `Report()` to fill, not {report!r:.80}")
        require(verify or inputs is None, "`inputs` are for checking rewrites; pass verify=True too")
        self.rules = DEFAULT_RULES if rules is None else as_rules(rules)
        """The rules that are applied."""
        self.verify, self.inputs = verify, inputs
        self.report = Report() if report is None else report
        """The rewrites of the latest run."""

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator())
        for each in self.rules:
            each.check_arguments(network)
        self._working = WorkingCopy(network)
        self._queue: list[Layer] = []
        self._left_alone = set(self._working.network.layers)
        self.report.rewrites.clear()

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, layer.descriptor, constants, name, binding_id)
        if copy := self._working.visit(layer, descriptor):
            self._left_alone.discard(copy)
            self._queue += bodies_first([copy])

    def apply(self, patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        """Apply one patch and record it, or return the reason not to. An override vetoes it by returning a reason.

        Args:
            patch: The change that is proposed.
            rule: The rule that proposes it.
            at: The layer that the rule was asked about.
        """
        if kept := next((layer for layer in patch.touched if layer in self._left_alone), None):
            return f"{kept} is to be left alone"
        paths = tuple(layer.path for layer in patch.replaced)
        verifier = self._verifier
        applied, unchecked = verifier.apply(patch, rule, at) if verifier else (apply_patch(patch, rule.name), None)
        if isinstance(applied, Applied):
            self.report.rewrites.append(Rewrite(rule.name, paths, unchecked))
        return applied

    def finish_strategy(self) -> INetwork:
        self._working.validate_changes()
        result = self._working.network
        self._verifier = Verifier(result, self.inputs) if self.verify else None
        release_weights(remove_unused(self._queue)[0])
        Rewriter(self.rules, self.apply).run(self._queue)
        editor_of(result).resolve_placeholders(in_bodies=True)
        if unchecked := self.report.unchecked:
            first = unchecked[0]
            warn(
                f"{len(unchecked)} rewrite(s) were applied unchecked, since their layers could not be run; the first "
                f"is {first.rule!r} at {', '.join(first.layers)}: {first.unchecked}"
            )
        result.execute_strategy(Validator())
        return result
