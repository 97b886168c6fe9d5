"""Rules, and the worklist that applies them until none has more to do."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable

from netwright.core.errors import InvalidArgumentError, NetwrightError, require
from netwright.core.graph.descriptor import BaseDescriptor
from netwright.core.graph.editor import editor_of
from netwright.core.graph.journal import Journal
from netwright.core.graph.layer import Layer
from netwright.core.graph.network import INetwork
from netwright.core.graph.weights import release_weights
from netwright.core.progress import Count, counting
from netwright.core.rewriting.patch import Applied, Patch, apply_patch

Proposal = Patch | str | None
"""A patch, or the reason to decline."""

# Rules that undo each other would never stop. No useful set comes near this many patches per layer.
_PATCHES_PER_LAYER = 20
_PATCHES_ALWAYS_ALLOWED = 500
_PATCHES_PER_SITE = 40
# Looking at a layer takes time for each slot, so one with more waits until the patches around it are done.
_MOST_SLOTS_TO_REVISIT_AT_ONCE = 32


class IRule(ABC):
    """A rewrite rule: it looks at one layer and its surroundings, and proposes a patch. It never edits the network.

    `Rule` and `@rule` make one from functions. A subclass sets `name` and `roots`, and writes `propose`.
    """

    name: str
    """What reports, errors and `provenance` call it."""
    roots: tuple[type[BaseDescriptor], ...] = (BaseDescriptor,)
    """The descriptor classes of the layers that it is asked about."""
    tolerance: float = 0.0
    """For a rule that changes results on purpose: as a share of each element's size plus the result's usual size."""

    @abstractmethod
    def propose(self, layer: Layer) -> Proposal:
        """Return a `Patch` for `layer`, or else the reason to decline."""

    def check_arguments(self, network: INetwork) -> None:  # noqa: B027
        """Refuse a network that the rule's own arguments do not fit, before anything is rewritten."""

    def may_start_at(self, kind: type, default_name: str) -> bool:
        """Whether to ask about layers of this class and default name. The name tells an Add from a Multiply."""
        return issubclass(kind, self.roots)

    def may_fire_at(self, layer: Layer) -> bool:
        """Whether to call `propose` for `layer`. This test is quicker, since it owes no reason."""
        return True

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


class _FunctionRule(IRule):
    def __init__(
        self, function: Callable[[Layer], Proposal], roots: tuple[type[BaseDescriptor], ...], tolerance: float
    ) -> None:
        self.tolerance = tolerance
        self._function, self.name, self.__doc__ = function, function.__name__, function.__doc__
        self.roots = roots or self.roots

    def propose(self, layer: Layer) -> Proposal:
        return self._function(layer)


def rule(*roots: type[BaseDescriptor], tolerance: float = 0.0) -> Callable[[Callable[[Layer], Proposal]], IRule]:
    """Make a rule of a function that takes a layer, and returns a `Patch` or the reason to decline.

    Args:
        roots: The descriptor classes of the layers that it is asked about. By default, all.
        tolerance: As for `Rule`.
    """
    require(
        all(isinstance(root, type) and issubclass(root, BaseDescriptor) for root in roots),
        "rule takes descriptor classes: write @rule(ActivationDescriptor), or @rule() for every layer",
    )
    return lambda function: _FunctionRule(function, roots, tolerance)


class Once(IRule):
    """A rule that `once` has marked, so that it is not asked about its own results."""

    def __init__(self, rule: IRule) -> None:
        self.rule, self.name, self.roots, self.tolerance = rule, rule.name, rule.roots, rule.tolerance

    def propose(self, layer: Layer) -> Proposal:
        return self.rule.propose(layer)

    def check_arguments(self, network: INetwork) -> None:
        self.rule.check_arguments(network)

    def may_start_at(self, kind: type, default_name: str) -> bool:
        return self.rule.may_start_at(kind, default_name)

    def may_fire_at(self, layer: Layer) -> bool:
        return self.rule.may_fire_at(layer)


def once(*rules: IRule | Iterable[IRule]) -> tuple[IRule, ...]:
    """Make rules that would match their own result fire once at most at each layer, and never at a new one.

    Args:
        rules: Rules, or lists of them. The result is a list too: a stage of a `Pipeline`, or `rules` for `optimize`.
    """
    return tuple(Once(each) for given in rules for each in as_rules([given] if isinstance(given, IRule) else given))


def as_rules(rules: Iterable[IRule]) -> tuple[IRule, ...]:
    """Check that the caller has given a list of rules, and return it as a tuple."""
    if isinstance(rules, str) or not isinstance(rules, Iterable):
        raise InvalidArgumentError(f"give the rules as a list: rules=[my_rule], not {rules!r:.80}")
    listed = tuple(rules)
    for each in listed:
        if not isinstance(each, IRule):
            raise InvalidArgumentError(f"{each!r:.80} is not a rule; {_to_make_a_rule(each)}")
    return listed


