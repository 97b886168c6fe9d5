"""Chooses the backend that runs each layer, and records why the preferred ones do not.

Each backend in turn may take a layer whole, or in the parts that its `expand` or a `faster` decomposition gives.
If none does, the parts are shared among the backends, and any exact decomposition is better than failing.
"""

from collections.abc import Callable, Sequence

from netwright.core import BackendId, Fault, INetwork, IWorkloadFactory, Layer
from netwright.core.rewriting.patch import expansion
from netwright.layers.control.stand_in import AWAITS_TYPES, StandInDescriptor
from netwright.strategies.decompositions.registry import DECOMPOSITIONS
from netwright.strategies.decompositions.sizes import are_fixed
from netwright.strategies.legalizer import Candidate, Decomposer

Refusal = Callable[[IWorkloadFactory, Layer], str | None]


class Assignment:
    """Places the layers of a private network, decomposing those that a backend can run only in parts."""

    def __init__(self, network: INetwork, factories: Sequence[IWorkloadFactory], refusal: Refusal) -> None:
        self.network, self.factories, self.refusal = network, factories, refusal
        self.factory_of: dict[Layer, IWorkloadFactory] = {}
        """The backend of each layer that is in the network afterwards."""
        self.placement: dict[str, BackendId] = {}
        """The backend of each layer that was placed, decomposed or not, by its path."""
        self.refusals: dict[str, dict[BackendId, str]] = {}
        self.blockers: list[Fault] = []
        """Layers that cannot run."""
        self.held_up: list[Fault] = []
        """Layers that cannot run only because of a blocker before them."""

    def place(self, layer: Layer, tries_faster: bool = False) -> None:
        """Give `layer` to the first backend that runs it, whole or in parts; failing that, to several.

        `tries_faster` lets a backend take it by a `faster` decomposition, and not only by `expand`.
        """
        path, reasons, willing = layer.path, {}, []
        chosen: IWorkloadFactory | None
        for factory in self.factories:
            if (reason := self.refusal(factory, layer)) is None:
                chosen = self.factory_of[layer] = factory
                break
            if reason == factory.refusal(layer):  # any other reason is the Executor's, and holds for the parts too
                willing.append(factory)
                if chosen := self._place_parts(layer, [factory], faster_candidates if tries_faster else _expansion):
                    break
            reasons[factory.backend_id] = reason
        else:
            chosen = self._place_parts(layer, self.factories, _expansion)
            chosen = chosen or self._place_parts(layer, willing, _exact)
        if chosen:
            self.placement[path] = chosen.backend_id
        elif isinstance(layer.descriptor, StandInDescriptor):
            self._block_stand_in(layer, layer.descriptor)
        else:
            # The last backend is the fallback, so its reason is the one that matters most.
            causes = [f"{name}: {why}" for name, why in reversed(reasons.items())]
            if "." in layer.type_name and BackendId.CpuRef in reasons:
                causes.append("give its descriptor an `expand`, or register a workload with @ref_workload")
            self.blockers.append(layer.fault("; ".join(causes)))
        if reasons:
            self.refusals[path] = reasons

    def place_with_bodies(self, layer: Layer) -> None:
        """Place a layer, and the layers of its bodies. Those are only reported on: its workload compiles them again."""
        inner = [each for body in layer.bodies.values() for each in body.layers if each.computes]
        # Parts whose sizes vary would be compiled again for each new shape, which takes longer than falling back.
        self.place(layer, tries_faster=all(are_fixed(source.info.shape[1:]) for source in layer.connected_sources))
        for each in inner if layer in layer.network and not isinstance(layer.descriptor, StandInDescriptor) else ():
            if each in each.network:
                self.place_with_bodies(each)

    def _block_stand_in(self, layer: Layer, stand_in: StandInDescriptor) -> None:
        name = stand_in.operator
        if stand_in.refusal == AWAITS_TYPES:
            cause = f"it stands in for {name!r}, which follows an operator whose results have no declared type"
            self.held_up.append(layer.fault(f"{cause}; implement that one, or replace it"))
        elif stand_in.source_format == ".nw":
            remedy = "import the plug-in that defines it before loading, or replace the layer"
            self.blockers.append(layer.fault(f"it stands in for {name!r}, which is not defined here; {remedy}"))
        else:
            why = stand_in.refusal or "no backend runs it"
            remedy = f"implement it with @nw.custom_operator({name!r}), or replace the layer"
            self.blockers.append(layer.fault(f"it stands in for {name!r}: {why}; {remedy}"))

    def _place_parts(
        self,
        layer: Layer,
        factories: Sequence[IWorkloadFactory],
        candidates: Callable[[Layer], Sequence[Candidate]],
    ) -> IWorkloadFactory | None:
        """Replace `layer` with parts that `factories` run, if it can be. Return the backend that gives its result."""

        def refusal(part: Layer) -> str | None:
            reasons = [self.refusal(factory, part) for factory in factories if part.computes]
            return reasons[-1] if reasons and None not in reasons else None

        name, decomposer = layer.name, Decomposer(refusal, candidates, folds=False)
        if not factories or not decomposer.replace(layer):
            return None
        self.blockers += decomposer.faults  # an Executor may refuse the part that has inherited the layer's name
        parts = [part for part in decomposer.added if part.computes and part in layer.network]
        for part in parts:
            self.factory_of[part] = next((f for f in factories if self.refusal(f, part) is None), factories[0])
        return self.factory_of[max(reversed(parts), key=lambda part: part.name == name)] if parts else factories[0]


def _expansion(layer: Layer) -> list[Candidate]:
    return [expansion]


def faster_candidates(layer: Layer) -> list[Candidate]:
    """List the ways to split a layer that are better than falling back."""
    return [expansion, *(each for each in DECOMPOSITIONS.matching(layer) if each.faster and each.is_exact_for(layer))]


def _exact(layer: Layer) -> list[Candidate]:
    return [expansion, *(each for each in DECOMPOSITIONS.matching(layer) if each.is_exact_for(layer))]
