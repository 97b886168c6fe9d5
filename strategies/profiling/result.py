"""Holds what `nw.profile` measured, and gives it as a table or a trace."""

import json
from collections.abc import Iterable, Iterator, Mapping

import attrs

from netwright.core import BackendId
from netwright.core.files import PathLike, replacing
from netwright.strategies.execution.edges import Edge


@attrs.frozen(kw_only=True)
class ProfileRow:
    """The work that one backend does for one of your layers, or for several that it has fused."""

    layers: tuple[str, ...]
    """The names of your layers that the row covers."""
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
    """What `nw.profile` measured. Print it for the table, the totals, the fallbacks and the edges.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((1, 8)))
        >>> _ = network.add_output("y", L.fully_connected(x, np.ones((4, 8)), name="dense"))
        >>> [(row.label, row.operations) for row in nw.profile(network, runs=3, backends=["CpuRef"]).rows]
        [('dense', 64)]
    """

    rows: tuple[ProfileRow, ...] = attrs.field(repr=False)
    """The timed work, in the order in which it starts."""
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
                _text(row.backend),
                _text("+".join(dict.fromkeys(row.workloads))),
                row.label,
            )
            for row in (self.rows if top is None else sorted(self.rows, key=lambda row: -row.seconds)[:top])
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(
            "  ".join([*map(str.rjust, line[:5], widths), *map(str.ljust, line[5:-1], widths[5:]), line[-1]])
            for line in cells
        )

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
            yield f"{_text(backend)}: {sum(seconds) * 1e3:.3f} ms in {len(seconds)} row(s)"
        for each in self.fallbacks:
            reasons = "; ".join(f"not {backend}: {why}" for backend, why in each.reasons.items())
            yield f"Fallback to {_text(each.backend)}: {_names(each.layers)}: {_text(reasons)}"
        for edge in self.edges:
            yield f"Edge {_text(route(edge))}: {_text(edge.tensor)}: {edge.strategy.value}"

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
        return f"{self.table()}\n{self.summary}"


def route(edge: Edge) -> str:
    """Describe where an edge leads, as in `caller -> GpuAcc`."""
    return f"{edge.source or 'caller'} -> {edge.target or 'caller'}"


def _gflops(operations: int, seconds: float) -> float:
    return operations / seconds / 1e9 if seconds else 0.0


def _text(text: str) -> str:
    return str(text) if text.isprintable() else repr(str(text))


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_text, names))