def _to_make_a_rule(value: object) -> str:
    if isinstance(value, list | tuple):
        return "unpack a list of them with `*`: rules=[my_rule, *DEFAULT_RULES]"
    if isinstance(value, str):
        return "give the rule itself, such as one from `netwright.strategies.rules`"
    return "decorate the function with @rule(), or call it if it returns rules"


class Rewriter:
    """Offers each queued layer to the rules in order. After a patch, only its surroundings are queued."""

    def __init__(
        self, rules: Iterable[IRule], apply: Callable[[Patch, IRule, Layer], Applied | str] | None = None
    ) -> None:
        self._rules = as_rules(rules)
        self._apply = apply or (lambda patch, rule, _: apply_patch(patch, rule.name))
        self._rules_for: dict[tuple[type, str], list[IRule]] = {}
        self._open_to: dict[IRule, set[Layer]] = {}
        """For each rule of `once`, the layers at which it may still fire."""

    def run(self, layers: Iterable[Layer]) -> Counter[str]:
        """Rewrite in place, starting from `layers`. Returns how often each rule was applied."""
        pending = deque(layers)
        self._open_to = {each: set(pending) for each in self._rules if isinstance(each, Once)}
        with counting("layers", len(pending)) as count:
            return self._run(pending, count)

    def _run(self, pending: deque[Layer], count: Count) -> Counter[str]:
        unseen = set(pending)
        queued = set(pending)
        budget = _PATCHES_ALWAYS_ALLOWED + _PATCHES_PER_LAYER * len(pending)
        history: list[str] = []
        stalls: Counter[frozenset[Layer]] = Counter()
        postponed: dict[Layer, None] = {}

        def revisit(layers: Iterable[Layer]) -> None:
            fresh = [each for each in dict.fromkeys(layers) if each not in queued]
            queued.update(fresh)
            pending.extendleft(reversed(fresh))

        while pending or postponed:
            if not pending:
                revisit(_surroundings(postponed))
                postponed.clear()
            layer = pending.popleft()
            queued.discard(layer)
            count.done += layer in unseen
            unseen.discard(layer)
            if layer not in layer.network or (outcome := self._rewrite(layer)) is None:
                continue
            name, applied = outcome
            history.append(name)
            # Between the same neighbours, rules that are getting somewhere shrink what lies there.
            if len(applied.added) >= len(applied.removed):
                stalls[site := frozenset(applied.neighbours)] += 1
                budget = 0 if stalls[site] > _PATCHES_PER_SITE else budget
            if len(history) > budget:
                culprits = ", ".join(map(repr, sorted(set(history[-_PATCHES_PER_SITE:]))))
                raise InvalidArgumentError(
                    f"rewriting does not end near {layer}: {culprits} keep applying. A rule must decline a "
                    "layer that it made, or be given as `once(rule)`, and no rule may undo another"
                )
            postponed.update(dict.fromkeys(filter(_is_wide, applied.neighbours)))
            revisit([*applied.added, *_surroundings(each for each in applied.neighbours if each not in postponed)])
        return Counter(history)

    def _rewrite(self, layer: Layer) -> tuple[str, Applied] | None:
        kind = type(layer.descriptor), layer.descriptor.default_name()
        if kind not in self._rules_for:
            self._rules_for[kind] = [each for each in self._rules if each.may_start_at(*kind)]
        journal = editor_of(layer.network).journal
        for each in self._rules_for[kind]:
            if (open_to := self._open_to.get(each)) is not None and layer not in open_to:
                continue
            proposal = each.may_fire_at(layer) and checked_proposal(each, layer, journal)
            if not isinstance(proposal, Patch):
                continue
            applied = self._apply(proposal, each, layer)
            proposal.release_weights()  # or weights that are rewritten again and again would pile up
            if isinstance(applied, Applied):
                if open_to:
                    open_to.discard(layer)
                release_weights(() if journal.is_open else applied.removed)  # an open transaction may bring them back
                return each.name, applied
        return None


def checked_proposal(rule: IRule, layer: Layer, journal: Journal) -> Proposal:
    """Ask a rule about a layer. Any error names the rule, and so does a change to the network."""
    revision = journal.revision
    try:
        proposal = rule.propose(layer)
        if not isinstance(proposal, Proposal):
            raise InvalidArgumentError(f"it must return a Patch or a reason to decline, not {proposal!r:.80}")
        if journal.revision != revision:
            raise InvalidArgumentError("it changed the network; build on `patch.tap(tensor)`, not on the tensor")
    except NetwrightError as error:
        raise InvalidArgumentError(f"the rule {rule.name!r} failed at {layer}: {error}") from error
    except Exception as error:
        error.add_note(f"raised by the rule {rule.name!r} at {layer}")
        raise
    return proposal


def _is_wide(layer: Layer) -> bool:
    return len(layer.inputs) + len(layer.outputs) > _MOST_SLOTS_TO_REVISIT_AT_ONCE


def _surroundings(neighbours: Iterable[Layer]) -> Iterable[Layer]:
    for layer in neighbours:
        yield layer
        # A tensor that has lost its other readers may now be absorbed by the last one.
        yield from (slot.layer for output in layer.outputs if (slot := output.sole_consumer))
