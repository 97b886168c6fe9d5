"""Holds what `nw.compare` found, and formats it."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from netwright.strategies.tables import aligned, printable

_ROWS_SHOWN = 20
_LAYERS_SHOWN = 8
_LOSSES_SHOWN = 3
FAR_OFF = 0.35
"""The relative error that quantization may build up at an output."""


@attrs.frozen(kw_only=True)
class QuantizationLoss:
    """How far a tensor of a quantized network is from the float network's. Errors are root mean squares."""

    step: float | None
    """The tensor's scale, or the largest of them. None if it is a float that was computed from quantized values."""
    own: float
    """The error when its layers start from the float network's values, as a share of the values themselves."""
    total: float
    """That share when each network runs by itself."""
    own_steps: float | None
    """The own error in steps. Rounding alone gives about 0.29."""
    total_steps: float | None
    """The total error in steps."""
    clipped: float
    """The share of the float values that lie beyond the tensor's range, unless the next activation saturates there."""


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
    """The difference when `layers` start from the first side's values. This is what makes a row diverge."""
    inherited_error: float
    """How far the second side's own, earlier values move that result."""
    total_error: float
    """The difference when each side runs by itself."""
    magnitude: float
    """The largest finite absolute value in the first side's tensor."""
    symptom: str | None
    """How the own error goes beyond rounding, if it does."""
    quantization: QuantizationLoss | None = None
    """The errors in steps and as shares, if the first side computes the tensor in floats and the second does not."""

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
        headings, figures = _IN_STEPS if self._losses() else _ABSOLUTE
        cells = [(*headings, "backend", "", "tensor", "layers")]
        for row in self.rows if rows is None else rows:
            verdict, layers = "DIVERGES" * row.diverges, _last(row.layers, printable)
            cells.append((*figures(row), row.backend or "", verdict, printable(row.tensor), layers))
        return aligned(cells, numbers=len(headings), names=2)

    def _losses(self) -> list[tuple[str, QuantizationLoss]]:
        """List the tensors that only the second side quantizes."""
        return [(row.tensor, row.quantization) for row in self.rows if row.quantization]

    @property
    def verdict(self) -> str:
        """A few lines that count the tensors, and tell which diverges first and what made it."""
        return "\n".join([*self._verdict(), *self._verdict_on_losses()])

    def _verdict_on_losses(self) -> Iterator[str]:
        losses = self._losses()
        if far := next(((tensor, loss) for tensor, loss in losses if loss.total > FAR_OFF), None):
            yield f"The total error first exceeds {FAR_OFF:.0%} at {far[0]!r}, with {far[1].total:.0%}"
        if worst := sorted(losses, key=lambda each: -each[1].own)[:_LOSSES_SHOWN]:
            yield "Largest own errors of quantization:"
            yield from (f"  {loss.own:.1%} at {tensor!r}" for tensor, loss in worst)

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


def _absolute(row: ComparisonRow) -> list[str]:
    return [f"{each:.3g}" for each in (row.own_error, row.inherited_error, row.total_error, row.magnitude)]


def _in_steps(row: ComparisonRow) -> list[str]:
    if (loss := row.quantization) is None:
        return ["", "", "", "", "", ""]
    own, total, step = ("" if each is None else f"{each:.3g}" for each in (loss.own_steps, loss.total_steps, loss.step))
    return [f"{loss.own:.1%}", own, f"{loss.total:.1%}", total, step, f"{loss.clipped:.2%}" * bool(loss.clipped)]


_ABSOLUTE = ("own", "inherited", "total", "magnitude"), _absolute
_IN_STEPS = ("own", "steps", "total", "steps", "scale", "clipped"), _in_steps


def _last(names: Sequence[str], spell: Callable[[str], str] = repr) -> str:
    """List the last few of some layers. Between two tensors that are paired there may be hundreds."""
    earlier = len(names) - _LAYERS_SHOWN
    return f"{earlier:,} earlier layers and " * (earlier > 0) + ", ".join(map(spell, names[-_LAYERS_SHOWN:]))
