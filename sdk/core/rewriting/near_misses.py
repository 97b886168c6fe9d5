"""Finds where a pattern nearly matches, by a search that goes on past mismatches and adds up what they cost."""

from collections.abc import Iterator, Sequence

from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import OutputSlot
from netwright.core.rewriting.matching import Bound, Cost, Matcher, Mismatch, brief
from netwright.core.rewriting.patterns import Pattern
from netwright.core.rewriting.regrouping import is_same_operation

_HIGHEST_COST = 7


def closest_miss(pattern: Pattern, layer: Layer, ends: Sequence[Layer]) -> list[str]:
    """What is wrong with the closest attempt that takes in `layer` and stops at one of `ends`, if any is close."""
    # The smaller a pattern, the less may be wrong with what still resembles it.
    most = min(_HIGHEST_COST, len(pattern.computing) + Cost.OTHER)
    settled: set[Layer] = set()
    for allowance in range(most + 1):
        # Only the best readings of a layer count, since a worse one could be bent to take in anything.
        for end in [each for each in ends if each not in settled]:
            matcher = _LenientMatcher(pattern, allowance)
            for match in matcher.matches(end):
                settled.update([end, *match.layers])
                if matcher.mismatches and (match.includes(layer) or any(m.at is layer for m in matcher.mismatches)):
                    return list(dict.fromkeys(each.reason for each in matcher.mismatches))
    return []


class _LenientMatcher(Matcher):
    """Matches despite mismatches that cost up to `allowance`. At each match, `mismatches` holds those that it has."""

    def __init__(self, pattern: Pattern, allowance: int) -> None:
        super().__init__(pattern)
        self._allowance = allowance
        self.mismatches: list[Mismatch] = []

    def _despite(self, bound: Bound, mismatch: Mismatch) -> Iterator[Bound]:
        if sum(each.cost for each in self.mismatches) + mismatch.cost <= self._allowance and self._may_go_on():
            self.mismatches.append(mismatch)
            yield bound
            self.mismatches.pop()

    def _layer(self, node: Layer, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        yield from super()._layer(node, tensor, bound, repetition)
        if bound:  # a layer after the last one is in nobody's way
            yield from self._past_extra_layer(node, tensor, bound, repetition)
        if not is_same_operation(node, tensor.layer):
            yield from self._past_missing_layer(node, tensor, bound, repetition)

    def _inputs(self, node: Layer, layer: Layer, bound: Bound, repetition: int) -> Iterator[Bound]:
        if isinstance(layer.descriptor, self._pattern.kinds_behind(node.outputs[0])):
            yield from super()._inputs(node, layer, bound, repetition)
        elif layer.computes:  # a layer of another class has other inputs, so only its data is followed
            wanted, sources = self._data(node), self._data(layer)
            if not any(each.layer in self._pattern.computing for each in wanted[len(sources) :]):
                yield from self._pairs(
                    layer, [(*pair, repetition) for pair in zip(wanted, sources, strict=False)], bound
                )

    def _past_extra_layer(self, node: Layer, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        extra = Mismatch(f"{tensor.layer} is in the way, since the pattern has no such layer", Cost.LAYER, tensor.layer)
        for _ in self._despite(bound, extra):
            for source in self._data(tensor.layer):
                yield from self._layer(node, source, bound, repetition)

    def _past_missing_layer(self, node: Layer, tensor: OutputSlot, bound: Bound, repetition: int) -> Iterator[Bound]:
        numbers = [f" with {brief(s.constant)}" for s in node.connected_sources if s.constant is not None]
        wanted = self._pattern.describe(node) + "".join(numbers[:1])
        reason = f"the pattern has {wanted} after {tensor.name!r}, which the network lacks"
        for source in (sources := self._data(node)):
            dropped = sum(each is not source and each.layer in self._pattern.computing for each in sources)
            for _ in self._despite(bound, Mismatch(reason, Cost.LAYER * (1 + dropped))):
                yield from self._tensor(source, tensor, bound, repetition)

    def _data(self, layer: Layer) -> list[OutputSlot]:
        """The inputs that are not constants, of a layer of the pattern or of the network."""
        return [s for s in layer.connected_sources if s.const_tensor is None and s not in self._pattern.constants]
