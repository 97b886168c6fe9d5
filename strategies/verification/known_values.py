"""Computes a network's tensors from the user's inputs, as they are asked for."""

from collections.abc import Mapping
from typing import Any

from netwright.core import Array, INetwork, OutputSlot, UnsupportedError
from netwright.core.graph.region import Region
from netwright.core.graph.specialization import specialized
from netwright.strategies.execution.arguments import bound_sizes, checked_inputs
from netwright.strategies.sample_inputs import first_run_infos, with_first_sizes
from netwright.strategies.verification.experiment import Counterexample, Experiment, UnrunnableError
from netwright.strategies.verification.oracle import on_cpuref
from netwright.strategies.verification.trials import Trial


class KnownValues:
    """The values that some inputs lead to. Without inputs, and in bodies, experiments generate their own."""

    def __init__(self, network: INetwork, inputs: Mapping[str, Any] | None) -> None:
        self._network = None if inputs is None else network
        self.values: dict[OutputSlot, Array] = {}
        if inputs is not None:
            arrays = checked_inputs(network.input_infos, inputs, network.input_defaults)
            shapes = {name: array.shape for name, array in arrays.items()}
            self._sizes = with_first_sizes(network, bound_sizes(first_run_infos(network), shapes))
            self.values = {layer.output: arrays[layer.name].astype(layer.output.dtype) for layer in network.inputs}

    def run(self, experiment: Experiment, network: INetwork, inputs: Mapping[str, OutputSlot]) -> Counterexample | None:
        """Run an experiment whose `inputs` stand for tensors of `network`."""
        if network is not self._network:
            return experiment.search()
        values = {name: self._value_of(tensor) for name, tensor in inputs.items()}
        return experiment.check(Trial(values, None), self._sizes)

    def _value_of(self, tensor: OutputSlot) -> Array:
        """Compute a tensor. Only the layers between it and the values known already are run."""
        if tensor not in self.values:
            region = Region([tensor], self.values.__contains__)
            fresh = {
                f"{n}": slot for n, slot in enumerate(region.copies) if slot not in self.values and slot.layer.computes
            }
            for name, slot in fresh.items():
                region.network.add_output(name, region.copies[slot])
            inputs = {name: self.values[slot] for name, slot in region.inputs.items()}
            shapes = {name: array.shape for name, array in inputs.items()}
            try:
                results = on_cpuref(specialized(region.network, self._sizes, shapes)).run(inputs)
            except UnsupportedError as error:
                raise UnrunnableError(error) from error
            self.values.update({slot: results[name] for name, slot in fresh.items()})
        return self.values[tensor]
