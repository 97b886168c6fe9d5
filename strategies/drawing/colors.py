"""Colours the layers of a picture by family, backend, time, error, rule or change."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from netwright.core import Family, INetwork, InvalidArgumentError, Layer
from netwright.core.graph.editor import any_order
from netwright.core.graph.inference import settled
from netwright.core.graph.listing import format_parameters
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.comparison.pairing import origins
from netwright.strategies.comparison.result import Comparison, ComparisonRow
from netwright.strategies.drawing.picture import Coloring, Mark, Swatch
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.profiling.result import Profile, ProfileRow
from netwright.strategies.report import Report

T = TypeVar("T")
ColorSource = CompiledModel | Profile | Comparison | Report

# All are light enough for dark text.
BLUE, ORANGE, GREEN, PURPLE, YELLOW = "#b9d7f7", "#fdd0a2", "#bfe6b8", "#d9c9f2", "#faeda0"
TEAL, PINK, SAND, GREY, RED = "#aee5e0", "#f8c8df", "#e3d5bf", "#e6e9ed", "#f98f88"
_DISTINCT = BLUE, ORANGE, GREEN, PURPLE, YELLOW, TEAL, PINK, SAND
_HEAT = "#fffbdc", "#fee9a0", "#fecf72", "#fdab5e", "#f8835c"
_LAST = 1000
"""The rank in the legend of the layers that a result does not cover."""
_BOUNDARY = Swatch(_LAST + 1, "input, output, constant", "#ffffff")
_FAULTY = Swatch(-1, "invalid", RED)
_OTHER = Swatch(_LAST, "other", GREY)
_FAMILY_COLORS = {
    Family.CONVOLUTION: BLUE,
    Family.MATRIX: PURPLE,
    Family.NORMALIZATION: GREEN,
    Family.ACTIVATION: ORANGE,
    Family.ARITHMETIC: YELLOW,
    Family.REDUCTION: TEAL,
    Family.MOVEMENT: SAND,
    Family.CONTROL: PINK,
    Family.CONVERSION: "#d5e59a",
}
_FAMILIES = {family: Swatch(rank, family.value, color) for rank, (family, color) in enumerate(_FAMILY_COLORS.items())}
_ERROR_BOUNDS = 1e-7, 1e-5, 1e-3
_ERROR_LABELS = "below 1e-7", "1e-7 to 1e-5", "1e-5 to 1e-3", "1e-3 or more"
_REMOVED = Swatch(0, "removed", "#fbb9b4")
_ADDED = Swatch(1, "added", GREEN)
_CHANGED = Swatch(2, "changed", YELLOW)
_REWIRED = Swatch(3, "rewired", BLUE)
_SAME = Swatch(4, "the same", GREY)
_MOST_NAMES = 8


def coloring_for(source: ColorSource | None) -> Coloring:
    """Choose the colouring that shows `source`, which is the `color_by` of `nw.draw`."""
    match source:
        case None:
            return Coloring("Layer family", _family)
        case CompiledModel():
            return _by_backend(source)
        case Profile():
            return _by_time(source)
        case Comparison():
            return _by_error(source)
        case Report():
            return _by_rule(source)
    raise InvalidArgumentError(
        "`color_by` is the result of `compile`, `profile` or `compare`, or the Report of `optimize`, "
        f"not {source!r:.80}"
    )


def is_measured(mark: Mark) -> bool:
    """Tell whether the result that coloured a layer had anything to say about it."""
    return mark.swatch.rank < _LAST


def names_text(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    return ", ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else "")


def _family(layer: Layer) -> Mark:
    if settled(layer).causes:
        return Mark(_FAULTY)
    return Mark(_FAMILIES.get(layer.descriptor.family, _OTHER) if layer.computes else _BOUNDARY)


def _partial(title: str, absent: str, mark: Callable[[Layer], Mark | None]) -> Coloring:
    """Make a colouring that may not cover every layer. Where `mark` gives None, the legend says `absent`."""
    rest = Mark(Swatch(_LAST, absent, GREY))
    return Coloring(title, lambda layer: (mark(layer) or rest) if layer.computes else Mark(_BOUNDARY))


def _origin_paths(layer: Layer) -> list[str]:
    around = layer.path.removesuffix(layer.name)
    return [around + name for name in origins(layer)]


def _found(table: Mapping[str, T], layer: Layer) -> T | None:
    """Look a layer up in a result, which names the layers of the network as given, or as first built."""
    return next((table[path] for path in [layer.path, *reversed(_origin_paths(layer))] if path in table), None)


def _categories(labels: Iterable[str]) -> dict[str, Swatch]:
    """Give each label a colour. They repeat once all are used."""
    colored = zip(dict.fromkeys(labels), itertools.cycle(_DISTINCT))
    return {label: Swatch(0, label, color) for label, color in colored}


def _by_backend(model: CompiledModel) -> Coloring:
    assignment = model.assignment
    swatches = _categories(str(factory.backend_id) for factory in assignment.factories)
    placed = {path: path for path in model.placement}
    for layer in with_bodies(assignment.network.layers):
        paths = _origin_paths(layer)
        # An expanded layer was placed under its own path, which its parts remember.
        if layer.computes and (home := next((path for path in [layer.path, *paths] if path in model.placement), None)):
            placed.update(dict.fromkeys(paths, home))

    def mark(layer: Layer) -> Mark | None:
        if (path := _found(placed, layer)) is None:
            return None
        backend = str(model.placement[path])
        refusals = ((f"not {name}", why) for name, why in model.refusals.get(path, {}).items())
        return Mark(swatches[backend], f"on {backend}", (("backend", backend), *refusals))

    return _partial("Backend", "optimized away", mark)


def _by_time(profile: Profile) -> Coloring:
    rows_of: dict[str, list[ProfileRow]] = defaultdict(list)
    for row in profile.rows:
        for name in row.layers:
            rows_of[name].append(row)

    def own_seconds(rows: Iterable[ProfileRow]) -> float:
        return sum(row.seconds for row in rows if not (row.is_layout or row.is_transfer))

    total = sum(row.seconds for row in profile.rows) or 1.0
    step = (max(map(own_seconds, rows_of.values()), default=0.0) or 1.0) / len(_HEAT)
    swatches = [
        Swatch(rank, f"{rank * step * 1e3:.3g} to {(rank + 1) * step * 1e3:.3g} ms", color)
        for rank, color in enumerate(_HEAT)
    ]

    def mark(layer: Layer) -> Mark | None:
        if not (rows := _found(rows_of, layer)):
            return None
        seconds = own_seconds(rows)
        facts = [
            (
                "layout" if row.is_layout else "transfer" if row.is_transfer else "time",
                f"{row.seconds * 1e3:.3f} ms on {row.backend} for {names_text(row.layers)}"
                + (f", {row.gflops:.1f} GFLOP/s" if row.operations else ""),
            )
            for row in rows
        ]
        is_shared = own_seconds(row for row in rows if len(row.layers) > 1) > 0
        note = f"{seconds * 1e3:.3f} ms, {seconds / total:.1%}" + (", shared" if is_shared else "")
        return Mark(swatches[min(int(seconds / step), len(_HEAT) - 1)], note, tuple(facts))

    return _partial("Time", "not timed", mark)


def _by_error(comparison: Comparison) -> Coloring:
    by_tensor = {row.tensor: row for row in comparison.rows}
    by_layer = {name: row for row in comparison.rows for name in (*row.origins, *row.layers)}

    def mark(layer: Layer) -> Mark | None:
        rows = [by_tensor[slot.name] for slot in layer.outputs if slot.name in by_tensor and not layer.network.owner]
        row = max(rows, key=lambda row: (row.diverges, row.own_error)) if rows else _found(by_layer, layer)
        return _error_mark(row) if row else None

    return _partial("Own error / largest value", "not compared", mark)


def _error_mark(row: ComparisonRow) -> Mark:
    share = row.own_error / (row.magnitude or 1.0)
    rank = bisect.bisect_right(_ERROR_BOUNDS, share)
    facts = (
        ("measured at", row.tensor),
        ("own error", f"{row.own_error:.3g}"),
        ("inherited error", f"{row.inherited_error:.3g}"),
        ("total error", f"{row.total_error:.3g}"),
        ("largest value", f"{row.magnitude:.3g}"),
    )
    if row.symptom:
        return Mark(Swatch(len(_HEAT), "diverges", RED), f"diverges by {share:.2g}", (*facts, ("symptom", row.symptom)))
    return Mark(Swatch(rank, _ERROR_LABELS[rank], _HEAT[rank]), f"error {share:.2g}", facts)


def _by_rule(report: Report) -> Coloring:
    swatches = _categories(report.counts)
    rules_of: dict[str, list[str]] = defaultdict(list)
    for rewrite in report.rewrites:
        for path in rewrite.layers:
            rules_of[path].append(rewrite.rule)

    def mark(layer: Layer) -> Mark | None:
        made = layer.provenance
        rules = [made.rule] if made and made.rule in swatches else list(dict.fromkeys(rules_of.get(layer.path, ())))
        return Mark(swatches[rules[0]], rules[0], (("rules", names_text(rules)),)) if rules else None

    return _partial("Rule", "not rewritten", mark)


def by_change(before: INetwork, after: INetwork) -> Coloring:
    """Colour the layers of two networks by what became of them.

    Layers are paired by path and type, so that this works for files too, which may have no provenance.
    """
    old, new = dict(_keyed(before)), dict(_keyed(after))
    marks = {layer: Mark(_REMOVED, _REMOVED.label) for key, layer in old.items() if key not in new}
    for key, layer in new.items():
        swatch = _change(old[key], layer) if key in old else _ADDED
        marks[layer] = Mark(swatch, "" if swatch is _SAME else swatch.label)
        if key in old:
            marks[old[key]] = marks[layer]
    return Coloring("Change", marks.__getitem__)


def _keyed(network: INetwork, around: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Layer]]:
    """Yield each layer, in bodies too, under a key of its name and type and those of the layers around it."""
    for layer in any_order(network):
        key = (*around, layer.name, layer.type_name)
        yield key, layer
        for field, body in layer.bodies.items():
            yield from _keyed(body, (*key, field))


def _change(old: Layer, new: Layer) -> Swatch:
    # Bodies compare by identity. Their own layers show what changed in them.
    same = format_parameters(old) == format_parameters(new) if old.bodies else old.descriptor == new.descriptor
    constants = [[None if source is None else source.const_tensor for source in layer.sources] for layer in (old, new)]
    if not same or constants[0] != constants[1]:
        return _CHANGED
    reads = [[source.name for source in layer.connected_sources if not source.const_tensor] for layer in (old, new)]
    return _SAME if reads[0] == reads[1] else _REWIRED
