"""A rule made of a pattern, a condition and a replacement."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netwright.core.errors import InvalidArgumentError, NetwrightError, require
from netwright.core.graph.layer import Layer
from netwright.core.graph.slots import Operand, OutputSlot
from netwright.core.rewriting.matching import Match, Matcher
from netwright.core.rewriting.patch import Patch
from netwright.core.rewriting.patterns import Pattern
from netwright.core.rewriting.rewriter import IRule, Proposal

TOO_MANY_GROUPINGS = "there are too many groupings to try them all; name an inner layer of the pattern to fix its place"


class Rule(IRule):
    """A rule that replaces what one function builds with what another builds, where a condition holds.

    Args:
        name: What reports and errors call the rule.
        pattern: Builds the layers to look for. Its parameters stand for any tensors: one that defaults to None may
            be absent, and `*name` is any number. Sums and products match in any order and grouping.
        replacement: Builds what takes their place, or returns a reason to decline. It takes the pattern's
            parameters, by name or in order, and by name any layer that the pattern names.
        condition: Takes the same, and returns True, or else False or its reason.
        allow_shared: Also apply where other layers read the matched ones, which then stay.
        tolerance: For a rule that changes results on purpose: the error that `verify=True` allows, as a share of
            each element's size plus the result's usual size.

    Example:
        >>> rule = nw.Rule("negate_twice", lambda x: L.negative(L.negative(x)), lambda x: x)
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.exp(-(-network.add_input("x", nw.TensorInfo((4,))))))
        >>> len(network.layers), len(nw.optimize(network, [rule], verify=True).layers)
        (5, 3)
    """

    def __init__(
        self,
        name: str,
        pattern: Callable[..., OutputSlot | Sequence[OutputSlot]],
        replacement: Callable[..., Operand | Sequence[OutputSlot] | None],
        condition: Callable[..., object] | None = None,
        *,
        allow_shared: bool = False,
        tolerance: float = 0.0,
    ) -> None:
        require(isinstance(name, str) and name, "a Rule's first argument is its name")
        self.name, self.tolerance, self._allow_shared = name, tolerance, allow_shared
        try:
            functions = [pattern, replacement, *([condition] if condition else [])]
            require(all(map(callable, functions)), "the pattern, the replacement and the condition must be functions")
            self._pattern = Pattern(pattern)
            self.roots = tuple(kind for slot in self._pattern.results for kind in self._pattern.kinds_behind(slot))
            require(self.roots, "the pattern must build at least one layer")
            self._producers = [self._pattern.producers_needed(slot.layer) for slot in self._pattern.results]
            self._replacement = _Call("replacement", replacement, self._pattern)
            self._condition = _Call("condition", condition, self._pattern) if condition else None
        except NetwrightError as error:
            raise InvalidArgumentError(f"the rule {name!r} cannot be made: {error}") from None

    @classmethod
    def replacing(
        cls,
        pattern: Callable[..., OutputSlot | Sequence[OutputSlot]],
        condition: Callable[..., object] | None = None,
        *,
        allow_shared: bool = False,
        tolerance: float = 0.0,
    ) -> Callable[[Callable[..., Operand | Sequence[OutputSlot] | None]], "Rule"]:
        """Decorate a replacement, to make a rule that has its name and its docstring.

        Args:
            pattern, condition, allow_shared, tolerance: As for `Rule`.
        """

        def decorate(replacement: Callable[..., Operand | Sequence[OutputSlot] | None]) -> Rule:
            name = getattr(replacement, "__name__", "")
            require(name, "`Rule.replacing` decorates a function, whose name the rule takes")
            made = cls(name, pattern, replacement, condition, allow_shared=allow_shared, tolerance=tolerance)
            made.__doc__ = replacement.__doc__
            return made

        return decorate

    def propose(self, layer: Layer) -> Proposal:
        matcher, reason = Matcher(self._pattern), None
        for match in matcher.matches(layer):
            proposal = self._obstacle(match) or self._outcome(match)
            if isinstance(proposal, Patch):
                return proposal
            reason = reason or proposal
        return TOO_MANY_GROUPINGS if matcher.gave_up else reason or matcher.reason

    def may_start_at(self, kind: type, default_name: str) -> bool:
        pattern = self._pattern
        return any(
            issubclass(kind, pattern.kinds_behind(result))
            and (not pattern.is_exact(result.layer) or result.layer.descriptor.default_name() == default_name)
            for result in pattern.results
        )

    def may_fire_at(self, layer: Layer) -> bool:
        producers = [source.layer.descriptor for source in layer.connected_sources]
        present = {each.default_name() for each in producers}
        return any(
            names <= present and all(any(isinstance(each, kinds) for each in producers) for kinds in classes)
            for names, classes in self._producers
        )

    def _first_match(self, layer: Layer) -> Match | None:
        """The match that `propose` makes its patch of."""
        free = (match for match in Matcher(self._pattern).matches(layer) if not self._obstacle(match))
        return next((match for match in free if isinstance(self._outcome(match), Patch)), None)

    def _obstacle(self, match: Match) -> str | None:
        """What rules out a match before the rule's own functions are asked."""
        # Otherwise a rule that only regroups would match its own result for ever.
        if match.is_regrouped and all(each.provenance and each.provenance.rule == self.name for each in match.layers):
            return "the rule itself grouped these layers so"
        return None if self._allow_shared else _shared(match)

    def _outcome(self, match: Match) -> Patch | str:
        verdict = self._condition(match, lambda tensor: tensor) if self._condition else True
        if not verdict or isinstance(verdict, str):
            return str(verdict or "the condition does not hold")
        roots = list(dict.fromkeys(tensor.layer for tensor in match.results))
        patch = Patch(*(roots if self._allow_shared else reversed(match.layers)))
        built = self._replacement(match, patch.tap)
        if built is None or isinstance(built, str):
            return built or "the replacement declined"
        results = built if len(match.results) > 1 or _is_slots(built) else [built]
        if not isinstance(results, Sequence) or len(results) != len(match.results):
            raise InvalidArgumentError(f"the replacement must give {len(match.results)} result(s), as the pattern does")
        for old, new in zip(match.results, results, strict=True):
            patch.replace(old, new)
        return patch


