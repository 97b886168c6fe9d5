"""Tells whether a rule fires at a layer, and if not, what stops the attempt that comes closest."""

import sys
from collections.abc import Callable, Iterable, Mapping
from types import FrameType

from netwright.core.errors import require
from netwright.core.graph.boundary import ConstantDescriptor
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.editor import editor_of
from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import OutputSlot
from netwright.core.rewriting.matching import Matcher
from netwright.core.rewriting.near_misses import closest_miss
from netwright.core.rewriting.patch import Patch, declined
from netwright.core.rewriting.pattern_rule import TOO_MANY_GROUPINGS, Rule
from netwright.core.rewriting.rewriter import IRule, Once, checked_proposal

# How far from the given layer the rest of a match is looked for.
_MOST_STEPS, _MOST_LAYERS = 24, 128
_MOST_REASONS = 3

_Proposals = Mapping[Layer, Patch | str]


def explain(rule: IRule, layer: Layer) -> str:
    """Tell that `rule` fires at `layer` and with which layers, or else what stops the attempt that comes closest.

    Nothing changes, and no other rule is applied first.

    Args:
        rule: The rule to ask.
        layer: Any layer of what should match: the first, the last, one between, or a constant that they read.

    Example:
        >>> rule = nw.Rule("swish", lambda x: x * L.sigmoid(x), lambda x: L.swish(x))
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((4,)))
        >>> gate = L.sigmoid(x, name="gate")
        >>> _ = L.add(x, gate, name="last")
        >>> print(nw.explain(rule, gate.layer))
        'swish' does not fire at Activation 'gate': ElementwiseBinary 'last' has operation=add, not multiply
    """
    require(isinstance(rule, IRule) and isinstance(layer, Layer), "`explain` takes a rule and a layer")
    rule = rule.rule if isinstance(rule, Once) else rule
    after = _reached([layer], _readers)
    # A function rule may also start from the first of its layers.
    near = after if isinstance(rule, Rule) else _reached([layer], _producers) + after
    journal = editor_of(layer.network).journal
    proposals = {
        each: checked_proposal(rule, each, journal) or "it declined without a reason"
        for each in dict.fromkeys(near)
        if isinstance(each.descriptor, rule.roots) and (each is layer or _is_asked(rule, each))
    }
    obstacles = []
    for start, patch in proposals.items():
        if isinstance(patch, Patch) and _is_among(layer, layers := _rewritten(rule, start, patch)):
            if not (obstacle := declined(patch) if _is_asked(rule, start) else "the rule's own filters skip it"):
                return f"{rule.name!r} fires at {layer}, and rewrites {_listed(layers)}"
            obstacles.append(obstacle)
    if obstacles:
        reason = obstacles[0]
    elif isinstance(rule, Rule):
        reason = _pattern_reason(rule, layer, after, proposals)
    else:
        reason = _function_reason(rule, layer, {each: proposals[each] for each in after if each in proposals})
    return f"{rule.name!r} does not fire at {layer}: {reason or _far_off(rule, layer, proposals)}"


def _pattern_reason(rule: Rule, layer: Layer, after: list[Layer], proposals: _Proposals) -> str:
    """What stops the matches that take in `layer`, or if there are none, how the closest attempt differs."""
    shared, refused = [], []
    if proposals.get(layer) == TOO_MANY_GROUPINGS:
        return TOO_MANY_GROUPINGS
    for end, proposal in proposals.items():
        for match in (each for each in Matcher(rule._pattern).matches(end) if each.includes(layer)):
            if isinstance(proposal, Patch):
                refused.append(f"another match comes first, of {_listed(_rewritten(rule, end, proposal))}")
            elif obstacle := rule._obstacle(match):
                shared.append(obstacle)
            elif isinstance(outcome := rule._outcome(match), str):
                refused.append(outcome)
    if reasons := list(dict.fromkeys(refused or shared)):
        return "; matched another way, ".join(reasons[:_MOST_REASONS])
    return "; ".join(closest_miss(rule._pattern, layer, after))


