"""Replacing the layers that a format lacks with layers that it has."""

from collections.abc import Callable, Iterator

from netwright import layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import Applied, BaseDescriptor, Fault, Layer, NetwrightError, OutputSlot, Patch, apply_patch
from netwright.formats.writing.floats import through_floats
from netwright.formats.writing.rewrites import DECOMPOSITIONS, Results, Rewrite, Rewrites, rewritten
from netwright.strategies.rules import fold_constants, inputs_as_parameters

Refusal = Callable[[Layer], str | None]
_Tried = frozenset[tuple[object, str]]
"""The rewrites that led to a layer, each with the kind of layer that it took. None repeats, so rewriting ends."""


class Legalizer:
    def __init__(self, refusal: Refusal, own: Rewrites) -> None:
        self._refusal, self._own = refusal, own
        self.faults: list[Fault] = []
        self.added: list[Layer] = []
        self._varying: set[OutputSlot] = set()

    def legalize(self, layer: Layer) -> bool:
        """Rewrite `layer`, after its bodies, or note why it cannot be. Returns whether it went through floats."""
        known = len(self.faults)
        for inner in [each for body in layer.bodies.values() for each in body.layers]:
            if inner in inner.network:
                self.legalize(inner)
        if len(self.faults) > known or (reason := self._refusal(layer)) is None:
            return False
        if (tried := self._replace(layer, frozenset())) is None:
            self.faults.append(layer.fault(reason))
            return False
        return any(way is through_floats for way, _ in tried)

    def _replace(self, layer: Layer, tried: _Tried) -> _Tried | None:
        """Returns all the rewrites that it took, or None if none leads anywhere."""
        if (way := self._way(layer, tried, [])) is None:
            return None
        patch, taken = way
        applied = apply_patch(patch, "expand")
        assert isinstance(applied, Applied), applied
        self.added += applied.added
        all_taken = taken
        for part in applied.added:
            if part in part.network and (reason := self._refusal(part)):
                if (more := self._replace(part, taken)) is None:  # rewriting the parts before it blurred its sizes
                    self.faults.append(part.fault(reason))
                all_taken |= more or frozenset()
        return all_taken

    def _way(self, layer: Layer, tried: _Tried, dead_ends: list[object]) -> tuple[Patch, _Tried] | None:
        """Many orders of rewrites meet in the same layer, so `dead_ends` has those that led nowhere."""
        inputs = [s and (s.info, s.info.elements, s.const_tensor is None) for s in layer.sources]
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
            refused = {part: reason for part in patch.new_layers if (reason := self._refusal(part)) is not None}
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
        rules = [each for each in (inputs_as_parameters, fold_constants) if each._may_start_at(type(descriptor), kind)]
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
        computed = [s for s in layer.sources if s and s.const_tensor is None]
        values = {s: value for s in computed if (value := constant_value(s, self._varying))}
        if not values:
            return None
        patch = Patch(layer)
        inputs = [s and (patch.network.add_constant(values[s]) if s in values else patch.tap(s)) for s in layer.sources]
        for old, new in zip(layer.outputs, L.apply_many(layer.descriptor, *inputs), strict=True):
            patch.replace(old, new)
        return patch


def _expand(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    return descriptor.expand(*inputs)