def _is_slots(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, OutputSlot) for item in value)


def _shared(match: Match) -> str | None:
    """Tell which matched result is also read from outside. `apply_patch` would refuse it too, but end the search."""
    inside = set(match.layers)
    for tensor in (slot for layer in match.layers for slot in layer.outputs if slot not in match.results):
        for reader in tensor.consumers:
            if reader.layer not in inside:
                return f"the result of {tensor.layer} is also read by {reader.layer}"
    return None


class _Call:
    """A condition or a replacement, with what each of its parameters receives."""

    def __init__(self, role: str, function: Callable[..., Any], pattern: Pattern) -> None:
        self._function, self._pattern = function, pattern
        known: Mapping[str, Layer] = {name: slot.layer for name, slot in pattern.variables.items()} | pattern.named
        in_order = [slot.layer for slot in pattern.variables.values()]
        self._parameters: list[tuple[inspect.Parameter, Layer]] = []
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            is_positional = parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            if parameter.kind is parameter.VAR_POSITIONAL:
                self._parameters += [(parameter, layer) for layer in in_order[index:]]
            elif is_positional and index < len(in_order) and parameter.name not in known:
                self._parameters.append((parameter, in_order[index]))
            elif parameter.name in known and not (parameter.name == "name" and not is_positional):
                self._parameters.append((parameter, known[parameter.name]))
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                raise InvalidArgumentError(
                    f"the {role} takes {parameter.name!r}, which is not among the pattern's parameters and named "
                    f"layers: {', '.join(known)}"
                )

    def __call__(self, match: Match, stand_in: Callable[[OutputSlot], OutputSlot]) -> Any:
        def given(found: Any) -> Any:
            if isinstance(found, tuple):
                return tuple(map(given, found))
            return stand_in(found) if isinstance(found, OutputSlot) else found

        args: list[Any] = []
        kwargs = {}
        for parameter, layer in self._parameters:
            value = given(match.of(self._pattern, layer))
            if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, tuple):
                args += value
            elif parameter.kind is parameter.KEYWORD_ONLY or parameter.default is not parameter.empty:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        return self._function(*args, **kwargs)
