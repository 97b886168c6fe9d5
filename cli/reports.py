"""Prints the tables that the subcommands show."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from netwright.cli.printing import say, section
from netwright.core import Array, INetwork, IRule, TensorInfo
from netwright.strategies import CompiledModel, Report
from netwright.strategies.profiling.result import route
from netwright.strategies.summary import Summary

PLUGIN_HINT = "If a plug-in defines them, add --plugin FILE.py or install it."
_VALUES_SHOWN = 8
_PLACES_SHOWN = 5


def overview(network: INetwork) -> None:
    """Print a network's inputs, outputs, metadata, layer types and size."""
    summary = Summary(network)
    section("Network", [[network.name]] if network.name else [])
    defaults = network.input_defaults
    inputs = network.input_infos.items()
    section("Inputs", ((name, f"{info}, optional" if name in defaults else info) for name, info in inputs))
    section("Outputs", network.output_infos.items())
    section("Other signatures, which --signature picks", ([name] for name in network.other_signatures))
    entries = network.metadata.items()
    section("Metadata", ((key, f"{len(each):,} bytes" if isinstance(each, bytes) else each) for key, each in entries))
    say(f"Layers: {summary.layer_types.total():,}")
    section("Layer types", summary.layer_types.most_common())
    say(f"Parameters: {summary.parameters:,} ({summary.parameter_bytes:,} bytes)")
    stand_ins(summary)


def stand_ins(summary: Summary) -> None:
    """Print the operators of any StandIns, with their counts."""
    section(f"StandIns, which cannot run. {PLUGIN_HINT}", summary.stand_ins.most_common())


def optimization(before: Summary, after: Summary, applied: Counter[str]) -> None:
    """Print which rules fired, and the counts of layers before and after."""
    section("Rules applied", applied.most_common())
    if not applied:
        say("No rule applied")
    old, new = before.layer_types, after.layer_types
    say(f"Layers: {old.total():,} -> {new.total():,}")
    section("Layer types", ((kind, f"{old[kind]} -> {new[kind]}") for kind, _ in (old | new).most_common()))


def own_rules(rules: Iterable[IRule], report: Report) -> None:
    """Print where each of the user's rules fired."""

    def places(rule: IRule) -> str:
        found = [" + ".join(rewrite.layers) for rewrite in report.rewrites if rewrite.rule == rule.name]
        more = f" and {len(found) - _PLACES_SHOWN:,} more" if len(found) > _PLACES_SHOWN else ""
        return f"at {'; '.join(found[:_PLACES_SHOWN])}{more}" if found else "never fired; --explain RULE LAYER says why"

    section("Your rules", ((rule.name, places(rule)) for rule in rules))


def placement(model: CompiledModel) -> None:
    """Print each layer's backend, why earlier ones refused it, and the edges between backends."""

    def reasons(path: str) -> str:
        return "; ".join(f"not {backend}: {why}" for backend, why in model.refusals.get(path, {}).items())

    section("Placement", ((path, backend, reasons(path)) for path, backend in model.placement.items()))
    section("Edges", ((edge.tensor, route(edge), edge.strategy.value) for edge in model.edges))
    backend_counts(model)


def backend_counts(model: CompiledModel) -> None:
    """Print how many layers each backend runs, and on which device."""
    section("Layers by backend", Counter(model.placement.values()).most_common())
    chosen_devices(model)


def chosen_devices(model: CompiledModel) -> None:
    """Print the device of each backend that offers a choice."""
    section("Devices", ((each.backend_id, each.device) for each in model.assignment.factories if each.devices))


def input_types(arrays: Mapping[str, Array]) -> None:
    """Print the shape and the data type of each input."""
    section("Inputs", ((name, TensorInfo(array.shape, array.dtype)) for name, array in arrays.items()))


def tensors(title: str, arrays: Mapping[str, Array]) -> None:
    """Print the type of each array, with its values if they are few, or else with their range and mean."""
    section(title, ((name, TensorInfo(array.shape, array.dtype), _values(array)) for name, array in arrays.items()))


def _values(array: Array) -> str:
    if array.size <= _VALUES_SHOWN:
        return f"[{', '.join(map(_number, array.ravel().tolist()))}]"
    finite = array[np.isfinite(array)]
    parts = [f"{array.size - finite.size:,} not finite"] if finite.size < array.size else []
    if finite.size:
        with np.errstate(over="ignore"):
            figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(dtype=np.float64)}
        parts[:0] = (f"{label} {_number(value.item())}" for label, value in figures.items())
    return ", ".join(parts)


def _number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
