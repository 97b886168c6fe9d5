"""Rewriting one backend's share of a network: first the layout, and then its own passes."""

from collections.abc import Iterable, Sequence

from netwright.backends.layout import Refusal, use_channels_last
from netwright.core import Applied, INetwork, IRule, Layer, Patch, apply_patch
from netwright.core.rewriting import Rewriter


def lower(network: INetwork, layers: Sequence[Layer], refusal: Refusal, passes: Iterable[Sequence[IRule]]) -> None:
    foreign = set(network.layers).difference(layers)

    def apply(patch: Patch, rule: IRule, at: Layer) -> Applied | str:
        return "another backend runs it" if foreign.intersection(patch._touched) else apply_patch(patch, rule.name)

    use_channels_last(layers, foreign, refusal)
    for rules in passes:
        Rewriter(rules, apply).run(layer for layer in network.layers if layer not in foreign)
