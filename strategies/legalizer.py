"""Replaces the layers that a consumer refuses, be it a file format, a backend or a user, with layers that it accepts.

The consumer is a function that gives the reason why it refuses a layer, or None. For each refused layer, `Decomposer`
searches depth first:

1. Each candidate builds a patch beside the network, or declines. The patch's new layers are its parts.
2. A patch will do if each part is accepted, or has a patch of its own that will do.
3. The first patch that will do is applied. A detour is tried last: a patch that goes through floats, or that has a
   part of the same kind, refused for the same reason, since that one adds layers and leaves the cause in place.

The search ends because no candidate is used twice on one kind of layer along a path. Many paths meet in the same
layer, so those that led nowhere are remembered. The network changes only once a whole way has been found.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import (
    Applied,
    Array,
    BaseDescriptor,
    Fault,
    INetwork,
    IStrategy,
    Layer,
    OutputSlot,
    Patch,
    RoundingWarning,
    UnsupportedError,
    apply_patch,
    require,
)
from netwright.core.errors import bulleted
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.traversal import inner_layers
from netwright.core.origin import warn
from netwright.core.rewriting.patch import expansion
from netwright.strategies.decompositions.helpers import is_quantized
from netwright.strategies.decompositions.quantization import THROUGH_FLOATS
from netwright.strategies.decompositions.registry import DECOMPOSITIONS, Builder, Decomposition, is_stock, patch_from
from netwright.strategies.rules import fold_constants, inputs_as_parameters
from netwright.strategies.validator import Validator
from netwright.strategies.working_copy import WorkingCopy

WhyRefused = Callable[[Layer], str | None]
Candidate = Callable[[Layer], Patch | str | None]
"""Returns a patch that replaces the layer, or declines with anything else."""
_Path = tuple[tuple[Candidate, object], ...]
"""The candidates that led to a layer, each with the kind of layer that it took."""

_EXPAND = Decomposition(lambda descriptor, *inputs: descriptor.expand(*inputs))


class Legalizer(IStrategy):
    """Returns a new network in which each layer that `refusal` refuses is replaced, in bodies too.

    The arguments are those of `nw.legalize`. A subclass can override `refusal` instead of passing one, leave layers
    alone by not calling `execute_strategy` for them, and change one by passing another descriptor.
    """

    progress_label = "Legalizing"
    needs_producers_first = True

    def __init__(
        self,
        refusal: WhyRefused = lambda layer: None,
        decompositions: Mapping[type[BaseDescriptor], Builder] | None = None,
        *,
        exact: bool = False,
    ) -> None:
        require(callable(refusal), f"`refusal` is a function from a layer to a reason or None, not {refusal!r:.80}")
        own = {} if decompositions is None else decompositions
        require(
            isinstance(own, Mapping) and all(isinstance(kind, type) and callable(own[kind]) for kind in own),
            f"`decompositions` maps descriptor classes to functions, as in {{L.PadDescriptor: pad}}, not {own!r:.80}",
        )
        self._given_refusal, self.exact = refusal, exact
        self._own = {kind: functools.partial(patch_from, build) for kind, build in own.items()}

    def refusal(self, layer: Layer) -> str | None:
        """Return why `layer` must be replaced, or None. It is asked about layers that compute, trial parts included."""
        return self._given_refusal(layer)

    def start_strategy(self, network: INetwork) -> None:
        network.execute_strategy(Validator(), nested=True)
        self._working = WorkingCopy(network)
        self._queue: list[Layer] = []

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, layer.descriptor, constants, name, binding_id)
        if copy := self._working.visit(layer, descriptor):
            self._queue.append(copy)

    def finish_strategy(self) -> INetwork:
        self._working.validate_changes()
        result = self._working.network
        decomposer = Decomposer(self._checked_refusal, self._candidates, rule="legalize")
        decomposer.legalize([*self._queue, *(x for other in result.other_signatures.values() for x in other.layers)])
        if faults := decomposer.faults:
            remedy = "replace them, or pass `decompositions` for them" + ", or leave out `exact`" * self.exact
            raise UnsupportedError(bulleted(f"{len(faults)} layer(s) cannot be legalized; {remedy}:", faults))
        if paths := decomposer.requantized:
            heading = "these quantized layers now compute in floats, so their integers may differ:"
            warn(bulleted(heading, map(repr, paths)), RoundingWarning)
        return result

    def _checked_refusal(self, layer: Layer) -> str | None:
        reason = (layer.computes and self.refusal(layer)) or None
        require(isinstance(reason, str | None), f"`refusal` must return a reason as text, or None, not {reason!r:.80}")
        return reason

    def _candidates(self, layer: Layer) -> list[Candidate]:
        own = [each for kind, each in self._own.items() if isinstance(layer.descriptor, kind)]
        return [*own, *(each for each in stock_decompositions(layer) if not self.exact or each.is_exact_for(layer))]


def stock_decompositions(layer: Layer) -> list[Decomposition]:
    """List what any consumer may try, in order: `expand`, the registered decompositions, and the way through floats."""
    return [_EXPAND, *DECOMPOSITIONS.matching(layer), THROUGH_FLOATS]


class Decomposer:
    """Replaces refused layers of a private network in place, by the search that this module's header describes.

    `candidates` lists what to try for a layer. With `folds`, folding constants is tried before them.
    `rule` is the name in the provenance of the new layers.
    """

    def __init__(
        self,
        refusal: WhyRefused,
        candidates: Callable[[Layer], Iterable[Candidate]],
        *,
        folds: bool = True,
        rule: str = "expand",
    ) -> None:
        self._refusal, self._candidates, self._folds, self._rule = refusal, candidates, folds, rule
        self._varying: set[OutputSlot] = set()
        self.faults: list[Fault] = []
        """One for each refused layer that could not be replaced."""
        self.added: list[Layer] = []
        """The new layers, including those that were replaced in their turn."""
        self.requantized: list[str] = []
        """The paths of the quantized layers whose results are now computed in floats."""
        self.approximated: list[str] = []
        """The paths of the quantized layers, and of their parts, that an inexact decomposition replaced."""

    def legalize(self, layers: Iterable[Layer], path: _Path = ()) -> None:
        """Replace each refused layer, after those in its bodies, or add a fault that says why it is refused."""
        for layer in list(layers):
            if layer not in layer.network:
                continue
            known = len(self.faults)
            self.legalize(inner_layers(layer), path)
            if len(self.faults) == known and (reason := self._refusal(layer)) and not self.replace(layer, path):
                self.faults.append(layer.fault(reason + _remedy(layer)))

    def can_replace(self, layer: Layer) -> bool:
        """Tell whether `replace` would succeed, without changing anything."""
        return self._search(layer, (), []) is not None

    def replace(self, layer: Layer, path: _Path = ()) -> bool:
        """Replace one refused layer with accepted ones. Return False, and change nothing, if there is no way."""
        if (found := self._search(layer, path, [])) is None:
            return False
        (patch, onward), known = found, len(self.added)
        name, was_quantized = layer.path, is_quantized(*layer.sources)
        if was_quantized and isinstance(used := onward[-1][0], Decomposition) and not used.is_exact_for(layer):
            self.approximated.append(name)
        applied = apply_patch(patch, self._rule)
        assert isinstance(applied, Applied), applied
        self.added += applied.added
        self.legalize(applied.added, onward)
        if was_quantized and not path and any(map(_quantizes_floats, self.added[known:])):
            self.requantized.append(name)
        return True

    def _search(self, layer: Layer, path: _Path, dead_ends: list[object]) -> tuple[Patch, _Path] | None:
        """Find the first patch that will do, and the path to its parts."""
        if (signature := _signature(layer)) in dead_ends:
            return None
        known = len(dead_ends)
        for patch, onward, refused in self._detours_last(layer, path):
            if all(self._search(part, onward, dead_ends) for part in refused):
                del dead_ends[known:]  # they may have lacked only this layer
                return patch, onward
        dead_ends.append(signature)
        return None

    def _detours_last(self, layer: Layer, path: _Path) -> Iterator[tuple[Patch, _Path, list[Layer]]]:
        """Yield each patch for a layer, with the path to its parts and those of them that are refused."""
        detours, own_cause = [], functools.cache(lambda: (layer.descriptor.default_name(), self._refusal(layer)))
        for patch, onward in self._patches(layer, path):
            refused = {part: reason for part in patch.new_layers if (reason := self._refusal_of_part(part, onward))}
            causes = [(part.descriptor.default_name(), reason) for part, reason in refused.items()]
            if onward[-1][0] is THROUGH_FLOATS or (causes and own_cause() in causes):
                detours.append((patch, onward, list(refused)))
            else:
                yield patch, onward, list(refused)
        yield from detours

    def _refusal_of_part(self, part: Layer, path: _Path) -> str | None:
        """Ask about a part, after legalizing its bodies. That changes only the patch, which may yet be dropped."""
        if not part.bodies:
            return self._refusal(part)
        inner = Decomposer(self._refusal, self._candidates, folds=self._folds, rule=self._rule)
        inner.legalize(inner_layers(part), path)
        return self._refusal(part) or ("a layer in its body is refused" if inner.faults else None)

    def _patches(self, layer: Layer, path: _Path) -> Iterator[tuple[Patch, _Path]]:
        if not layer.computes or not layer.outputs:
            return
        descriptor, name = layer.descriptor, layer.descriptor.default_name()
        # A user's `expand` may give a smaller layer of its own type.
        kind = name if is_stock(descriptor) else _signature(layer)
        rules = (each for each in (inputs_as_parameters, fold_constants) if each.may_start_at(type(descriptor), name))
        folding = [self._with_constant_inputs, *(each.propose for each in rules)] if self._folds else []
        for candidate in (*folding, *self._candidates(layer)):
            if (candidate, kind) not in path and isinstance(patch := candidate(layer), Patch):
                yield patch, (*path, (candidate, kind))

    def _with_constant_inputs(self, layer: Layer) -> Patch | None:
        """Replace the inputs that follow from constants with constants, which consumers often demand."""
        computed = [s for s in layer.connected_sources if s.const_tensor is None]
        values = {s: value for s in computed if (value := constant_value(s, self._varying))}
        if not values:
            return None
        patch = Patch(layer)
        inputs = [
            None if s is None else (patch.network.add_constant(values[s]) if s in values else patch.tap(s))
            for s in layer.sources
        ]
        for old, new in zip(layer.outputs, L.apply_many(layer.descriptor, *inputs), strict=True):
            patch.replace(old, new)
        return patch


def _signature(layer: Layer) -> object:
    """Describe a layer by what decides its fate: its descriptor, and the types and constancy of its inputs."""
    inputs = [None if s is None else (s.info, s.info.elements, s.const_tensor is None) for s in layer.sources]
    return layer.descriptor, inputs


def _quantizes_floats(layer: Layer) -> bool:
    is_quantize = isinstance(layer.descriptor, L.QuantizeDescriptor)
    return is_quantize and layer in layer.network and not is_quantized(*layer.sources)


def _remedy(layer: Layer) -> str:
    """Say what a user can do about a type of their own. If its `expand` is faulty, that raises here."""
    if "." not in layer.type_name:
        return ""
    return "; part of its `expand` is refused too" if expansion(layer) else "; give its descriptor an `expand`"
