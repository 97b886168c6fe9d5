"""Chooses the backend that runs each layer, and records why the preferred ones do not.

Each backend in turn may take a layer whole, or in the parts that its `expand` or a `faster` decomposition gives.
If none does, the parts are shared among the backends, and any exact decomposition is better than failing.
"""

from collections.abc import Callable, Iterable, Sequence

import attrs

from netwright.core import BackendId, Fault, INetwork, IWorkloadFactory, Layer
from netwright.core.graph.fields import held, replace_held
from netwright.core.graph.traversal import is_stateful
from netwright.core.rewriting.patch import expansion
from netwright.layers.control.stand_in import AWAITS_TYPES, StandInDescriptor
from netwright.layers.control.state import VariableDescriptor
from netwright.strategies.decompositions.quantization import THROUGH_FLOATS
from netwright.strategies.decompositions.registry import DECOMPOSITIONS
from netwright.strategies.execution.shape_checks import Doubt, Doubts
from netwright.strategies.execution.sizes import SizedDescriptor, Sizes, held_sizes, is_input, names_in
from netwright.strategies.legalizer import Candidate, Decomposer

Refusal = Callable[[IWorkloadFactory, Layer], str | None]


@attrs.define
class Assignment:
    """A private network, and the backend of each of its layers."""

    network: INetwork
    factories: Sequence[IWorkloadFactory]
    factory_of: dict[Layer, IWorkloadFactory] = attrs.field(factory=dict)
    """The layers that it lacks run no workload: those that name sizes, or are computed when sizes are bound."""
    placement: dict[str, BackendId] = attrs.field(factory=dict)
    """The backend of each layer that was placed, decomposed or not, by its path."""
    refusals: dict[str, dict[BackendId, str]] = attrs.field(factory=dict)
    blockers: list[Fault] = attrs.field(factory=list)
    """Layers that cannot run."""
    held_up: list[Fault] = attrs.field(factory=list)
    """Layers that cannot run only because of a blocker before them."""
    doubts: Iterable[Doubt] = ()
    """What the layers' shape rules have left open, for those that were decomposed too."""
    requantized: list[str] = attrs.field(factory=list)
    """The paths of the quantized layers that compute in floats."""


