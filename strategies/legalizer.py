"""Replacing the layers that a format lacks with layers that it has."""

from collections.abc import Callable, Iterable, Iterator

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import Applied, BaseDescriptor, Fault, Layer, NetwrightError, OutputSlot, Patch, apply_patch
from netwright.core.graph.traversal import inner_layers
from netwright.core.rewriting.patch import expansion
from netwright.strategies.decompositions.dequantization import through_floats
from netwright.strategies.decompositions.registry import DECOMPOSITIONS, Results, Rewrite, Rewrites, rewritten
from netwright.strategies.rules import fold_constants, inputs_as_parameters

WhyRefused = Callable[[Layer], str | None]
_Tried = frozenset[tuple[object, str]]
"""The rewrites that led to a layer, each with the kind of layer that it took. None repeats, so rewriting ends."""


class Legalizer:
    def __init__(self, refusal: WhyRefused, own: Rewrites) -> None:
        self._refusal, self._own = refusal, own
        self.faults: list[Fault] = []
        self.added: list[Layer] = []
        self._varying: set[OutputSlot] = set()

    def legalize(self, layers: Iterable[Layer], tried: _Tried = frozenset()) -> None:
        """Rewrite each refused layer, after its bodies, or note why it cannot be."""
        for layer in list(layers):
            if layer not in layer.network:
                continue
            known = len(self.faults)
            self.legalize(inner_layers(layer), tried)
            if len(self.faults) == known and (reason := self._refusal(layer)) and not self._replace(layer, tried):
                self.faults.append(layer.fault(reason + _remedy(layer)))

    def _replace(self, layer: Layer, tried: _Tried) -> bool:
        """Returns whether any rewrite leads anywhere."""
        if (way := self._way(layer, tried, [])) is None:
            return False
        patch, taken = way
        applied = apply_patch(patch, "expand")
        assert isinstance(applied, Applied), applied
        self.added += applied.added
        self.legalize(applied.added, taken)
        return True

    def _refusal_of_part(self, part: Layer, tried: _Tried) -> str | None:
        """A body that a rewrite made is legalized first. That changes only the patch, which may yet be dropped."""
        Legalizer(self._refusal, self._own).legalize(inner_layers(part), tried)
        return self._refusal(part)

    def _way(self, layer: Layer, tried: _Tried, dead_ends: list[object]) -> tuple[Patch, _Tried] | None:
        """Many orders of rewrites meet in the same layer, so `dead_ends` has those that led nowhere."""
        inputs = [None if s is None else (s.info, s.info.elements, s.const_tensor is None) for s in layer.sources]
        if (variant := (layer.descriptor, inputs)) in dead_ends:
            return None
        known = len(dead_ends)
        for patch, taken, refused in self._most_direct_first(layer, tried):
            if all(self._way(part, taken, dead_ends) for part in refused):
                del dead_ends[known:]  # they may have lacked only this layer
                return patch, taken
        dead_ends.append(variant)
        return None

    def _most_direct_first(self, layer: Layer, tried: _Tried) -> Iterator[tuple[Patch, _Tried, list[Layer]]]:
        """Each patch with its refused parts. One that leaves the cause in place would add layers for nothing."""
        cause, detours = (layer.descriptor.default_name(), self._refusal(layer)), []
        for patch, taken in self._patches(layer, tried):
            refused = {part: reason for part in patch.new_layers if (reason := self._refusal_of_part(part, taken))}
            causes = [(part.descriptor.default_name(), reason) for part, reason in refused.items()]
            if cause in causes or (through_floats, cause[0]) in taken - tried:
                detours.append((patch, taken, list(refused)))
            else:
                yield patch, taken, list(refused)
        yield from detours

    def _patches(self, layer: Layer, tried: _Tried) -> Iterator[tuple[Patch, _Tried]]:
        if not layer.computes or not layer.outputs:
            return
        descriptor, kind = layer.descriptor, layer.descriptor.default_name()
        rules = [each for each in (inputs_as_parameters, fold_constants) if each.may_start_at(type(descriptor), kind)]
        for simplify in (self._with_constant_inputs, *(each.propose for each in rules)):
            if (simplify, kind) not in tried and isinstance(patch := simplify(layer), Patch):
                yield patch, tried | {(simplify, kind)}
        rewrites: list[Rewrite] = [*self._own.matching(descriptor), _expand, *DECOMPOSITIONS.matching(descriptor)]
        for rewrite in (*rewrites, through_floats):
            try:
                if (rewrite, kind) not in tried and (patch := rewritten(layer, rewrite)):
                    yield patch, tried | {(rewrite, kind)}
            except NetwrightError:
                continue  # its layers do not take these types

    def _with_constant_inputs(self, layer: Layer) -> Patch | None:
        """Formats often demand a constant where a network may compute one from others."""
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


def _remedy(layer: Layer) -> str:
    """For a user's own type. If its `expand` is faulty, that raises here rather than being passed over."""
    if "." not in layer.type_name:
        return ""
    return "; part of its `expand` is refused too" if expansion(layer) else "; give its descriptor an `expand`"


def _expand(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    return descriptor.expand(*inputs)
