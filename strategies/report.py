"""Records which rules an optimization applied, and where."""

from collections import Counter

import attrs


@attrs.frozen
class Rewrite:
    """One application of a rule, as a `Report` lists it."""

    rule: str
    """The rule's name."""
    layers: tuple[str, ...]
    """The paths of the layers that it replaced."""
    unchecked: str | None = None
    """When verifying: why this rewrite could not be run, if it could not."""


@attrs.define
class Report:
    """A record of the rewrites that an optimization applied. Pass one to `optimize`, and print it for a summary.

    Example:
        >>> network, report = nw.INetwork(), nw.Report()
        >>> x = network.add_input("x", nw.TensorInfo((4,)))
        >>> _ = network.add_output("y", L.relu(L.relu(x)))
        >>> _ = nw.optimize(network, report=report)
        >>> report.counts.total()
        1
    """

    rewrites: list[Rewrite] = attrs.Factory(list)
    """Every rewrite, in the order in which they were applied."""

    @property
    def counts(self) -> Counter[str]:
        """How often each rule fired, by its name."""
        return Counter(rewrite.rule for rewrite in self.rewrites)

    @property
    def unchecked(self) -> list[Rewrite]:
        """The rewrites that `verify=True` had to let through, because their layers could not be run."""
        return [rewrite for rewrite in self.rewrites if rewrite.unchecked is not None]

    def __str__(self) -> str:
        first = {rewrite.rule: rewrite for rewrite in reversed(self.rewrites)}
        lines = [f"{rule}: {count}, first at {', '.join(first[rule].layers)}" for rule, count in self.counts.items()]
        lines += [f"not checked: {r.rule} at {', '.join(r.layers)}: {r.unchecked}" for r in self.unchecked]
        return "\n".join(lines) or "no rule applied"
