"""Holds what `nw.profile` measured, and gives it as a table or a trace."""

import json
from collections.abc import Iterable, Iterator, Mapping

import attrs

from netwright.core import BackendId
from netwright.core.files import PathLike, replacing
from netwright.strategies.execution.edges import Edge
from netwright.strategies.profiling.scopes import by_scope, check_depth, depth_of
from netwright.strategies.tables import aligned, printable


@attrs.frozen(kw_only=True)
class ProfileRow:
    """The work that one backend does for one of your layers, or for several that it has fused."""

    layers: tuple[str, ...]
    """The names of your layers that the row covers."""
    scope: str = ""
    """The one scope in which it counts: that of the layer that does the most work, such as a convolution."""
    workloads: tuple[str, ...]
    """The types of the layers that run, after the backend's lowering."""
    backend: BackendId
    """The backend that runs them."""
    is_layout: bool
    """Whether it is a transpose that the backend added for `layers`, and not their own work."""
    is_transfer: bool = False
    """Whether it carries an input or a result of `layers` to or from the backend's own memory."""
    seconds: float
    """The row's time: the median over the runs."""
    operations: int
    """Two for each multiply-add in the definitions of its convolutions and matrix products."""
    output_bytes: int
    """The size of the results that it writes for other layers."""
    weight_bytes: int
    """The size of the constants that it reads, before the backend packs them."""
    spans: tuple[tuple[float, float], ...] = attrs.field(repr=False)
    """When each workload started, and how long it took, in seconds of the last run."""

    @property
    def gflops(self) -> float:
        """Billions of `operations` a second."""
        return _gflops(self.operations, self.seconds)

    @property
    def label(self) -> str:
        """The row's name in the table and the trace, such as `conv, act` or `layout for conv`."""
        return ("layout for " if self.is_layout else "transfer for " if self.is_transfer else "") + _names(self.layers)


@attrs.frozen(kw_only=True)
class ScopeRow:
    """The sums over the rows of one scope, with the scopes inside it."""

    seconds: float
    """The time of its rows."""
    own_seconds: float
    """The part of `seconds` that lies in no inner scope."""
    share: float
    """Its part of the time of all rows, from 0 to 1."""
    operations: int
    """The `operations` of its rows."""
    layer_count: int
    """How many of your layers it holds, with those that were optimized away, and without constants and bodies."""

    @property
    def gflops(self) -> float:
        """Billions of `operations` a second."""
        return _gflops(self.operations, self.seconds)


@attrs.frozen
class Fallback:
    """Layers that went to a later backend in the list, because the preferred ones refused them."""

    layers: tuple[str, ...]
    """The names of your layers, or the path of one in a body."""
    backend: BackendId
    """The backend that took them."""
    reasons: Mapping[BackendId, str]
    """Why each preferred backend refused them."""


