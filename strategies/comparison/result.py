"""Holds what `nw.compare` found, and formats it."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from netwright.strategies.tables import aligned, printable

_ROWS_SHOWN = 20
_LAYERS_SHOWN = 8


@attrs.frozen(kw_only=True)
class ComparisonRow:
    """One tensor that both sides compute. Errors are the largest absolute differences, as real numbers."""

    tensor: str
    """The tensor's name in the first network."""
    layers: tuple[str, ...]
    """The second side's layers between the previous paired tensors and this one: a layer, or a fused group."""
    origins: tuple[str, ...]
    """The layers of the network as first built, from which `layers` were made."""
    rules: tuple[str, ...]
    """The rules that last rewrote `layers`."""
    backend: str | None
    """The backend that computed the tensor on the second side."""
    own_error: float
    """The difference when `layers` start from the first side's values. Only this decides whether the row diverges."""
    inherited_error: float
    """How far the second side's own, earlier values move that result."""
    total_error: float
    """The difference when each side runs by itself."""
    magnitude: float
    """The largest finite absolute value in the first side's tensor."""
    symptom: str | None
    """How the own error goes beyond rounding, if it does."""

    @property
    def diverges(self) -> bool:
        """Whether the own error goes beyond rounding and the `tolerance`."""
        return self.symptom is not None


@attrs.frozen(repr=False)
class Comparison:
    """What `nw.compare` found. Print it for the rows around the first divergence, and the verdict.

    Example:
        >>> def network(factor):
        ...     made = nw.INetwork()
        ...     x = made.add_input("x", nw.TensorInfo((4,)))
        ...     made.add_output("y", L.tanh(L.multiply(x, factor, name="scaled")))
        ...     return made
        >>> nw.compare(network(2), network(3)).first_divergence.tensor
        'scaled'
    """

    rows: tuple[ComparisonRow, ...]
    """One for each tensor that both sides compute, in the order in which the second side runs."""
    unpaired: tuple[str, ...]
    """The first side's tensors that the second does not compute: fused away, or under another name."""

    @property
    def first_divergence(self) -> ComparisonRow | None:
        """The first row that diverges, or None if the two sides agree."""
        return next((row for row in self.rows if row.diverges), None)

    def table(self, rows: Sequence[ComparisonRow] | None = None) -> str:
        """Format rows as a table, with a line for each.

        Args:
            rows: Those to show. By default, all.
        """
        cells = [("own", "inherited", "total", "magnitude", "backend", "", "tensor", "layers")]
        for row in self.rows if rows is None else rows:
            own, inherited, total, size = (
                f"{each:.3g}" for each in (row.own_error, row.inherited_error, row.total_error, row.magnitude)
            )
            verdict, layers = "DIVERGES" * row.diverges, _last(row.layers, printable)
            cells.append((own, inherited, total, size, row.backend or "", verdict, printable(row.tensor), layers))
        return aligned(cells, numbers=4, names=2)

    @property
    def verdict(self) -> str:
        """A few lines that count the tensors, and tell which diverges first and what made it."""
        return "\n".join(self._verdict())

    def _verdict(self) -> Iterator[str]:
        counts = f"{len(self.rows)} tensor(s) compared, {len(self.unpaired)} unpaired"
        if (row := self.first_divergence) is None:
            yield f"No divergence: {counts}"
            return
        yield f"{sum(each.diverges for each in self.rows)} diverging: {counts}"
        yield f"First divergence: {row.tensor!r} {row.symptom}"
        if row.layers:
            yield f"  computed by {_last(row.layers)}" + (f" on {row.backend}" if row.backend else "")
        if row.rules:
            yield f"  made by the rule {', '.join(map(repr, row.rules))} from {_last(row.origins)}"
        yield f"  own error {row.own_error:.3g}, inherited error {row.inherited_error:.3g}"

    def __str__(self) -> str:
        """The rows around the first divergence, or else the last ones, and the verdict."""
        first = self.first_divergence
        last_start = len(self.rows) - _ROWS_SHOWN
        start = max(0, min(self.rows.index(first) - _ROWS_SHOWN // 2, last_start) if first else last_start)
        shown = self.rows[start : start + _ROWS_SHOWN]
        note = f"\n(rows {start + 1} to {start + len(shown)} of {len(self.rows)})" if last_start > 0 else ""
        return f"{self.table(shown)}{note}\n{self.verdict}"

    def __repr__(self) -> str:
        first = self.first_divergence
        return f"<Comparison of {len(self.rows)} tensors: {f'{first.tensor!r} diverges' if first else 'no divergence'}>"


def _last(names: Sequence[str], spell: Callable[[str], str] = repr) -> str:
    """List the last few of some layers. Between two tensors that are paired there may be hundreds."""
    earlier = len(names) - _LAYERS_SHOWN
    return f"{earlier:,} earlier layers and " * (earlier > 0) + ", ".join(map(spell, names[-_LAYERS_SHOWN:]))
