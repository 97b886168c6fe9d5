"""Repeats a run often enough for its median to mean something."""

import time
from collections.abc import Callable

from netwright.core.progress import counting, doing
from netwright.layers.control.state import first_sizes
from netwright.strategies.execution.model import CompiledModel

_LEAST_RUNS, _MOST_RUNS = 5, 10_000


def rewinder(model: CompiledModel) -> Callable[[], None]:
    """Return what to call before each of a series of runs. Variables that grow would make each longer than the last."""
    if not first_sizes(model.assignment.network):
        return lambda: None
    start = model.state

    def rewind() -> None:
        model.reset_state()
        model.set_state(start)

    return rewind


def durations(
    run: Callable[[], object], runs: int | None, budget: float, prepare: Callable[[], None] = lambda: None
) -> list[float]:
    """Time each of `runs` calls, in seconds; by default, as many as take about `budget` seconds.

    `prepare` is called before each, and is not timed.
    """
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    with doing("Timing"), counting("runs", runs) as count:
        while len(seconds) < (runs or _MOST_RUNS):
            prepare()
            start = time.perf_counter()
            if runs is None and len(seconds) >= _LEAST_RUNS and start > deadline:
                break
            run()
            seconds.append(time.perf_counter() - start)
            count.done += 1
    return seconds
