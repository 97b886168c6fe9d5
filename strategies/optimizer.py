"""The Optimizer: rules applied to a copy of a network until none has more to do."""

from collections import Counter
from collections.abc import Iterable, Mapping

from netwright.core import (
    Applied,
    Array,
    BaseDescriptor,
    INetwork,
    IRule,
    IStrategy,
    Layer,
    Patch,
    apply_patch,
    require,
)
from netwright.core.patch import remove_unused
from netwright.core.rewriting import Rewriter
from netwright.strategies.rules import DEFAULT_RULES
from netwright.strategies.validator import Validator


class Optimizer(IStrategy):
    """Returns a new, portable network, without the layers that no output needs. Bodies are optimized too.

    Visiting a layer queues it, so a subclass can leave layers alone by not calling `execute_strategy`
    for them, and can watch or veto each patch in `apply`.
    """

    def __init__(self, rules: Iterable[IRule] | None = None) -> None:
        require(not isinstance(rules, IRule), "give the rules as a list: rules=[my_rule]")
        self.rules = DEFAULT_RULES if rules is None else tuple(rules)
        self.applied: Counter[str] = Counter()
        """How often each rule was applied."""

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator())
        self._result = network.copy()
        self._copies = dict(zip(network.layers, self._result.layers, strict=True))
        self._queue: list[Layer] = []
        self._left_alone = set(self._result.layers)

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        if copy := self._copies.get(layer):
            self._left_alone.discard(copy)
            self._queue += _bodies_first(copy)

    def apply(self, patch: Patch, rule: IRule) -> Applied | str:
        """Apply what `rule` proposes, or return the reason not to."""
        touched = [*patch.replaced, *(old.layer for old in patch.replacements)]
        if kept := next((layer for layer in touched if layer in self._left_alone), None):
            return f"{kept} is to be left alone"
        return apply_patch(patch, rule.name)

    def finish_strategy(self) -> INetwork:
        remove_unused(self._queue)
        self.applied = Rewriter(self.rules, self.apply).run(self._queue)
        self._result.execute_strategy(Validator())
        return self._result


def _bodies_first(layer: Layer) -> list[Layer]:
    return [
        *(each for body in layer.bodies.values() for inner in body.layers for each in _bodies_first(inner)),
        layer,
    ]
