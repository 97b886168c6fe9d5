"""Colours the layers and scopes of a picture by family, backend, time, error, rule, change or any number."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Protocol, TypeVar, runtime_checkable

import attrs

from netwright.core import Family, INetwork, InvalidArgumentError, Layer, require
from netwright.core.graph.inference import settled
from netwright.core.graph.traversal import with_bodies
from netwright.strategies.comparison.changes import Change, paired_layers
from netwright.strategies.comparison.pairing import origins
from netwright.strategies.comparison.result import Comparison, ComparisonRow
from netwright.strategies.drawing.picture import FAULTY, Coloring, Mark, Node, Swatch
from netwright.strategies.execution.model import CompiledModel
from netwright.strategies.profiling.result import Profile, ProfileRow
from netwright.strategies.profiling.scopes import enclosing
from netwright.strategies.report import Report

T = TypeVar("T")


@runtime_checkable
class HasErrors(Protocol):
    """A result that gives layers an error each, as a quantization report does."""

    @property
    def errors(self) -> Mapping[str, float]:
        """The errors, by the layers' names."""


ColorSource = CompiledModel | Profile | Comparison | Report | HasErrors | Mapping[str, float]

# All are light enough for dark text.
BLUE, ORANGE, GREEN, PURPLE, YELLOW = "#b9d7f7", "#fdd0a2", "#bfe6b8", "#d9c9f2", "#faeda0"
TEAL, PINK, SAND, GREY, RED = "#aee5e0", "#f8c8df", "#e3d5bf", "#e6e9ed", FAULTY.color
_DISTINCT = BLUE, ORANGE, GREEN, PURPLE, YELLOW, TEAL, PINK, SAND
_HEAT = "#fffbdc", "#fee9a0", "#fecf72", "#fdab5e", "#f8835c"
_LAST = 1000
"""The rank in the legend of the layers that a result does not cover."""
_BOUNDARY = Swatch(_LAST + 1, "input, output, constant", "#ffffff")
_SCOPE = Swatch(_LAST + 2, "scope", "#dbe3ee")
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
# A scope's time would be off the scale of layers' times, so it has its own.
_SHARE_BOUNDS = 0.01, 0.03, 0.1, 0.3
_SHARE_LABELS = "below 1%", "1% to 3%", "3% to 10%", "10% to 30%", "30% or more"
_SHARE_COLORS = "#f4f0fc", "#e5dbf7", "#d3c2f1", "#bfa6ea", "#ab8be2"
_ERROR_BOUNDS = 1e-7, 1e-5, 1e-3
_ERROR_LABELS = "below 1e-7", "1e-7 to 1e-5", "1e-5 to 1e-3", "1e-3 or more"
_LOSS_BOUNDS = 0.01, 0.03, 0.1
_LOSS_LABELS = "quantized: below 1%", "quantized: 1% to 3%", "quantized: 3% to 10%", "quantized: 10% or more"
_REMOVED = Swatch(0, "removed", "#fbb9b4")
_ADDED = Swatch(1, "added", GREEN)
_CHANGED = Swatch(2, "changed", YELLOW)
_REWIRED = Swatch(3, "rewired", BLUE)
_SAME = Swatch(4, "the same", GREY)
_CHANGES = dict(zip(Change, (_SAME, _REWIRED, _CHANGED, _ADDED, _REMOVED), strict=True))
_MOST_NAMES = 8


def coloring_for(source: ColorSource | None) -> Coloring:
    """Choose the colouring that shows `source`, which is the `color_by` of `nw.draw`."""
    match source:
        case None:
            return Coloring("Layer family", _family, lambda path, nodes: Mark(_SCOPE))
        case CompiledModel():
            return _by_backend(source)
        case Profile():
            return _by_time(source)
        case Comparison():
            return _by_error(source)
        case Report():
            return _by_rule(source)
        case Mapping():
            return _by_number("Value", source)
        case HasErrors() if isinstance(source.errors, Mapping):
            return _by_number("Error", source.errors)
    raise InvalidArgumentError(
        "`color_by` is the result of `compile`, `profile` or `compare`, the report of `optimize` or of a Quantizer, "
        f"or a dict of numbers by layer, not {source!r:.80}"
    )


