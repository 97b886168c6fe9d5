"""Repeats a run often enough for its median to mean something."""

import time
from collections.abc import Callable

from netwright.core.progress import counting, doing

_LEAST_RUNS, _MOST_RUNS = 5, 10_000


def durations(run: Callable[[], object], runs: int | None, budget: float) -> list[float]:
    """Time each of `runs` calls, in seconds; by default, as many as take about `budget` seconds."""
    seconds: list[float] = []
    deadline = time.perf_counter() + budget
    with doing("Timing"), counting("runs", runs) as count:
        while len(seconds) < (runs or _MOST_RUNS):
            start = time.perf_counter()
            if runs is None and len(seconds) >= _LEAST_RUNS and start > deadline:
                break
            run()
            seconds.append(time.perf_counter() - start)
            count.done += 1
    return seconds
