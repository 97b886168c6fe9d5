"""A profile, as data, as a table and as a trace."""

import json
from collections.abc import Iterable, Iterator, Mapping

import attrs

from netwright.core import BackendId
from netwright.core.files import PathLike, replacing
from netwright.strategies.execution.edges import Edge


@attrs.frozen(kw_only=True)
class ProfileRow:
    """The work that one backend does for one of the user's layers, or for several that it has fused."""

    layers: tuple[str, ...]
    workloads: tuple[str, ...]
    """The types of the layers that run, after the backend's lowering."""
    backend: BackendId
    is_layout: bool
    """Whether it is a transpose that the backend added for `layers`, and not their own work."""
    is_transfer: bool = False
    """Whether it carries an input or a result of `layers` to or from the backend's own memory."""
    seconds: float
    """The median over the runs."""
    operations: int
    """Two for each multiply-add in the definitions of its convolutions and matrix products."""
    output_bytes: int
    weight_bytes: int
    spans: tuple[tuple[float, float], ...] = attrs.field(repr=False)
    """When each workload started, and how long it took, in seconds of the last run."""

    @property
    def gflops(self) -> float:
        """Billions of `operations` a second."""
        return _gflops(self.operations, self.seconds)

    @property
    def label(self) -> str:
        return ("layout for " if self.is_layout else "transfer for " if self.is_transfer else "") + _names(self.layers)


@attrs.frozen
class Fallback:
    layers: tuple[str, ...]
    backend: BackendId
    reasons: Mapping[BackendId, str]
    """What each preferred backend said."""


@attrs.frozen(kw_only=True)
class Profile:
    """Printing it gives the table, the totals, the fallbacks and the edges."""

    rows: tuple[ProfileRow, ...] = attrs.field(repr=False)
    """In the order in which they start."""
    fallbacks: tuple[Fallback, ...] = attrs.field(repr=False)
    edges: tuple[Edge, ...] = attrs.field(repr=False)
    """How each tensor got from one backend to another, or between the caller and a backend."""
    seconds: float
    """The median of whole runs, which are not stopped after each layer as those for `rows` are."""
    runs: int
    threads: int
    tensor_bytes: int
    """The memory that a run's tensors share, apart from those whose sizes depend on data."""

    def table(self, top: int | None = None) -> str:
        """A line for each row in order, or for the `top` slowest."""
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
        """The totals, each fallback with its reasons, and each edge."""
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
        """Write the last run in Chrome's trace format, which Perfetto and chrome://tracing open."""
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
    return f"{edge.source or 'caller'} -> {edge.target or 'caller'}"


def _gflops(operations: int, seconds: float) -> float:
    return operations / seconds / 1e9 if seconds else 0.0


def _text(text: str) -> str:
    return str(text) if text.isprintable() else repr(str(text))


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_text, names))
