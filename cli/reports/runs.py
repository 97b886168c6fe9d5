"""The reports on running, comparing and timing models, and on the backends that do it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs
import numpy as np

from netwright.cli.printing import say, section
from netwright.cli.reports.models import Binding, show_bindings
from netwright.cli.reports.report import Report
from netwright.core import Array, BackendId, TensorInfo
from netwright.strategies import CompiledModel
from netwright.strategies.comparison.result import Comparison
from netwright.strategies.execution.edges import Edge
from netwright.strategies.profiling.result import Profile, route

_VALUES_SHOWN = 8


@attrs.frozen(kw_only=True)
class Values:
    """An array in brief: its values if they are few, and the range and the mean of the finite ones."""

    name: str
    type: TensorInfo
    values: Sequence[float] | None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    not_finite: int

    @classmethod
    def of(cls, name: str, array: Array) -> Self:
        """Summarize an array."""
        finite = array[np.isfinite(array)]
        values = array.ravel().tolist() if array.size <= _VALUES_SHOWN else None
        info = TensorInfo(array.shape, array.dtype)
        brief = cls(name=name, type=info, values=values, not_finite=array.size - finite.size)
        if not finite.size:
            return brief
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64).item()
        return attrs.evolve(brief, min=finite.min().item(), max=finite.max().item(), mean=mean)

    def __str__(self) -> str:
        if self.values is not None:
            return f"[{', '.join(map(_number, self.values))}]"
        figures = {"min": self.min, "max": self.max, "mean": self.mean}
        parts = [f"{label} {_number(value)}" for label, value in figures.items() if value is not None]
        return ", ".join(parts + [f"{self.not_finite:,} not finite"] * bool(self.not_finite))


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _show_values(title: str, arrays: Iterable[Values]) -> None:
    section(title, ((each.name, each.type, each) for each in arrays))


@attrs.frozen
class PlacedLayer:
    """A layer's backend, and why each preferred one refused it."""

    name: str
    backend: BackendId
    refusals: Mapping[BackendId, str]


@attrs.frozen(kw_only=True)
class Placement:
    """Where a compiled model's layers run."""

    layers: Sequence[PlacedLayer]
    edges: Sequence[Edge]
    layer_counts: Mapping[BackendId, int]
    devices: Mapping[BackendId, str | None]

    @classmethod
    def of(cls, model: CompiledModel) -> Self:
        """Describe a compiled model."""
        placed = model.placement
        return cls(
            layers=[PlacedLayer(path, backend, model.refusals.get(path, {})) for path, backend in placed.items()],
            edges=list(model.edges),
            layer_counts=dict(Counter(placed.values()).most_common()),
            devices=devices_of(model),
        )

    def show(self) -> None:
        """Print each layer's backend, why earlier ones refused it, and the edges between backends."""

        def reasons(layer: PlacedLayer) -> str:
            return "; ".join(f"not {backend}: {why}" for backend, why in layer.refusals.items())

        section("Placement", ((each.name, each.backend, reasons(each)) for each in self.layers), figures=1)
        section("Edges", ((edge.tensor, route(edge), edge.strategy.value) for edge in self.edges), figures=2)
        section("Layers by backend", self.layer_counts.items())
        section("Devices", self.devices.items())


def devices_of(model: CompiledModel) -> dict[BackendId, str | None]:
    """Name the device of each backend that offers a choice."""
    return {each.backend_id: each.device for each in model.assignment.factories if each.devices}


@attrs.frozen(kw_only=True)
class Run(Report):
    """The report of `run`."""

    seed: int | None
    """None if the inputs came from files."""
    inputs: Sequence[Values]
    outputs: Sequence[Values]
    placement: Placement | None
    written: Sequence[Path]

    def show(self) -> None:
        if self.seed is not None:
            _show_values(f"Random inputs (seed {self.seed})", self.inputs)
        if self.placement:
            self.placement.show()
        for path in self.written:
            say(f"Wrote {path}")
        if not self.written:
            _show_values("Outputs", self.outputs)


@attrs.frozen
class Divergences(Report):
    """The report of `compare`."""

    diverges: bool
    comparison: Comparison
    _shows_every_row: bool

    def show(self) -> None:
        found = self.comparison
        say(f"{found.table()}\n{found.verdict}" if self._shows_every_row else str(found))


@attrs.frozen(kw_only=True)
class _Timing(Report):
    inputs: Sequence[Binding]
    chosen_shapes: Mapping[str, Sequence[int]]
    """The shapes of the inputs for which more than a batch had to be chosen."""
    devices: Mapping[BackendId, str | None]

    def show(self) -> None:
        chosen = ", at assumed sizes; --dim or --shape sets others" * bool(self.chosen_shapes)
        show_bindings(f"Inputs{chosen}", self.inputs)
        section("Devices", self.devices.items())


@attrs.frozen(kw_only=True)
class Profiling(_Timing):
    """The report of `profile`."""

    profile: Profile
    written: Path | None
    _top: int | None
    _depth: int | None

    def show(self) -> None:
        super().show()
        say(self.profile.report(self._top, self._depth))
        if self.written:
            say(f"Wrote {self.written}")


@attrs.frozen
class Spread:
    """The quartiles of some times."""

    min: float
    lower_quartile: float
    median: float
    upper_quartile: float
    max: float


@attrs.frozen(kw_only=True)
class Benchmark(_Timing):
    """The report of `bench`."""

    layer_counts: Mapping[BackendId, int]
    runs: int
    threads: int
    loading_seconds: float
    first_result_seconds: float
    seconds: Spread

    def show(self) -> None:
        super().show()
        section("Layers by backend", self.layer_counts.items())
        least, low, median, high, most = (each * 1e3 for each in attrs.astuple(self.seconds))
        rows = [
            ("first result", f"{self.first_result_seconds:.2f} s, of which loading took {self.loading_seconds:.2f} s"),
            ("median", f"{median:.3f} ms"),
            ("middle half", f"{low:.3f} to {high:.3f} ms"),
            ("range", f"{least:.3f} to {most:.3f} ms"),
        ]
        section(f"Times of {self.runs:,} run(s) on {self.threads} thread(s)", rows)


@attrs.frozen
class Backend:
    """A backend with its default device and those to choose from, or the reason why it is unavailable."""

    name: str
    device: str | None = None
    devices: Sequence[str] = ()
    unavailable: str | None = None

    def lines(self) -> list[str]:
        """Describe each device, under the number that --device takes."""
        if self.unavailable is not None:
            return [f"unavailable: {self.unavailable}"]
        default = self.devices.index(self.device) if self.device in self.devices else None
        numbered = [f"{number}: {name}{' [default]' * (number == default)}" for number, name in enumerate(self.devices)]
        return numbered or [self.device or "available"]


@attrs.frozen
class Backends(Report):
    """The report of `backends`."""

    backends: Sequence[Backend]

    def show(self) -> None:
        section("Backends", ((each.name, line) for each in self.backends for line in each.lines()))