def _function_reason(rule: IRule, layer: Layer, proposals: _Proposals) -> str:
    """The reason given where the rule looks at `layer`, and at the most layers beside it."""
    reasons = {start: each for start, each in proposals.items() if isinstance(each, str)}
    efforts = {start: _effort(rule, start) for start in reasons}
    looking = [start for start, (seen, _) in efforts.items() if _is_among(layer, seen)]
    starts = sorted(looking, key=lambda start: (-len(efforts[start][0]), -efforts[start][1]))[:1]
    if set(looking) <= {layer} and rule.roots != (BaseDescriptor,):
        # The attempt that is meant may have stopped before it came to `layer`.
        nearest = next((start for start in proposals if start is not layer), None)
        starts += [nearest] if nearest in reasons and reasons[nearest] != reasons.get(layer) else []
    return "; ".join(reasons[start] if start is layer else f"at {start}, {reasons[start]}" for start in starts)


def _effort(rule: IRule, start: Layer) -> tuple[list[Layer], int]:
    """The layers whose descriptors `rule` reads when it is asked about `start`, and how many calls it makes.

    A function has no pattern to compare, so it is watched to see how far it gets.
    """
    seen, calls = {start: None}, 0
    getter = vars(Layer)["descriptor"].fget.__code__

    def watch(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls
        calls += event == "call"
        if frame.f_code is getter:
            seen[frame.f_locals["self"]] = None

    if sys.getprofile() is None:  # a profiler that is running keeps the hook
        sys.setprofile(watch)
        try:
            rule.propose(start)
        finally:
            sys.setprofile(None)
    return list(seen), calls


def _far_off(rule: IRule, layer: Layer, proposals: _Proposals) -> str:
    """The reason for a layer that is part of nothing like a match."""
    if isinstance(own := proposals.get(layer), str):
        return own
    for start, patch in proposals.items():
        if isinstance(patch, Patch) and layer in (tensor.layer for tensor in _read_by(patch)):
            return f"it only feeds the match of {_listed(_rewritten(rule, start, patch))}"
    kinds = " or ".join(dict.fromkeys(getattr(root, "type_name", root.__name__) for root in rule.roots))
    return f"it is not part of anything like a match, the last layer of which is a {kinds}"


def _is_asked(rule: IRule, layer: Layer) -> bool:
    return rule.may_start_at(type(layer.descriptor), layer.descriptor.default_name()) and rule.may_fire_at(layer)


def _rewritten(rule: IRule, start: Layer, patch: Patch) -> list[Layer]:
    """The layers that a patch stands in for: those that it names, and those between them and its taps."""
    if isinstance(rule, Rule) and (match := rule._first_match(start)):
        return match.layers
    taps = _read_by(patch)
    before = _reached(patch.touched, lambda each: (s.layer for s in each.connected_sources if s not in taps))
    first = [each for each in before if taps.intersection(each.connected_sources)]
    return [start, *patch.touched, *_reached(first, lambda each: (r for r in _readers(each) if r in before))]


def _read_by(patch: Patch) -> set[OutputSlot]:
    """The network's tensors that a patch builds on. It may have tapped more."""
    return {tensor for tap, tensor in patch.sources.items() if tap.is_used or tap in patch.replacements.values()}


def _is_among(layer: Layer, layers: list[Layer]) -> bool:
    """Whether `layer` is one of `layers`, or a constant that one reads."""
    is_constant = isinstance(layer.descriptor, ConstantDescriptor)
    return layer in layers or (is_constant and any(layer in _producers(each) for each in layers))


def _reached(starts: Iterable[Layer], step: Callable[[Layer], Iterable[Layer]]) -> list[Layer]:
    """`starts`, and the layers that repeating `step` leads to, nearest first."""
    found = dict.fromkeys(starts)
    frontier = list(found)
    for _ in range(_MOST_STEPS):
        fresh = dict.fromkeys(each for layer in frontier for each in step(layer) if each not in found)
        frontier = list(fresh)[: max(0, _MOST_LAYERS - len(found))]
        found.update(dict.fromkeys(frontier))
    return list(found)


def _readers(layer: Layer) -> list[Layer]:
    return [slot.layer for output in layer.outputs for slot in output.consumers]


def _producers(layer: Layer) -> list[Layer]:
    return [source.layer for source in layer.connected_sources]


def _listed(layers: list[Layer]) -> str:
    """Their names, in the network's order."""
    wanted = set(layers)
    return ", ".join(repr(layer.name) for layer in layers[0].network.layers if layer in wanted)
