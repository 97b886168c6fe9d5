"""The reports on what a model holds, and on the files that are made from it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs

from netwright.cli.printing import say, section
from netwright.cli.reports.report import Report
from netwright.core import UNKNOWN, Array, Fault, INetwork, TensorInfo, dims
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.profiling.cost import Cost
from netwright.strategies.report import Rewrite
from netwright.strategies.summary import Summary
from netwright.strategies.tables import LONG_NAME, screen_width, shortened

PLUGIN_HINT = "If a plug-in defines them, add --plugin FILE.py or install it."
_PLACES_SHOWN = 5


@attrs.frozen
class Binding:
    """An input or an output."""

    name: str
    type: TensorInfo
    is_optional: bool = False


def inputs_of(network: INetwork) -> list[Binding]:
    """Describe a network's inputs."""
    defaults = network.input_defaults
    return [Binding(name, info, name in defaults) for name, info in network.input_infos.items()]


def outputs_of(network: INetwork) -> list[Binding]:
    """Describe a network's outputs."""
    return [Binding(name, info) for name, info in network.output_infos.items()]


def types_of(arrays: Mapping[str, Array]) -> list[Binding]:
    """Describe the inputs of a run."""
    return [Binding(name, TensorInfo(array.shape, array.dtype)) for name, array in arrays.items()]


def show_bindings(title: str, bindings: Iterable[Binding]) -> None:
    """Print the type of each input or output."""
    section(title, ((each.name, f"{each.type}{', optional' * each.is_optional}") for each in bindings))


def _show_stand_ins(operators: Mapping[str, int]) -> None:
    section(f"StandIns, which cannot run. {PLUGIN_HINT}", Counter(operators).most_common())


@attrs.frozen(kw_only=True)
class CostTables:
    """The costs by layer and by scope. Expressions in several sizes fit no table, so those get usual numbers."""

    chosen_shapes: Mapping[str, Sequence[int]]
    cost: Cost
    _top: int | None
    _depth: int | None

    def show(self) -> None:
        """Print both tables."""
        if self.chosen_shapes:
            say("")
            title = "The tables are for these shapes; --dim or --shape sets others"
            section(title, ((name, dims.format_shape(shape)) for name, shape in self.chosen_shapes.items()))
        for table in filter(None, [self.cost.table(self._top), self.cost.scope_table(self._top, depth=self._depth)]):
            say(f"\n{table}")


@attrs.frozen(kw_only=True)
class Inspection(Report):
    """The report of `inspect`."""

    name: str
    inputs: Sequence[Binding]
    outputs: Sequence[Binding]
    other_signatures: Sequence[str]
    metadata: Mapping[str, object]
    layer_count: int
    layer_types: Mapping[str, int]
    parameters: int
    parameter_bytes: int
    stand_ins: Mapping[str, int]
    cost: Cost | None
    """None for a network that is invalid."""
    layers: INetwork | None
    cost_tables: CostTables | None

    @classmethod
    def of(cls, network: INetwork, *, cost: Cost | None, cost_tables: CostTables | None, with_layers: bool) -> Self:
        """Describe a network."""
        summary = Summary(network)
        return cls(
            name=network.name,
            inputs=inputs_of(network),
            outputs=outputs_of(network),
            other_signatures=list(network.other_signatures),
            metadata=network.metadata,
            layer_count=summary.layer_types.total(),
            layer_types=dict(summary.layer_types.most_common()),
            parameters=summary.parameters,
            parameter_bytes=summary.parameter_bytes,
            stand_ins=summary.stand_ins,
            cost=cost,
            layers=network if with_layers else None,
            cost_tables=cost_tables,
        )

    def show(self) -> None:
        section("Network", [[self.name]] if self.name else [])
        show_bindings("Inputs", self.inputs)
        show_bindings("Outputs", self.outputs)
        section("Other signatures, which --signature picks", ([name] for name in self.other_signatures))
        entries = self.metadata.items()
        section("Metadata", ((key, f"{len(v):,} bytes" if isinstance(v, bytes) else v) for key, v in entries))
        say(f"Layers: {self.layer_count:,}")
        section("Layer types", self.layer_types.items())
        say(self.cost.summary if self.cost else f"Parameters: {self.parameters:,} ({self.parameter_bytes:,} bytes)")
        figures = (self.cost.macs, self.cost.peak_bytes) if self.cost else ()
        if names := sorted({name for figure in figures for name in dims.names_in(figure)}):
            say(f"For numbers, add {' '.join(f'--dim {name}=N' for name in names)}")
        elif UNKNOWN in figures and any(UNKNOWN in each.type.shape for each in self.inputs):
            say("For numbers, add --shape NAME=SIZES")
        _show_stand_ins(self.stand_ins)
        if self.cost_tables:
            self.cost_tables.show()
        if self.layers is not None:
            say(f"\n{_listing(self.layers)}")


