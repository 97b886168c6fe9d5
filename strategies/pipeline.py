"""Runs rules and strategies one after another, and reports what each has done."""

import copy
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from netwright.core import INetwork, InvalidArgumentError, IRule, IStrategy, require
from netwright.core.files import PathLike
from netwright.core.origin import warn
from netwright.core.rewriting.rewriter import as_rules
from netwright.strategies.comparison.changes import Change, paired_layers
from netwright.strategies.drawing.visualizer import Visualizer, format_for
from netwright.strategies.optimizer import Optimizer
from netwright.strategies.report import Report
from netwright.strategies.rules import DEFAULT_RULES
from netwright.strategies.toolkit.transformer import Transformer
from netwright.strategies.toolkit.visitor import Visitor
from netwright.strategies.validator import Validator
from netwright.strategies.verification.known_values import KnownValues
from netwright.strategies.verification.sweep import Sweep, interface_difference

Stage = IRule | Iterable[IRule] | IStrategy | Callable[[INetwork], INetwork | None]
_Stage = tuple[IRule, ...] | IStrategy | Callable[[INetwork], INetwork | None]


@attrs.frozen
class StageReport:
    """What one stage of a `Pipeline` has done."""

    name: str
    """That of its rules, its strategy's class or its function."""
    seconds: float
    """How long it took, with any verification."""
    changes: Counter[str]
    """How many computing layers were "added", "removed", "changed" or only "rewired", in bodies too."""
    report: Report
    """Its rules' rewrites, and any change that `verify=True` had to let through."""

    def __str__(self) -> str:
        changes = ", ".join(f"{count:,} {change}" for change, count in self.changes.items())
        return f"{self.seconds:8.3f} s  {self.name}: {changes or 'no change'}"


class Pipeline(Visitor):
    """A strategy that runs its stages in order, each on the result of the one before. Print it for their `reports`.

    Args:
        stages: Each is a rule, or a list of rules, to apply until none has more to do; or a strategy or a function
            that returns a network. One that returns None may edit the copy that it is given, or only check it.

    Example:
        >>> pipeline = nw.Pipeline(nw.once(nw.Rule("twice", lambda x: L.relu(x), lambda x: L.relu(L.relu(x)))))
        >>> len(pipeline.run(nw.trace(L.relu, x=nw.TensorInfo((3,))), verify=True).layers)
        4
        >>> pipeline.reports[0].changes["added"]
        1
    """

    def __init__(self, *stages: Stage) -> None:
        self._stages: list[_Stage] = []
        for stage in stages:
            self._stages += stage._stages if isinstance(stage, Pipeline) else [_checked(stage)]
        self.reports: list[StageReport] = []
        """One for each stage of the latest run that has ended."""

    def run(
        self,
        network: INetwork,
        verify: bool = False,
        *,
        inputs: Mapping[str, Any] | None = None,
        draw: PathLike | None = None,
    ) -> INetwork:
        """Return what the stages make of a network, which is not changed.

        Args:
            network: A valid network.
            verify: Check each change on CpuRef, and raise `VerificationError` at the first that is wrong.
            inputs: With `verify`, the network's inputs to check on. By default, values are generated.
            draw: Draw what each stage has changed. With "steps.html", the first picture is `steps-1-<name>.html`.
        """
        require(isinstance(network, INetwork), f"a pipeline runs on an INetwork, not {network!r:.80}")
        require(verify or inputs is None, "`inputs` are for checking changes; pass verify=True too")
        if draw is not None:
            format_for(Path(draw))
        network.execute_strategy(Validator())
        self.reports, before = [], network
        for number, stage in enumerate(self._stages, 1):
            name, report, start = _name_of(stage), Report(), time.perf_counter()
            try:
                after = _run(stage, before, verify, inputs, report)
            except Exception as error:
                error.add_note(f"in stage {number} of the pipeline, {name}")
                raise
            self.reports.append(StageReport(name, time.perf_counter() - start, _changes(before, after), report))
            if draw is not None:
                label = re.sub(r"\W+", "_", name)[:40]
                path = Path(draw).with_stem(f"{Path(draw).stem}-{number}-{label}")
                after.execute_strategy(Visualizer(path, before=before))
            before = after
        return before if self._stages else network.copy()

    def start_strategy(self, network: INetwork) -> None:
        self._network = network

    def finish_strategy(self) -> INetwork:
        return self.run(vars(self).pop("_network"))

    def __str__(self) -> str:
        return "\n".join(map(str, self.reports or map(_name_of, self._stages)))


def _checked(stage: Stage) -> _Stage:
    if isinstance(stage, type):
        raise InvalidArgumentError(f"a stage is an instance, not a class; write {stage.__name__}()")
    require(not isinstance(stage, INetwork), "a Pipeline takes its stages; give the network to its `run`")
    if isinstance(stage, IStrategy) or callable(stage):
        return stage
    return as_rules([stage] if isinstance(stage, IRule | str) else stage)


def _name_of(stage: _Stage) -> str:
    if not isinstance(stage, tuple):
        return getattr(stage, "__name__", type(stage).__name__)
    names = [rule.name for rule in stage]
    more = f" and {len(names) - 2} more" * (len(names) > 2)
    return "the default rules" if stage == DEFAULT_RULES else ", ".join(names[:2]) + more or "no rules"


def _run(stage: _Stage, before: INetwork, verify: bool, inputs: Mapping[str, Any] | None, report: Report) -> INetwork:
    if isinstance(stage, tuple | Optimizer):
        optimizer = Optimizer(stage) if isinstance(stage, tuple) else stage
        own = optimizer.verify, optimizer.inputs
        optimizer.verify, optimizer.inputs = (True, inputs) if verify else own
        try:
            return _applied(optimizer, before)
        finally:
            optimizer.verify, optimizer.inputs = own
            report.rewrites += optimizer.report.rewrites
    after, tolerance = _applied(stage, before), getattr(stage, "tolerance", 0.0)
    if verify and tolerance != math.inf:
        counterparts = stage.counterparts if isinstance(stage, Transformer) else None
        sweep = Sweep(_name_of(stage), _again(stage), tolerance, counterparts, KnownValues(before, inputs))
        sweep.check(before, after)
        if unchecked := sweep.unchecked:
            report.rewrites += unchecked
            first = unchecked[0]
            warn(
                f"{len(unchecked)} change(s) of {first.rule} went unchecked; the first is at "
                f"{', '.join(first.layers)}: {first.unchecked}"
            )
    return after


def _applied(stage: IStrategy | Callable[[INetwork], INetwork | None], network: INetwork) -> INetwork:
    given = network if isinstance(stage, Transformer | Optimizer) else network.copy()
    result = given.execute_strategy(stage) if isinstance(stage, IStrategy) else stage(given)
    result = given if result is None and given is not network else result
    if not isinstance(result, INetwork):
        raise InvalidArgumentError(f"the stage {_name_of(stage)} must return a network, not {result!r:.80}")
    result.execute_strategy(Validator())
    return result


def _again(stage: IStrategy | Callable[[INetwork], INetwork | None]) -> Callable[[INetwork], INetwork | None]:
    """Make the function that runs a stage on a part of the network, for a reproducer."""

    def run(part: INetwork) -> INetwork | None:
        try:
            result = _applied(copy.copy(stage), part)
        except Exception:  # it may look for a layer that the part lacks
            return None
        return None if interface_difference(part, result) else result

    return run


def _changes(before: INetwork, after: INetwork) -> Counter[str]:
    pairs = paired_layers(before, after)
    return Counter(pair.change.value for pair in pairs if pair.layer.computes and pair.change is not Change.SAME)
