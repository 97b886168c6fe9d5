"""The report on how two models differ."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import attrs

from netwright.cli.printing import escaped, say, section
from netwright.cli.reports.models import Counts, counts_by_type, total
from netwright.cli.reports.report import Report
from netwright.core import INetwork
from netwright.strategies.comparison.changes import Change
from netwright.strategies.comparison.differences import (
    LayerDifference,
    TypeDifference,
    WeightEdit,
    layer_differences,
    type_differences,
)
from netwright.strategies.tables import screen_width, shortened

_MARKS = {Change.ADDED: "+", Change.REMOVED: "-", Change.CHANGED: "~", Change.REWIRED: ">", Change.SAME: "="}
_WORDS = {change: "renamed" if change is Change.SAME else change.value for change in _MARKS}


@attrs.frozen(kw_only=True)
class Diff(Report):
    """The report of `diff`."""

    differs: bool
    inputs: Sequence[TypeDifference]
    outputs: Sequence[TypeDifference]
    layers: Sequence[LayerDifference]
    counts: Mapping[str, int]
    layer_count: Counts
    layer_types: Mapping[str, Counts]
    _is_brief: bool

    @classmethod
    def of(cls, before: INetwork, after: INetwork, *, is_brief: bool) -> Self:
        """Compare two networks."""
        inputs = type_differences(before.input_infos, after.input_infos)
        outputs = type_differences(before.output_infos, after.output_infos)
        layers, types = list(layer_differences(before, after)), counts_by_type(before, after)
        counts = Counter(each.change for each in layers)
        return cls(
            differs=bool(inputs or outputs or layers),
            inputs=inputs,
            outputs=outputs,
            layers=layers,
            counts={word: counts[change] for change, word in _WORDS.items()},
            layer_count=total(types),
            layer_types=types,
            is_brief=is_brief,
        )

    def show(self) -> None:
        for title, bindings in ("Inputs", self.inputs), ("Outputs", self.outputs):
            section(title, ((each.name, each.before or "none", f"-> {each.after or 'none'}") for each in bindings))
        if self.layers and not self._is_brief:
            say("\n".join(["Layers", *map(escaped, self._layer_lines())]))
        section("Layer types", (pair for pair in self.layer_types.items() if pair[1].before != pair[1].after))
        say(self._summary())

    def _summary(self) -> str:
        if not self.differs:
            return f"No difference in {self.layer_count.after:,} layer(s)"
        counts = {"input(s)": len(self.inputs), "output(s)": len(self.outputs), **self.counts}
        listed = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        return f"Differences: {listed}; layers: {self.layer_count}"

    def _layer_lines(self) -> Iterator[str]:
        names = [name for layer in self.layers for name in (layer.before, layer.after)]
        names += (name for layer in self.layers for each in layer.sources for name in (each.before, each.after))
        short = {name: name for name in names if name}
        if screen := screen_width():
            short = shortened(short, screen - max(len(layer.type) for layer in self.layers) - len("  ~  "))
        for layer in self.layers:
            yield f"  {_MARKS[layer.change]} {layer.type} {short[layer.before or layer.after or '']}"
            if layer.before and layer.after and layer.before != layer.after:
                yield from _fitted("now called", short[layer.after])
            for each in layer.parameters:
                yield from _fitted(f"{each.name}: {each.before}", f"-> {each.after}")
            for weight in layer.weights:
                yield from _fitted(*_weight_parts(weight))
            for each in layer.sources:
                before, after = (short[name] if name else "nothing" for name in (each.before, each.after))
                yield from _fitted(f"{each.name} reads {before}", f"-> {after}")


def _fitted(first: str, *others: str) -> Iterator[str]:
    """Join the parts of a detail, and start a new line with each that would cross the edge of the screen."""
    line = f"      {first}"
    for part in others:
        if len(f"{line} {part}") > (screen_width() or math.inf):
            yield line
            line = " " * 7
        line += f" {part}"
    yield line


def _weight_parts(weight: WeightEdit) -> list[str]:
    parts = [f"{weight.name}: {weight.before or 'none'}"]
    if weight.before != weight.after:
        parts.append(f"-> {weight.after or 'none'}")
    if weight.is_rearranged:
        parts.append("with the same values, rearranged")
    elif weight.differing and weight.after:
        parts.append(f"differs in {weight.differing:,} of {weight.after.size:,} values,")
        parts.append(f"by up to {weight.largest_difference:.3g}")
    elif weight.differing == 0:
        parts.append("with equal values")
    return parts
