"""Makes a counterexample small enough to read."""

from collections.abc import Callable, Iterator, Mapping

from netwright.core import INetwork, NetwrightError
from netwright.core.graph.specialization import specialized
from netwright.strategies.verification.experiment import Counterexample, Experiment, UnrunnableError

Shapes = Mapping[str, tuple[int, ...]]
Change = Callable[[INetwork], INetwork | None]
"""Makes the faulty change on another network, and returns the result, or None if it does not apply there."""


def reproduces(found: Counterexample, rewrite: Change, tolerance: float) -> bool:
    """Tell whether the rewrite also goes wrong when it sees nothing but the counterexample's network."""
    try:
        after = rewrite(found.network)
        return bool(after and Experiment(found.network, after, tolerance).check(found.trial, {}))
    except (NetwrightError, UnrunnableError):
        return False


def shrink(found: Counterexample, rewrite: Change, tolerance: float) -> Counterexample:
    """Shrink the inputs' shapes for as long as the rewrite still applies and is still wrong."""
    while True:
        attempts = (_failure_at(found.network, shapes, rewrite, tolerance) for shapes in _smaller(found))
        if (smaller := next(filter(None, attempts), None)) is None:
            return found
        found = smaller


def _smaller(found: Counterexample) -> Iterator[Shapes]:
    """Yield smaller shapes to try. Axes that broadcast together shrink together; failing that, all of one size do."""
    shapes = {name: array.shape for name, array in found.trial.inputs.items()}
    axes = sorted({(size, axis - len(shape)) for shape in shapes.values() for axis, size in enumerate(shape)})
    for size, axis in reversed([*sorted({(size, 0) for size, _ in axes}), *axes]):
        for new in sorted({1, 2, 3, size // 2} & set(range(1, size))):
            yield {
                name: tuple(
                    new if old == size and axis in (0, at - len(shape)) else old for at, old in enumerate(shape)
                )
                for name, shape in shapes.items()
            }


def _failure_at(network: INetwork, shapes: Shapes, rewrite: Change, tolerance: float) -> Counterexample | None:
    before = specialized(network, {}, shapes)
    try:
        after = rewrite(before)
        return Experiment(before, after, tolerance).search() if after else None
    except (NetwrightError, UnrunnableError):
        return None
