"""Makes a counterexample small enough to read."""

from collections.abc import Iterator, Mapping

from netwright.core import INetwork, IRule, NetwrightError, Patch, apply_patch
from netwright.core.graph.specialization import specialized
from netwright.strategies.verification.experiment import Counterexample, Experiment, UnrunnableError

Shapes = Mapping[str, tuple[int, ...]]


def _rewritten_once(network: INetwork, rule: IRule, layer_name: str) -> INetwork | None:
    """Return a copy with `rule` applied at that layer, or None if it does not apply there."""
    copy = network.copy()
    try:
        proposal = rule.propose(copy.layer(layer_name))
        applies = isinstance(proposal, Patch) and not isinstance(apply_patch(proposal, rule.name), str)
    except NetwrightError:
        return None
    return copy if applies else None


def reproduces(found: Counterexample, rule: IRule, layer_name: str) -> bool:
    """Tell whether the rule also goes wrong when it sees nothing but the counterexample's network."""
    after = _rewritten_once(found.network, rule, layer_name)
    return bool(after and Experiment(found.network, after, rule.tolerance).check(found.trial, {}))


def shrink(found: Counterexample, rule: IRule, layer_name: str) -> Counterexample:
    """Shrink the inputs' shapes for as long as the rule still applies and is still wrong."""
    while True:
        attempts = (_failure_at(found.network, shapes, rule, layer_name) for shapes in _smaller(found))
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


def _failure_at(network: INetwork, shapes: Shapes, rule: IRule, layer_name: str) -> Counterexample | None:
    before = specialized(network, {}, shapes)
    try:
        after = _rewritten_once(before, rule, layer_name)
        return Experiment(before, after, rule.tolerance).search() if after else None
    except (NetwrightError, UnrunnableError):
        return None