class Placer:
    """Fills in an assignment, a layer at a time and producers first. It decomposes what a backend runs only in parts.

    With `folds`, small tensors that follow from sizes that vary are computed when those are bound, and not in a run.
    With `in_floats`, a quantized layer that cannot run otherwise is computed in floats, and listed in `requantized`.
    """

    def __init__(self, assignment: Assignment, refusal: Refusal, folds: bool, in_floats: bool = False) -> None:
        self.assignment, self._given_refusal, self._folds, self._in_floats = assignment, refusal, folds, in_floats
        self._sizes = Sizes(assignment.network)
        self.doubts = Doubts(self._sizes)
        self._derived: set[Layer] = set()
        """The layers whose open sizes follow from those of their inputs."""

    def place(self, layer: Layer) -> None:
        """Place a layer, and the layers of its bodies. Those are only reported on: its workload compiles them again."""
        if isinstance(layer.descriptor, SizedDescriptor):
            return
        for source in dict.fromkeys(layer.connected_sources):
            if source.info.is_declared and self._sizes.is_open(source):
                is_derived = source.layer in self._derived
                is_late = self._follows_late_sizes(source.layer) if is_derived else not is_input(source)
                self._sizes.name(source, is_late, pauses=not (is_derived or is_input(source)))
        if any(map(self._sizes.is_open, layer.outputs)) and self._sizes.is_derived(layer):
            self._derived.add(layer)
        self.doubts.add(layer)
        self._place_whole_or_parts(layer)
        if layer.bodies and layer in layer.network and not isinstance(layer.descriptor, StandInDescriptor):
            self._report_on_bodies(layer)

    def refusal(self, factory: IWorkloadFactory, layer: Layer) -> str | None:
        """Return the Executor's reason against a backend, or else the reason that the layer's sizes give."""
        if (reason := self._given_refusal(factory, layer)) or factory.runs_dynamic_shapes:
            return reason
        sizes, tensors = self._sizes, [*layer.connected_sources, *layer.outputs]
        if layer not in self._derived and any(map(sizes.is_open, tensors)):
            return "its shapes depend on data"
        if factory.plans_each_shape:
            unfit = sizes.late | sizes.growing
        else:
            unfit = sizes.late if isinstance(layer.descriptor, VariableDescriptor) else set()
        return "its shapes depend on data" if unfit and unfit & self._names_of(layer) else None

    def _names_of(self, layer: Layer) -> frozenset[str]:
        tensors = (*layer.connected_sources, *layer.outputs)
        return names_in(held_sizes(layer.descriptor)).union(*map(self._sizes.names_of, tensors))

    def _follows_late_sizes(self, layer: Layer) -> bool:
        return bool((self._sizes.late | self._sizes.growing) & self._names_of(layer))

    def _is_folded(self, layer: Layer) -> bool:
        if not self._folds or self._sizes.are_fixed or not layer.outputs or is_stateful(layer):
            return False
        return all(map(self._sizes.follows, layer.outputs))

    def _place_whole_or_parts(self, layer: Layer) -> None:
        """Give `layer` to the first backend that runs it, whole or in parts; failing that, to several."""
        assignment, is_folded = self.assignment, self._is_folded(layer)
        path, reasons, willing = layer.path, {}, []
        chosen: IWorkloadFactory | None
        for chosen in assignment.factories:
            reason = self.refusal(chosen, layer)
            is_own = reason is None or reason == chosen.refusal(layer)  # any other holds for the parts too
            if is_folded and (reason is None or (is_own and chosen.takes_named_sizes)):
                break
            if reason is None:
                assignment.factory_of[layer] = chosen
                break
            if is_own:
                willing.append(chosen)
                if self._place_parts(layer, [chosen], faster_candidates):
                    break
            reasons[chosen.backend_id] = reason
        else:
            chosen = self._place_parts(layer, assignment.factories, _expansion)
            chosen = chosen or self._place_parts(layer, willing, _exact)
            if not chosen and self._in_floats and (chosen := self._place_parts(layer, willing, _exact_or_floats)):
                assignment.requantized.append(path)
        if chosen:
            assignment.placement[path] = chosen.backend_id
        elif isinstance(layer.descriptor, StandInDescriptor):
            self._block_stand_in(layer, layer.descriptor)
        else:
            # The last backend is the fallback, so its reason is the one that matters most.
            causes = [f"{name}: {why}" for name, why in reversed(reasons.items())]
            if "." in layer.type_name and BackendId.CpuRef in reasons:
                causes.append("give its descriptor an `expand`, or register a workload with @ref_workload")
            assignment.blockers.append(layer.fault("; ".join(causes)))
        if reasons:
            assignment.refusals[path] = reasons

    def _report_on_bodies(self, layer: Layer) -> None:
        """Place the layers of each body, and then put the bodies back as they were."""
        spares = replace_held(layer.descriptor, INetwork, INetwork.copy)
        bodies = list(layer.bodies.values())
        for body in bodies:
            placer = Placer(
                attrs.evolve(self.assignment, network=body, factory_of={}), self._given_refusal, self._folds
            )
            for inner in body.layers:
                if inner.computes and inner in body:
                    placer.place(inner)
        layer.descriptor = spares
        for body in (*bodies, *(body for _, body in held(spares, INetwork))):  # the layer has taken copies
            body.release_weights()

    def _block_stand_in(self, layer: Layer, stand_in: StandInDescriptor) -> None:
        name = stand_in.operator
        if stand_in.refusal == AWAITS_TYPES:
            cause = f"it stands in for {name!r}, which follows an operator whose results have no declared type"
            self.assignment.held_up.append(layer.fault(f"{cause}; implement that one, or replace it"))
        elif stand_in.source_format == ".nw":
            remedy = "import the plug-in that defines it before loading, or replace the layer"
            self.assignment.blockers.append(
                layer.fault(f"it stands in for {name!r}, which is not defined here; {remedy}")
            )
        else:
            why = stand_in.refusal or "no backend runs it"
            remedy = f"implement it with @nw.custom_operator({name!r}), or replace the layer"
            self.assignment.blockers.append(layer.fault(f"it stands in for {name!r}: {why}; {remedy}"))

    def _place_parts(
        self,
        layer: Layer,
        factories: Sequence[IWorkloadFactory],
        candidates: Callable[[Layer], Sequence[Candidate]],
    ) -> IWorkloadFactory | None:
        """Replace `layer` with parts that `factories` run, if it can be. Return the backend that gives its result."""

        def refusal(part: Layer) -> str | None:
            is_exempt = not part.computes or (folds and self._is_folded(part))
            reasons = [] if is_exempt else [self.refusal(factory, part) for factory in factories]
            return reasons[-1] if reasons and None not in reasons else None

        folds = any(factory.takes_named_sizes for factory in factories)
        name, decomposer = layer.name, Decomposer(refusal, candidates, folds=False)
        if not factories or not decomposer.replace(layer):
            return None
        self.assignment.blockers += (
            decomposer.faults
        )  # an Executor may refuse the part that has inherited the layer's name
        factory_of, added = self.assignment.factory_of, [part for part in decomposer.added if part in layer.network]
        for part in added:
            self.doubts.add(part)
        parts = [part for part in added if part.computes and not (folds and self._is_folded(part))]
        for part in parts:
            factory_of[part] = next((f for f in factories if self.refusal(f, part) is None), factories[0])
        return factory_of[max(reversed(parts), key=lambda part: part.name == name)] if parts else factories[0]


def _expansion(layer: Layer) -> list[Candidate]:
    return [expansion]


def faster_candidates(layer: Layer) -> list[Candidate]:
    """List the ways to split a layer that are better than falling back."""
    return [expansion, *(each for each in DECOMPOSITIONS.matching(layer) if each.faster and each.is_exact_for(layer))]


def _exact(layer: Layer) -> list[Candidate]:
    return [expansion, *(each for each in DECOMPOSITIONS.matching(layer) if each.is_exact_for(layer))]


def _exact_or_floats(layer: Layer) -> list[Candidate]:
    return [*_exact(layer), THROUGH_FLOATS]
