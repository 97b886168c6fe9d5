"""Collects every fault of a network, and raises them in one error."""

from collections.abc import Mapping

from netwright.core import Array, BaseDescriptor, Fault, INetwork, IStrategy, Layer, ValidationError
from netwright.core.graph.strategy import refuse_changed_arguments
from netwright.core.graph.validation import all_faults, binding_faults, cycle_faults, layer_faults
from netwright.layers.control.state import growth_faults


class Validator(IStrategy):
    """The strategy behind `nw.validate`. It raises one `ValidationError` at the end if it has found any `faults`.

    To add checks, extend `execute_strategy` and call `report`. Run it with `nested=True` for your checks
    to see the layers of bodies too; the stock checks cover them either way.

    Example:
        >>> class NoSoftmax(nw.Validator):
        ...     def execute_strategy(self, layer, descriptor, constants, name, binding_id):
        ...         super().execute_strategy(layer, descriptor, constants, name, binding_id)
        ...         if layer.type_name == "Softmax":
        ...             self.report(layer, "the device has no softmax")
        >>> network = nw.INetwork()
        >>> _ = network.add_output("y", L.softmax(network.add_input("x", nw.TensorInfo((4,)))))
        >>> try:
        ...     network.execute_strategy(NoSoftmax())
        ... except nw.ValidationError as error:
        ...     print([fault.cause for fault in error.faults])
        ['the device has no softmax']
    """

    visits_cycles = True
    progress_label = "Validating"

    def start_strategy(self, network: INetwork) -> None:
        self.network = network
        self.faults: list[Fault] = [*cycle_faults(network), *binding_faults(network), *growth_faults(network)]
        """The faults found so far."""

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
        """Add a fault of your own to those that the error will list.

        Args:
            layer: The layer at fault. The message names it, and the line that made it.
            cause: What is wrong, and what to do about it.
        """
        self.faults.append(layer.fault(cause))

    def finish_strategy(self) -> None:
        if self.faults:
            raise ValidationError(self.faults)