def _listing(network: INetwork) -> str:
    """List the layers, with long names shortened on a terminal, since a line has several."""
    if screen_width() is None:
        return str(network)
    short = shortened((slot.name for layer in with_bodies(network.layers) for slot in layer.outputs), LONG_NAME)
    return re.sub(r"[^\s,()=]+?(?=:?(?:[\s,()=]|$))", lambda name: short.get(name[0], name[0]), str(network))


@attrs.frozen(kw_only=True)
class Validation(Report):
    """The report of `validate`."""

    model: Path
    is_valid: bool
    faults: Sequence[Fault] = ()
    stand_ins: Mapping[str, int] = attrs.Factory(dict)

    def show(self) -> None:
        if self.is_valid:  # or else the error tells why not
            say(f"{self.model} is valid")
        _show_stand_ins(self.stand_ins)


@attrs.frozen
class OutputCheck:
    """How far one output of a written file is from the network's."""

    name: str
    error: float
    allowed: float
    differs: bool


@attrs.frozen
class Check:
    """A written file's results in one runtime: "Netwright", or that of its format."""

    runtime: str
    version: str
    runs: int
    outputs: Sequence[OutputCheck]

    def show(self) -> None:
        """Print the worst run of each output."""
        judge = "Read back by Netwright" if self.runtime == "Netwright" else f"Judged by {self.runtime} {self.version}"
        rows = [
            (each.name, f"{each.error:.3g}", f"{each.allowed:.3g}", "DIFFERS" * each.differs) for each in self.outputs
        ]
        section(judge + f", over {self.runs} runs" * (self.runs > 1), [("output", "error", "allowed", ""), *rows])


@attrs.frozen(kw_only=True)
class Conversion(Report):
    """The report of `convert`."""

    written: Path | None
    inputs: Sequence[Binding]
    outputs: Sequence[Binding]
    layer_count: int
    stand_ins: Mapping[str, int]
    checks: Sequence[Check]

    @classmethod
    def of(cls, network: INetwork, written: Path | None, checks: Sequence[Check]) -> Self:
        """Describe a network that was written, or that failed its `checks`."""
        summary = Summary(network)
        return cls(
            written=written,
            inputs=inputs_of(network),
            outputs=outputs_of(network),
            layer_count=summary.layer_types.total(),
            stand_ins=summary.stand_ins,
            checks=checks,
        )

    def show(self) -> None:
        for check in self.checks:
            check.show()
        if self.written:
            say(f"Wrote {self.written}")
        _show_stand_ins(self.stand_ins)


class Extraction(Conversion):
    """The report of `extract`."""

    def show(self) -> None:
        show_bindings("Inputs", self.inputs)
        show_bindings("Outputs", self.outputs)
        say(f"Layers: {self.layer_count:,}")
        super().show()


@attrs.frozen
class Counts:
    """How many layers there are in a first network and in a second."""

    before: int
    after: int

    def __str__(self) -> str:
        return f"{self.before:,} -> {self.after:,}"


def counts_by_type(before: INetwork, after: INetwork) -> dict[str, Counts]:
    """Count the computing layers of each type in two networks, the most frequent type first."""
    old, new = Summary(before).layer_types, Summary(after).layer_types
    return {kind: Counts(old[kind], new[kind]) for kind, _ in (old | new).most_common()}


def total(counts: Mapping[str, Counts]) -> Counts:
    """Add up the counts of all types."""
    return Counts(sum(each.before for each in counts.values()), sum(each.after for each in counts.values()))


@attrs.frozen(kw_only=True)
class Optimization(Report):
    """The report of `optimize`. With only `--explain`, or after a wrong rewrite, nothing is written."""

    written: Path | None = None
    explanation: str | None = None
    rules: Mapping[str, int] = attrs.Factory(dict)
    own_rules: Sequence[str] = ()
    rewrites: Sequence[Rewrite] = ()
    verified: int | None = None
    layer_count: Counts | None = None
    layer_types: Mapping[str, Counts] = attrs.Factory(dict)
    wrong_rewrite: Rewrite | None = None
    reproducer: Path | None = None

    def show(self) -> None:
        if self.explanation:
            say(self.explanation)
        if not self.written:
            return
        section("Rules applied", self.rules.items())
        if not self.rules:
            say("No rule applied")
        say(f"Layers: {self.layer_count}")
        section("Layer types", self.layer_types.items())
        section("Your rules", ((rule, self._places(rule)) for rule in self.own_rules))
        if self.verified is not None:
            say(f"Verified {self.verified:,} of {len(self.rewrites):,} rewrites")
        say(f"Wrote {self.written}")

    def _places(self, rule: str) -> str:
        found = [" + ".join(rewrite.layers) for rewrite in self.rewrites if rewrite.rule == rule]
        more = f" and {len(found) - _PLACES_SHOWN:,} more" if len(found) > _PLACES_SHOWN else ""
        return f"at {'; '.join(found[:_PLACES_SHOWN])}{more}" if found else "never fired; --explain RULE LAYER says why"
