"""What an optimization did."""

from collections import Counter

import attrs


@attrs.frozen
class Rewrite:
    rule: str
    layers: tuple[str, ...]
    """The paths of the layers that it replaced."""
    unchecked: str | None = None
    """When verifying: why this rewrite could not be run, if it could not."""


@attrs.define
class Report:
    """Pass one to `optimize`, which fills it in; print it for a summary."""

    rewrites: list[Rewrite] = attrs.Factory(list)

    @property
    def counts(self) -> Counter[str]:
        """How often each rule fired."""
        return Counter(rewrite.rule for rewrite in self.rewrites)

    @property
    def unchecked(self) -> list[Rewrite]:
        return [rewrite for rewrite in self.rewrites if rewrite.unchecked is not None]

    def __str__(self) -> str:
        first = {rewrite.rule: rewrite for rewrite in reversed(self.rewrites)}
        lines = [f"{rule}: {count}, first at {', '.join(first[rule].layers)}" for rule, count in self.counts.items()]
        lines += [f"not checked: {r.rule} at {', '.join(r.layers)}: {r.unchecked}" for r in self.unchecked]
        return "\n".join(lines) or "no rule applied"
