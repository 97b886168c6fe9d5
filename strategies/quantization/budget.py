"""Judges quantized networks against the accuracy that the user asks for."""

import math
from collections.abc import Callable
from typing import NamedTuple

from netwright.core import INetwork, require
from netwright.strategies.execution.executor import Executor
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.quantization import scoring
from netwright.strategies.quantization.calibration import Samples

Metric = Callable[[CompiledModel], float]
"""Scores a model on the user's own data. Higher is better."""
_DEVIATIONS = 2


class Verdict(NamedTuple):
    """Whether a network is within the budget, and its figures in words."""

    is_met: bool
    figures: str


class Budget:
    """A least agreement with the float network on held-out samples, a largest drop of a metric, or both."""

    def __init__(
        self,
        network: INetwork,
        samples: Samples,
        held_out: Samples,
        min_agreement: float | None,
        metric: Metric | None,
        max_drop: float | None,
    ) -> None:
        self._held_out, self._min_agreement, self._metric = held_out, min_agreement, metric
        model = network.execute_strategy(Executor())
        if min_agreement is not None:
            self._margins = scoring.margins(scoring.each_outputs(model, samples))
            require(
                len(self._margins),
                "`min_agreement` needs a first output with a score for each class; give `metric` and `max_drop`",
            )
            self._exact = scoring.outputs_of(model, held_out)
            model.reset_state()
        if metric and max_drop is not None:
            self._least_score = float(metric(model)) - max_drop

    def judge(self, network: INetwork) -> Verdict:
        """Run a quantized network, and say whether it is good enough."""
        model, verdicts = network.execute_strategy(Executor()), []
        if self._metric:
            score = float(self._metric(model))
            figures = f"a metric of {score:.4g} ({self._least_score:.4g} is asked for)"
            verdicts.append(Verdict(score >= self._least_score, figures))
        if (least := self._min_agreement) is not None:
            rounded = scoring.outputs_of(model, self._held_out)
            share = scoring.expected_agreement(self._margins, self._exact, rounded)
            # Counting is too coarse to decide, but it overrules an estimate if it falls short by more than chance.
            counted, rows = scoring.agreement(self._exact, rounded) or 0, scoring.row_count(self._exact)
            if counted < least - _DEVIATIONS * math.sqrt(least * (1 - least) / rows):
                share = min(share, counted)
            verdicts.append(Verdict(share >= least, f"an agreement of {share:.1%} ({least:.1%} is asked for)"))
        return Verdict(all(each.is_met for each in verdicts), " and ".join(each.figures for each in verdicts))
