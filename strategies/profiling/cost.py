"""Holds what `nw.cost` counted, and gives it as tables."""

from collections.abc import Iterator, Sequence

import attrs

from netwright.core import UNKNOWN, Dim, dims
from netwright.strategies.profiling.scopes import by_scope, check_depth, depth_of
from netwright.strategies.summary import Weights, total_weight
from netwright.strategies.tables import aligned, printable

_WIDEST_CELL, _WIDEST_TOTAL = 32, 240


class _HasWeights:
    _weights: Weights

    @property
    def parameters(self) -> int:
        """How many weights there are, without shapes, indices, scalars and statistics. Shared ones count once."""
        return total_weight(self._weights).parameters

    @property
    def parameter_bytes(self) -> int:
        """The size of the `parameters`, as they are stored."""
        return total_weight(self._weights).nbytes


@attrs.frozen
class CostRow(_HasWeights):
    """The cost of one computing layer, with its bodies and the constants that it reads."""

    name: str
    """The layer's name."""
    type_name: str
    """The name of its type."""
    scope: str
    """Its scope."""
    macs: Dim
    """The multiply-adds that its definition calls for."""
    output_bytes: Dim
    """The size of its results that are used."""
    live_bytes: Dim
    """The size of all tensors that are alive while it runs, apart from constants."""
    _weights: Weights = attrs.field(repr=False, eq=False)


@attrs.frozen
class ScopeCost(_HasWeights):
    """The cost of the layers in one scope, with the scopes inside it."""

    macs: Dim
    """The sum of their `macs`."""
    peak_bytes: Dim
    """The largest of their `live_bytes`."""
    layer_count: int
    """How many they are."""
    _weights: Weights = attrs.field(repr=False, eq=False)


@attrs.frozen(kw_only=True, repr=False)
class Cost(_HasWeights):
    """What `nw.cost` counted. Print it for the rows, the scopes and the totals.

    A figure is an int, an expression over named sizes, or `nw.UNKNOWN`.
    """

    rows: tuple[CostRow, ...]
    """One for each computing layer, in the network's order."""
    peak_bytes: Dim
    """The most memory that inputs, state and results take at once, before any backend fuses layers."""
    unknown_at: tuple[str, ...]
    """The names of the layers that make a figure unknown, such as those whose sizes depend on data."""
    _weights: Weights = attrs.field(eq=False)

    @property
    def macs(self) -> Dim:
        """The multiply-adds of one run, in convolutions, matrix products, attention and recurrent layers."""
        return dims.total(row.macs for row in self.rows)

    @property
    def scopes(self) -> dict[str, ScopeCost]:
        """The cost of each scope, followed by those inside it. What lies in no scope is under ""."""
        return {
            scope: ScopeCost(
                dims.total(row.macs for row in rows),
                dims.largest(row.live_bytes for row in rows),
                len(rows),
                {key: weight for row in rows for key, weight in row._weights.items()},
            )
            for scope, rows in by_scope((row.scope, row) for row in self.rows).items()
        }

    def table(self, top: int | None = None) -> str:
        """Format the rows as a table, with a line for each.

        Args:
            top: Show only this many, those with the most arithmetic first. By default all are shown, in order.
        """
        lines = [
            ((row.macs, row.parameters, row.output_bytes, row.live_bytes), (row.type_name, row.name))
            for row in self.rows
        ]
        return _table(("MACs", "parameters", "output bytes", "live bytes", "type", "layer"), lines, top)

    def scope_table(self, top: int | None = None, *, depth: int | None = None) -> str:
        """Format `scopes` as a table. It is empty if there is no scope to show.

        Args:
            top: Show only this many, those with the most arithmetic first. By default all are shown, in order.
            depth: Show only this many levels: 1 for the outermost scopes. By default all are shown.
        """
        check_depth(depth)
        shown = {scope: row for scope, row in self.scopes.items() if depth is None or depth_of(scope) <= depth}
        lines = [
            ((row.macs, row.parameters, row.peak_bytes, row.layer_count), (scope or "(no scope)",))
            for scope, row in shown.items()
        ]
        return _table(("MACs", "parameters", "peak bytes", "layers", "scope"), lines, top) if any(shown) else ""

    @property
    def summary(self) -> str:
        """The text below the tables: the totals, and the layers that leave one unknown."""
        return "\n".join(self._summary())

    def _summary(self) -> Iterator[str]:
        yield f"Multiply-adds: {_figure(self.macs, _WIDEST_TOTAL)}"
        yield f"Parameters: {self.parameters:,} ({self.parameter_bytes:,} bytes)"
        yield f"Peak bytes of activations: {_figure(self.peak_bytes, _WIDEST_TOTAL)}"
        if any(len(str(figure)) > _WIDEST_TOTAL for figure in (self.macs, self.peak_bytes)):
            yield "Long expressions are cut short; give numbers for the named sizes."
        if self.unknown_at:
            names = [*map(printable, self.unknown_at[:5]), *["..."] * (len(self.unknown_at) > 5)]
            yield f"Unknown until it runs, because of: {', '.join(names)}"

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.table(), self.scope_table(), self.summary]))

    def __repr__(self) -> str:
        return f"Cost(macs={self.macs}, parameters={self.parameters}, peak_bytes={self.peak_bytes})"


def _table(heads: Sequence[str], lines: Sequence[tuple[Sequence[Dim], Sequence[str]]], top: int | None) -> str:
    """Line up four figures and then some names on each line. The first figure ranks the lines."""
    if top is not None:
        lines = sorted(lines, key=lambda line: -_typical(line[0][0]))[:top]
    cells = [(*(_figure(each) if each != 0 else "-" for each in row), *map(printable, names)) for row, names in lines]
    return aligned([heads, *cells], numbers=4)


def _typical(figure: Dim) -> float:
    """Give a figure a number to rank it by, as if each named size were 256. What is unknown may be the largest."""
    number = dims.substitute(figure, dict.fromkeys(dims.names_in(figure), 256))
    return number if isinstance(number, int) else float("inf")


def _figure(figure: Dim, width: int = _WIDEST_CELL) -> str:
    if isinstance(figure, int):
        return f"{figure:,}"
    text = "unknown" if figure is UNKNOWN else printable(str(figure))
    return text if len(text) <= width else f"{text[: width - 3]}..."
