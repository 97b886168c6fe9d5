"""The Optimizer: rules applied to a copy of a network until none has more to do."""

import gc
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from netwright.core import (
    Applied,
    Array,
    BaseDescriptor,
    ConstantDescriptor,
    INetwork,
    IRule,
    IStrategy,
    Layer,
    Patch,
    apply_patch,
    require,
)
from netwright.core.nesting import bodies_first
from netwright.core.patch import remove_unused
from netwright.core.rewriting import Rewriter, as_rules
from netwright.strategies.report import Report, Rewrite
from netwright.strategies.rules import DEFAULT_RULES
from netwright.strategies.validator import Validator
from netwright.strategies.verification.verifier import Verifier

_MOST_GARBAGE = 64 * 2**20


class Optimizer(IStrategy):
    """Returns a new, portable network, without the layers that no output needs. Bodies are optimized too.

    Visiting a layer queues it, so a subclass can leave layers alone by not calling `execute_strategy`
    for them, and can watch or veto each patch in `apply`.
    """

    _activity = "Optimizing"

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
        self.verify, self.inputs = verify, inputs
        self.report = Report() if report is None else report

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator())
        for each in self.rules:
            each._check(network)
        self._result = network.copy()
        self._copies = dict(zip(network.layers, self._result.layers, strict=True))
        self._queue: list[Layer] = []
        self._left_alone = set(self._result.layers)
        self._verifier = Verifier(self._result, self.inputs) if self.verify else None
        self._garbage = 0
        self.report.rewrites.clear()

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        if copy := self._copies.get(layer):
            self._left_alone.discard(copy)
            self._queue += bodies_first([copy])

    def apply(self, patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        """Apply what `rule` proposes when asked about the layer `at`, or return the reason not to."""
        if kept := next((layer for layer in patch._touched if layer in self._left_alone), None):
            return f"{kept} is to be left alone"
        if self._garbage > _MOST_GARBAGE:
            gc.collect()  # layers have cycles, so weights that are rewritten twice would pile up
            self._garbage = 0
        paths = tuple(layer.path for layer in patch.replaced)
        verifier = self._verifier
        applied, unchecked = verifier.apply(patch, rule, at) if verifier else (apply_patch(patch, rule.name), None)
        if isinstance(applied, Applied):
            self.report.rewrites.append(Rewrite(rule.name, paths, unchecked))
            self._garbage += sum(map(_made_bytes, applied.removed))
        return applied

    def finish_strategy(self) -> INetwork:
        remove_unused(self._queue)
        Rewriter(self.rules, self.apply).run(self._queue)
        self._result._resolve_placeholders()
        if unchecked := self.report.unchecked:
            first = unchecked[0]
            warnings.warn(
                f"{len(unchecked)} rewrite(s) were applied unchecked, since their layers could not be run; the first "
                f"is {first.rule!r} at {', '.join(first.layers)}: {first.unchecked}",
                stacklevel=5,
            )
        self._result.execute_strategy(Validator())
        return self._result


def _made_bytes(layer: Layer) -> int:
    """The size of a constant that a rule made. The others belong to the caller's network."""
    descriptor = layer.descriptor
    return descriptor.tensor.info.nbytes if layer.provenance and isinstance(descriptor, ConstantDescriptor) else 0