def is_measured(mark: Mark) -> bool:
    """Tell whether the result that coloured a layer had anything to say about it."""
    return mark.swatch.rank < _LAST


def names_text(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    return ", ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else "")


def _family(layer: Layer) -> Mark:
    if settled(layer).causes:
        return Mark(FAULTY)
    return Mark(_FAMILIES.get(layer.descriptor.family, _OTHER) if layer.computes else _BOUNDARY)


def _partial(
    title: str,
    absent: str,
    mark: Callable[[Layer], Mark | None],
    mark_scope: Callable[[str, Sequence[Node]], Mark | None],
) -> Coloring:
    """Make a colouring that may not cover every layer. Where a mark is None, the legend says `absent`.

    `mark_scope` is given only the boxes that are covered, if there are any.
    """
    rest = Mark(Swatch(_LAST, absent, GREY))

    def scope(path: str, nodes: Sequence[Node]) -> Mark:
        covered = [node for node in nodes if is_measured(node.mark)]
        return (mark_scope(path, covered) if covered else None) or rest

    return Coloring(title, lambda layer: (mark(layer) or rest) if layer.computes else Mark(_BOUNDARY), scope)


def _body_path(layer: Layer) -> str:
    return layer.path.removesuffix(layer.name)


def _origin_paths(layer: Layer) -> list[str]:
    return [_body_path(layer) + name for name in origins(layer)]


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

    def mark_scope(path: str, nodes: Sequence[Node]) -> Mark:
        """Colour a scope by its last backend, so that a fallback shows."""
        counts = Counter(node.mark.swatch for node in nodes)
        used = [swatch for swatch in swatches.values() if swatch in counts]
        return Mark(used[-1], ", ".join(f"{counts[swatch]:,} on {swatch.label}" for swatch in used))

    return _partial("Backend", "optimized away", mark, mark_scope)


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

    sums = profile.scopes

    def mark_scope(path: str, nodes: Sequence[Node]) -> Mark | None:
        if nodes[0].layer.network.owner or path not in sums:  # the scopes of a body are not those of the profile
            return None
        rank = bisect.bisect_right(_SHARE_BOUNDS, sums[path].share)
        swatch = Swatch(len(_HEAT) + rank, f"scope: {_SHARE_LABELS[rank]}", _SHARE_COLORS[rank])
        return Mark(swatch, f"{sums[path].seconds * 1e3:.3f} ms, {sums[path].share:.1%}")

    return _partial("Time", "not timed", mark, mark_scope)


def _by_error(comparison: Comparison) -> Coloring:
    by_tensor = {row.tensor: row for row in comparison.rows}
    by_layer = {name: row for row in comparison.rows for name in (*row.origins, *row.layers)}

    def mark(layer: Layer) -> Mark | None:
        rows = [by_tensor[slot.name] for slot in layer.outputs if slot.name in by_tensor and not layer.network.owner]
        row = max(rows, key=lambda row: (row.diverges, row.own_error)) if rows else _found(by_layer, layer)
        return _error_mark(row) if row else None

    title = "Own error" if any(row.quantization for row in comparison.rows) else "Own error / largest value"
    return _partial(title, "not compared", mark, _highest("worst"))


def _highest(word: str) -> Callable[[str, Sequence[Node]], Mark]:
    """Make the function that marks a scope as its highest layer."""

    def mark_scope(path: str, nodes: Sequence[Node]) -> Mark:
        highest = max((node.mark for node in nodes), key=lambda mark: (mark.swatch.rank, mark.amount))
        return Mark(highest.swatch, f"{word}: {highest.note}")

    return mark_scope


def _error_mark(row: ComparisonRow) -> Mark:
    loss = row.quantization
    share = loss.own if loss else row.own_error / (row.magnitude or 1.0)
    facts = (
        ("measured at", row.tensor),
        ("own error", f"{row.own_error:.3g}"),
        ("inherited error", f"{row.inherited_error:.3g}"),
        ("total error", f"{row.total_error:.3g}"),
        ("largest value", f"{row.magnitude:.3g}"),
    )
    if row.symptom:
        swatch = Swatch(2 * len(_HEAT), "diverges", RED)
        return Mark(swatch, f"diverges by {share:.2g}", (*facts, ("symptom", row.symptom)), share)
    if loss:
        rank = bisect.bisect_right(_LOSS_BOUNDS, share)
        note = f"error {share:.1%}" + ("" if loss.own_steps is None else f", {loss.own_steps:.2g} steps")
        return Mark(Swatch(len(_HEAT) + rank, _LOSS_LABELS[rank], _SHARE_COLORS[rank + 1]), note, facts, share)
    rank = bisect.bisect_right(_ERROR_BOUNDS, share)
    return Mark(Swatch(rank, _ERROR_LABELS[rank], _HEAT[rank]), f"error {share:.2g}", facts, share)


def _by_number(title: str, given: Mapping[str, float]) -> Coloring:
    """Colour in equal steps from 0, or from the lowest number if that is negative, to the highest."""
    for name, number in given.items():
        require(
            isinstance(name, str) and isinstance(number, Real),
            f"`color_by` takes a number for each layer's name, not {number!r:.80} for {name!r:.80}",
        )
    numbers = {name: float(number) for name, number in given.items()}
    finite = [0.0, *filter(math.isfinite, numbers.values())]
    low, step = min(finite), (max(finite) - min(finite) or 1.0) / len(_HEAT)
    swatches = [
        Swatch(rank, f"{low + rank * step:.3g} to {low + (rank + 1) * step:.3g}", color)
        for rank, color in enumerate(_HEAT)
    ]

    def mark(layer: Layer) -> Mark | None:
        if (number := _found(numbers, layer)) is None:
            return None
        note, facts = f"{title.lower()} {number:.3g}", ((title.lower(), f"{number:.6g}"),)
        if not math.isfinite(number):
            return Mark(Swatch(len(_HEAT), "not finite", RED), note, facts)
        return Mark(swatches[min(int((number - low) / step), len(_HEAT) - 1)], note, facts, number)

    return _partial(title, f"no {title.lower()} given", mark, _highest("highest"))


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

    def mark_scope(path: str, nodes: Sequence[Node]) -> Mark:
        ((commonest, _),) = Counter(node.mark.swatch for node in nodes).most_common(1)
        return Mark(commonest, f"{len(nodes):,} rewritten")

    return _partial("Rule", "not rewritten", mark, mark_scope)


def by_change(before: INetwork, after: INetwork) -> Coloring:
    """Colour the layers of two networks by what became of them."""
    marks: dict[Layer, Mark] = {}
    # Both sides of a scope get one count, since only one of them has the layers that were removed or added.
    changes: dict[tuple[str, str], Counter[Swatch]] = defaultdict(Counter)
    for pair in paired_layers(before, after):
        swatch = _CHANGES[pair.change]
        mark = Mark(swatch, "" if swatch is _SAME else swatch.label)
        marks.update({layer: mark for layer in (pair.old, pair.new) if layer})
        for scope in _scopes_around(pair.layer) if swatch is not _SAME and pair.layer.computes else ():
            changes[scope][swatch] += 1

    def mark_scope(path: str, nodes: Sequence[Node]) -> Mark:
        counts = changes[_body_path(nodes[0].layer), path]
        note = ", ".join(f"{counts[each]:,} {each.label}" for each in sorted(counts, key=attrs.astuple))
        swatches = {node.mark.swatch for node in nodes}
        if swatches in ({_ADDED}, {_REMOVED}) and swatches == set(counts):
            return Mark(swatches.pop(), note)
        return Mark(_CHANGED if counts.keys() - {_REWIRED} else _REWIRED if counts else _SAME, note)

    return Coloring("Change", marks.__getitem__, mark_scope)


def _scopes_around(layer: Layer) -> Iterator[tuple[str, str]]:
    """Yield the scopes that hold a layer, or a layer with the body that it is in. Each comes after its body's path."""
    yield from ((_body_path(layer), scope) for scope in enclosing(layer.scope))
    if owner := layer.network.owner:
        yield from _scopes_around(owner)
