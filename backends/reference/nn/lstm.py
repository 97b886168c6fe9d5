"""Runs an LSTM on floats, or with a cell from `integer.lstm` if it is quantized."""

from typing import Any

import numpy as np

from netwright.backends.reference.base import Results, ref_workload
from netwright.backends.reference.integer.lstm import Int8Cell, Uint8Cell
from netwright.backends.reference.nn.activation import activated
from netwright.backends.reference.nn.recurrent import RefRecurrentWorkload, clipped
from netwright.core import Array
from netwright.layers import LstmDescriptor
from netwright.layers.nn.lstm import NORM_EPSILON, Gate, gates_of


@ref_workload(LstmDescriptor)
class RefLstmWorkload(RefRecurrentWorkload[LstmDescriptor]):
    def compute_stored(self, input: Array, *optional: Any) -> Results:
        if not self.output_infos[0].quantization:
            return super().compute_stored(input, *optional)
        hidden, cell, lengths = optional[:3]
        kind = Uint8Cell if input.dtype == np.uint8 else Int8Cell
        return self.walk(kind(self.parameters, [input, *optional], self.input_infos), input, [hidden, cell], lengths)

    def compute(self, input: Array, *optional: Array | None) -> list[Array]:
        first_hidden, first_cell, lengths, projection, projection_bias, *tensors = optional
        gates, parameters = gates_of(tensors), self.parameters

        def step(x: Array, hidden: Array, cell: Array) -> list[Array]:
            def gate(name: str, cell: Array) -> Array:
                activation = parameters.cell_activation if name == "cell" else parameters.gate_activation
                return self.gate(activation, self._total(gates[name], x, hidden, cell))

            forget = gate("forget", cell) if "forget" in gates else 1 - gate("input", cell)
            admit = gate("input", cell) if "input" in gates else 1 - forget
            cell = clipped(forget * cell + admit * gate("cell", cell), parameters.cell_clip)
            output = gate("output", cell) * activated(parameters.hidden_activation, cell)
            if projection is not None:
                output = clipped(self.linear(output, projection, projection_bias), parameters.projection_clip)
            return [output, cell]

        states = self.initial(1, first_hidden, input), self.initial(2, first_cell, input)
        return self.walk(step, input, states, lengths)

    def _total(self, gate: Gate[Array], x: Array, hidden: Array, cell: Array) -> Array:
        """A gate's sum before its activation: `norm(W x + R hidden + peephole * cell) + bias`."""
        total = self.linear(x, gate.input_weights) + self.linear(hidden, gate.recurrent_weights)
        if gate.peephole_weights is not None:
            total = total + gate.peephole_weights * cell
        if gate.norm_weights is not None:
            deviation = np.sqrt(total.var(-1, keepdims=True) + NORM_EPSILON)
            total = (total - total.mean(-1, keepdims=True)) / deviation * gate.norm_weights
        return np.asarray(total if gate.bias is None else total + gate.bias)