@attrs.frozen(kw_only=True)
class Profile:
    """What `nw.profile` measured. Print it for the rows, the scopes, the totals, the fallbacks and the edges.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((1, 8)))
        >>> _ = network.add_output("y", L.fully_connected(x, np.ones((4, 8)), name="dense"))
        >>> [(row.label, row.operations) for row in nw.profile(network, runs=3, backends=["CpuRef"]).rows]
        [('dense', 64)]
    """

    rows: tuple[ProfileRow, ...] = attrs.field(repr=False)
    """The timed work, in the order in which it starts."""
    layer_scopes: Mapping[str, str] = attrs.field(repr=False, factory=dict, hash=False)
    """The scope of each of your layers, by its name."""
    fallbacks: tuple[Fallback, ...] = attrs.field(repr=False)
    """The layers that did not go to the first backend."""
    edges: tuple[Edge, ...] = attrs.field(repr=False)
    """How each tensor got from one backend to another, or between the caller and a backend."""
    seconds: float
    """The median of whole runs, which are not stopped after each layer as those for `rows` are."""
    runs: int
    """How many runs were timed."""
    threads: int
    """The most threads that a run could use."""
    tensor_bytes: int
    """The memory that a run's tensors share, apart from those whose sizes depend on data."""

    def table(self, top: int | None = None) -> str:
        """Format the rows as a table, with a line for each.

        Args:
            top: Show only this many, the slowest first. By default all are shown, in order.
        """
        total = sum(row.seconds for row in self.rows) or 1
        cells: list[tuple[str, ...]] = [
            ("ms", "share", "GFLOP/s", "output KiB", "weights KiB", "backend", "workload", "layers")
        ]
        cells += [
            (
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / total:.1%}",
                f"{row.gflops:.1f}" if row.operations else "-",
                *(f"{size / 1024:,.1f}" if size else "-" for size in (row.output_bytes, row.weight_bytes)),
                printable(row.backend),
                printable("+".join(dict.fromkeys(row.workloads))),
                row.label,
            )
            for row in (self.rows if top is None else sorted(self.rows, key=lambda row: -row.seconds)[:top])
        ]
        return aligned(cells, numbers=5)

    @property
    def scopes(self) -> dict[str, ScopeRow]:
        """The sums for each scope, followed by those inside it. What lies in no scope is under "".

        Each row counts once at each level, so the outermost scopes and "" add up to all rows.
        """
        total = sum(row.seconds for row in self.rows) or 1
        layers = ((scope, None) for scope in self.layer_scopes.values())
        sums = {}
        for scope, members in by_scope([*layers, *((row.scope, row) for row in self.rows)]).items():
            rows = [row for row in members if row is not None]
            seconds = sum(row.seconds for row in rows)
            sums[scope] = ScopeRow(
                seconds=seconds,
                own_seconds=sum(row.seconds for row in rows if row.scope == scope),
                share=seconds / total,
                operations=sum(row.operations for row in rows),
                layer_count=len(members) - len(rows),
            )
        return sums

    def scope_table(self, top: int | None = None, *, depth: int | None = None) -> str:
        """Format `scopes` as a table. It is empty if there is no scope to show.

        Args:
            top: Show only this many, the slowest first. By default all are shown, in order.
            depth: Show only this many levels: 1 for the outermost scopes. By default all are shown.
        """
        check_depth(depth)
        shown = [(scope, row) for scope, row in self.scopes.items() if depth is None or depth_of(scope) <= depth]
        if not any(scope for scope, _ in shown):
            return ""
        cells: list[tuple[str, ...]] = [("ms", "share", "own ms", "MFLOP", "GFLOP/s", "layers", "scope")]
        cells += [
            (
                f"{row.seconds * 1e3:.3f}",
                f"{row.share:.1%}",
                f"{row.own_seconds * 1e3:.3f}",
                *((f"{row.operations / 1e6:,.3f}", f"{row.gflops:.1f}") if row.operations else ("-", "-")),
                f"{row.layer_count:,}",
                printable(scope) or "(no scope)",
            )
            for scope, row in (shown if top is None else sorted(shown, key=lambda each: -each[1].seconds)[:top])
        ]
        return aligned(cells, numbers=6)

    def report(self, top: int | None = None, depth: int | None = None) -> str:
        """Join `table`, `scope_table` and `summary`."""
        scopes = self.scope_table(top, depth=depth)
        return "\n".join([self.table(top), *(["", scopes, ""] if scopes else []), self.summary])

    @property
    def summary(self) -> str:
        """The text below the table: the totals, each fallback with its reasons, and each edge."""
        return "\n".join(self._summary())

    def _summary(self) -> Iterator[str]:
        gflops = _gflops(sum(row.operations for row in self.rows), self.seconds)
        yield (
            f"Whole run: {self.seconds * 1e3:.3f} ms, {gflops:.1f} GFLOP/s, {self.tensor_bytes / 1024:,.1f} KiB of "
            f"tensors (the median of {self.runs} run(s) on {self.threads} thread(s))"
        )
        for backend in dict.fromkeys(row.backend for row in self.rows):
            seconds = [row.seconds for row in self.rows if row.backend == backend]
            yield f"{printable(backend)}: {sum(seconds) * 1e3:.3f} ms in {len(seconds)} row(s)"
        for each in self.fallbacks:
            reasons = "; ".join(f"not {backend}: {why}" for backend, why in each.reasons.items())
            yield f"Fallback to {printable(each.backend)}: {_names(each.layers)}: {printable(reasons)}"
        for edge in self.edges:
            yield f"Edge {printable(route(edge))}: {printable(edge.tensor)}: {edge.strategy.value}"

    def write_trace(self, path: PathLike) -> None:
        """Write the last run in Chrome's trace format, which Perfetto and chrome://tracing open.

        Args:
            path: The JSON file to write.
        """
        events = [
            {
                **{"name": row.label, "cat": row.backend, "ph": "X", "pid": 1, "tid": 1},
                **{"ts": start * 1e6, "dur": length * 1e6},
                "args": {"workload": workload, "gflops": row.gflops}
                | {key: getattr(row, key) for key in ("layers", "backend", "output_bytes", "weight_bytes")},
            }
            for row in self.rows
            for workload, (start, length) in zip(row.workloads, row.spans, strict=True)
        ]
        with replacing(path) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), encoding="ascii")

    def __str__(self) -> str:
        return self.report()


def route(edge: Edge) -> str:
    """Describe where an edge leads, as in `caller -> GpuAcc`."""
    return f"{edge.source or 'caller'} -> {edge.target or 'caller'}"


def _gflops(operations: int, seconds: float) -> float:
    return operations / seconds / 1e9 if seconds else 0.0


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(printable, names))
