"""Applies a backend's passes to its share of a network."""

from collections.abc import Iterable, Sequence

from netwright.core import Applied, DataType, INetwork, IRule, Layer, Patch, apply_patch
from netwright.core.rewriting.rewriter import Rewriter

WIDENED = {each: f"@{each}" for each in (DataType.FLOAT16, DataType.BFLOAT16)}
"""After the name of a tensor of this type, this names the float32 tensor that a backend holds in its place."""


def run_passes(network: INetwork, layers: Sequence[Layer], passes: Iterable[Sequence[IRule]]) -> None:
    """Run each pass's rules to the end, in turn. A patch that touches a layer outside `layers` is declined."""
    foreign = set(network.layers).difference(layers)

    def apply(patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        return "another backend runs it" if foreign.intersection(patch.touched) else apply_patch(patch, rule.name)

    for rules in passes:
        Rewriter(rules, apply).run(layer for layer in network.layers if layer not in foreign)
