"""Runs the plain recurrent layer and the gated recurrent unit."""

import numpy as np

from netwright.backends.reference.base import ref_workload
from netwright.backends.reference.nn.recurrent import RefRecurrentWorkload
from netwright.core import Array
from netwright.layers import GruDescriptor, RnnDescriptor


@ref_workload(RnnDescriptor)
class RefRnnWorkload(RefRecurrentWorkload[RnnDescriptor]):
    def compute(self, input: Array, input_weights: Array, weights: Array, *optional: Array | None) -> list[Array]:
        bias, recurrent_bias, initial, lengths = optional

        def step(x: Array, hidden: Array) -> list[Array]:
            total = self.linear(x, input_weights, bias) + self.linear(hidden, weights, recurrent_bias)
            return [self.gate(self.parameters.activation, total)]

        return self.walk(step, input, [self.initial(1, initial, input)], lengths)


@ref_workload(GruDescriptor)
class RefGruWorkload(RefRecurrentWorkload[GruDescriptor]):
    def compute(self, input: Array, input_weights: Array, weights: Array, *optional: Array | None) -> list[Array]:
        bias, recurrent_bias, initial, lengths = optional
        biases = [None] * 3 if recurrent_bias is None else np.split(recurrent_bias, 3)
        to_update, to_reset, to_candidate = zip(np.split(weights, 3), biases, strict=True)

        def step(x: Array, hidden: Array) -> list[Array]:
            update, reset, candidate = np.split(self.linear(x, input_weights, bias), 3, axis=1)
            update = self.gate(self.parameters.gate_activation, update + self.linear(hidden, *to_update))
            reset = self.gate(self.parameters.gate_activation, reset + self.linear(hidden, *to_reset))
            if self.parameters.linear_before_reset:
                candidate = candidate + reset * self.linear(hidden, *to_candidate)
            else:
                candidate = candidate + self.linear(reset * hidden, *to_candidate)
            return [(1 - update) * self.gate(self.parameters.activation, candidate) + update * hidden]

        return self.walk(step, input, [self.initial(1, initial, input)], lengths)
