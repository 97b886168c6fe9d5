"""Which backend runs each layer, and why the preferred ones do not."""

from collections.abc import Callable, Sequence

from netwright.core import Applied, BackendId, Fault, INetwork, IWorkloadFactory, Layer, apply_patch
from netwright.core.rewriting.patch import expansion
from netwright.layers.control.stand_in import AWAITS_TYPES, StandInDescriptor

Refusal = Callable[[IWorkloadFactory, Layer], str | None]


class Assignment:
    """Places the layers of a private network, expanding those that a backend can run only in parts."""

    def __init__(self, network: INetwork, factories: Sequence[IWorkloadFactory], refusal: Refusal) -> None:
        self.network, self.factories, self.refusal = network, factories, refusal
        self.factory_of: dict[Layer, IWorkloadFactory] = {}
        """For the layers that are in the network afterwards."""
        self.placement: dict[str, BackendId] = {}
        """For the paths of the layers that were placed, expanded or not."""
        self.refusals: dict[str, dict[BackendId, str]] = {}
        self.blockers: list[Fault] = []
        self.held_up: list[Fault] = []
        """Layers that cannot run only because of a blocker before them."""

    def place(self, layer: Layer) -> None:
        """Give `layer` to the first backend that runs it, whole or expanded; failing that, to several."""
        path, reasons = layer.path, {}
        candidates = self.factories
        for factory in self.factories:
            if self._can_run(layer, [factory]):
                candidates = [factory]
                break
            reasons[factory.backend_id] = self.refusal(factory, layer) or ""
        if len(reasons) < len(self.factories) or self._can_run(layer, candidates):
            self.placement[path] = self._assign(layer, candidates).backend_id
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
        """Bodies are placed only to report on them. Their workloads compile them again."""
        inner = [each for body in layer.bodies.values() for each in body.layers if each.computes]
        self.place(layer)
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

    def _can_run(self, layer: Layer, factories: Sequence[IWorkloadFactory]) -> bool:
        if self._first_to_accept(layer, factories):
            return True
        patch = expansion(layer)
        return patch is not None and all(self._can_run(part, factories) for part in patch.new_layers if part.computes)

    def _assign(self, layer: Layer, factories: Sequence[IWorkloadFactory]) -> IWorkloadFactory:
        """Returns the backend that produces the layer's result."""
        if factory := self._first_to_accept(layer, factories):
            self.factory_of[layer] = factory
            return factory
        patch = expansion(layer)
        assert patch is not None
        applied = apply_patch(patch, "expand")
        assert isinstance(applied, Applied), applied
        return [factories[0], *(self._assign(part, factories) for part in applied.added if part.computes)][-1]

    def _first_to_accept(self, layer: Layer, factories: Sequence[IWorkloadFactory]) -> IWorkloadFactory | None:
        return next((factory for factory in factories if self.refusal(factory, layer) is None), None)
