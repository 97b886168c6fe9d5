"""The Validator: every fault of a network, in one error."""

from collections.abc import Mapping

from netwright.core import Array, BaseDescriptor, Fault, INetwork, IStrategy, Layer, ValidationError
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.validation import all_faults, binding_faults, cycle_faults, layer_faults


class Validator(IStrategy):
    """Raises a `ValidationError` from `finish_strategy` if there are `faults`.

    To add checks, extend `execute_strategy` and call `report`. Run it with `nested=True` for your checks
    to see the layers of bodies too; the stock checks cover them either way.
    """

    visits_cycles = True
    progress_label = "Validating"

    def start_strategy(self, network: INetwork) -> None:
        self.network = network
        self.faults: list[Fault] = [*cycle_faults(network), *binding_faults(network)]

    def execute_strategy(
        self,
        layer: Layer,
        descriptor: BaseDescriptor,
        constants: Mapping[str, Array],
        name: str,
        binding_id: int | None,
    ) -> None:
        refuse_changed_arguments(layer, descriptor, constants, name, binding_id)
        if layer.network is self.network:
            self.faults += layer_faults(layer)
            self.faults += (fault for body in layer.bodies.values() for fault in all_faults(body))

    def report(self, layer: Layer, cause: str) -> None:
        self.faults.append(layer.fault(cause))

    def finish_strategy(self) -> None:
        if self.faults:
            raise ValidationError(self.faults)
