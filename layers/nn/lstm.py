"""Declares Lstm, the one layer for Arm NN's Lstm, UnidirectionalSequenceLstm, QLstm and QuantizedLstm."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from netwright.core import DataType, Dim, Operand, OutputSlot, Quantization, TensorInfo, layer_type, require
from netwright.layers.builders import apply_many, builder, index_operand
from netwright.layers.checks import require_per_tensor, require_rank, require_same_type, require_shape
from netwright.layers.nn.activation import ActivationDescriptor
from netwright.layers.nn.recurrent import (
    SIGMOID,
    TANH,
    Activation,
    OperandQuantization,
    RecurrentDescriptor,
    as_activation,
    require_floats,
    require_positive,
    state_info,
)

__all__ = ["LstmDescriptor", "lstm", "lstm_cell"]

T = TypeVar("T")
GATES = ("input", "forget", "cell", "output")
NORM_EPSILON = 1e-8
"""What layer normalization adds to the variance of a gate's sums."""
PerGate = Sequence[Operand | None] | Operand | None
"""A list with an entry for each gate, or one array that stacks them all on axis 0."""


class Gate(NamedTuple, Generic[T]):
    """The tensors of one gate, or their types."""

    input_weights: T
    recurrent_weights: T
    bias: T | None
    peephole_weights: T | None
    norm_weights: T | None


def gates_of(tensors: Sequence[Any]) -> dict[str, Gate[Any]]:
    """Sort the 19 slots that begin with `input_to_input_weights` by gate. A gate without any tensor is left out."""
    peepholes = *tensors[12:14], None, tensors[14]
    gates = map(Gate, tensors[:4], tensors[4:8], tensors[8:12], peepholes, tensors[15:])
    return {name: gate for name, gate in zip(GATES, gates, strict=True) if any(each is not None for each in gate)}


@layer_type("Lstm")
class LstmDescriptor(RecurrentDescriptor):
    """Long short-term memory, with the gates i (input), f (forget), g (cell) and o (output).

    gate = activation(norm(W x + R hidden + peephole * cell) + bias), cell = f * cell + i * g, and hidden = projection(o
    * hidden_activation(cell)). The peephole of o reads the new cell. Connecting a slot turns its feature on. Without
    weights, i is 1 - f (CIFG), or else f is 1 - i.

    An int8 input selects TFLite's integer LSTM (Arm NN's QLstm), and a uint8 input its basic cell (QuantizedLstm). Both
    need their states connected: `hidden` gives the output's quantization, and `cell` is int16.
    """

    gate_activation: ActivationDescriptor = SIGMOID
    """That of the gates i, f and o."""
    cell_activation: ActivationDescriptor = TANH
    """That of the gate g."""
    hidden_activation: ActivationDescriptor = TANH
    """What the cell passes through on its way to the output."""
    cell_clip: float | None = None
    """Bounds the magnitude of the cell."""
    projection_clip: float | None = None
    """Bounds the magnitude of the projection's result."""
    gate_scales: tuple[float, float, float, float] | None = None
    """For int8 with layer normalization: the scale of each gate's int16 sum."""
    hidden_quantization: Quantization | None = None
    """For int8: that of o * tanh(cell), before any projection. By default, that of `hidden`."""

    def output_names(self) -> tuple[str, ...]:
        return "output", "hidden", "cell"

    def infer(
        self,
        input: TensorInfo,
        hidden: TensorInfo | None = None,
        cell: TensorInfo | None = None,
        sequence_lengths: TensorInfo | None = None,
        projection_weights: TensorInfo | None = None,
        projection_bias: TensorInfo | None = None,
        input_to_input_weights: TensorInfo | None = None,
        input_to_forget_weights: TensorInfo | None = None,
        input_to_cell_weights: TensorInfo | None = None,
        input_to_output_weights: TensorInfo | None = None,
        recurrent_to_input_weights: TensorInfo | None = None,
        recurrent_to_forget_weights: TensorInfo | None = None,
        recurrent_to_cell_weights: TensorInfo | None = None,
        recurrent_to_output_weights: TensorInfo | None = None,
        input_gate_bias: TensorInfo | None = None,
        forget_gate_bias: TensorInfo | None = None,
        cell_bias: TensorInfo | None = None,
        output_gate_bias: TensorInfo | None = None,
        cell_to_input_weights: TensorInfo | None = None,
        cell_to_forget_weights: TensorInfo | None = None,
        cell_to_output_weights: TensorInfo | None = None,
        input_layer_norm_weights: TensorInfo | None = None,
        forget_layer_norm_weights: TensorInfo | None = None,
        cell_layer_norm_weights: TensorInfo | None = None,
        output_layer_norm_weights: TensorInfo | None = None,
    ) -> list[TensorInfo]:
        tensors = (
            *(input_to_input_weights, input_to_forget_weights, input_to_cell_weights, input_to_output_weights),
            *(recurrent_to_input_weights, recurrent_to_forget_weights),
            *(recurrent_to_cell_weights, recurrent_to_output_weights),
            *(input_gate_bias, forget_gate_bias, cell_bias, output_gate_bias),
            *(cell_to_input_weights, cell_to_forget_weights, cell_to_output_weights),
            *(input_layer_norm_weights, forget_layer_norm_weights, cell_layer_norm_weights, output_layer_norm_weights),
        )
        gates = gates_of(tensors)
        batch = self.batch_size(input, sequence_lengths)
        require_positive("cell_clip", self.cell_clip)
        require_positive("projection_clip", self.projection_clip)
        units, size = _sizes(gates, input.shape[-1], projection_weights, projection_bias)
        if input.quantization:
            require(hidden and cell, "a quantized LSTM takes its states' scales from `hidden` and `cell`; connect both")
            assert hidden and cell
            self._check_integers(input, hidden, cell, gates, projection_weights, projection_bias)
        else:
            require_floats(input, projection_weights, projection_bias, *tensors)
            require_same_type(input, hidden, cell)
            unused = self.gate_scales or self.hidden_quantization
            require(not unused, f"the input is {input}; leave out `gate_scales` and `hidden_quantization`")
        hidden = state_info("hidden", hidden, input, batch, size)
        return [hidden.with_shape((*input.shape[:-1], size)), hidden, state_info("cell", cell, input, batch, units)]

    def _check_integers(
        self,
        input: TensorInfo,
        hidden: TensorInfo,
        cell: TensorInfo,
        gates: dict[str, Gate[TensorInfo]],
        projection_weights: TensorInfo | None,
        projection_bias: TensorInfo | None,
    ) -> None:
        """Refuse the types, scales and features that the integer cells lack."""
        narrow = input.data_type
        require(narrow in (DataType.INT8, DataType.UINT8), f"'input' is {input}, but a quantized LSTM takes 8 bits")
        usual = (self.gate_activation, self.cell_activation, self.hidden_activation) == (SIGMOID, TANH, TANH)
        plain = self.gate_clip is None and self.operand_quantization is OperandQuantization.NONE
        require(usual and plain, "a quantized LSTM has sigmoid and tanh only, and no gate_clip or operand_quantization")
        wanted = [("input", input, narrow), ("hidden", hidden, narrow), ("cell", cell, DataType.INT16)]
        wanted += [("projection_weights", projection_weights, narrow)] if projection_weights else []
        wanted += [("projection_bias", projection_bias, DataType.INT32)] if projection_bias else []
        for name, gate in gates.items():
            types = narrow, narrow, DataType.INT32, DataType.INT16, DataType.INT16
            parts = zip(Gate._fields, gate, types, strict=True)
            wanted += [(f"{part} of the {name} gate", info, kind) for part, info, kind in parts if info]
        for slot, info, kind in wanted:
            fits = info.data_type is kind and (info.quantization or kind is DataType.INT32)
            require(fits, f"{slot!r} is {info}, but beside the input {input} it must be quantized {kind}")
            require_per_tensor(slot, info)
        assert cell.quantization
        exponent = math.log2(cell.quantization.scale)
        require(
            abs(exponent - round(exponent)) < 1e-3
            and -15 <= round(exponent) <= -9
            and not cell.quantization.zero_point,
            f"'cell' is {cell}, but needs zero point 0 and a scale that is a power of two from 2**-15 to 2**-9",
        )
        has_norm = any(gate.norm_weights for gate in gates.values())
        if narrow is DataType.UINT8:
            extras = has_norm or projection_weights or self.cell_clip or any(g.peephole_weights for g in gates.values())
            require(len(gates) == 4 and not extras, "a uint8 LSTM has four gates and no further features; use int8")
            scales = {info.quantization for gate in gates.values() for info in gate[:2]}
            require(len(scales) == 1, "the matrices of a uint8 LSTM must share one quantization")
            same = input.quantization == hidden.quantization == Quantization(1 / 128, 128)
            require(same, "the input and `hidden` of a uint8 LSTM must have scale 1 / 128 and zero point 128")
        elif has_norm:
            stated = dict(zip(GATES, self.gate_scales or (), strict=False))
            given = all(stated.get(name, 0) > 0 and gate.norm_weights for name, gate in gates.items())
            require(given, "int8 layer normalization needs weights and a positive entry of `gate_scales` for each gate")


def _sizes(
    gates: dict[str, Gate[TensorInfo]], features: Dim, projection: TensorInfo | None, projection_bias: TensorInfo | None
) -> tuple[Dim, Dim]:
    """The widths of the cell and of the hidden state, once every tensor is shown to agree with them."""
    complete = all(gate.input_weights and gate.recurrent_weights for gate in gates.values())
    require(
        complete and len(gates) >= 3 and {"cell", "output"} <= gates.keys(),
        "each gate needs input and recurrent weights; only the input or the forget gate may be left out, and wholly",
    )
    require_rank("recurrent_to_output_weights", gates["output"].recurrent_weights, 2, "[units, outputs]")
    units, size = gates["output"].recurrent_weights.shape
    if projection:
        require_shape("projection_weights", projection, (size, units), "[outputs, units]")
        require_shape("projection_bias", projection_bias, (size,), "[outputs]")
    else:
        require(not projection_bias, "there is a projection bias, but no projection weights; give both")
        size = units
    for name, gate in gates.items():
        shapes = (units, features), (units, size), (units,), (units,), (units,)
        meanings = "[units, features]", "[units, outputs]", "[units]", "[units]", "[units]"
        for part, info, shape, meaning in zip(Gate._fields, gate, shapes, meanings, strict=True):
            require_shape(f"{part} of the {name} gate", info, shape, meaning)
    return units, size


def _per_gate(name: str, given: PerGate, count: int = 4) -> list[Any]:
    """Return the argument `name` as a list with an entry for each gate, splitting an array that stacks them."""
    if given is None:
        return [None] * count
    if isinstance(given, np.ndarray) and given.ndim and len(given) % count == 0:
        return list(np.split(given, count))
    listed = isinstance(given, list | tuple) and len(given) == count
    require(listed, f"{name} must be a list of {count} tensors, one for each gate, or an array that stacks them")
    return list(given)  # type: ignore[arg-type]


@builder
def lstm(
    input: Operand,
    input_weights: PerGate,
    recurrent_weights: PerGate,
    biases: PerGate = None,
    *,
    hidden: Operand | None = None,
    cell: Operand | None = None,
    sequence_lengths: Operand | None = None,
    peephole_weights: PerGate = None,
    layer_norm_weights: PerGate = None,
    projection_weights: Operand | None = None,
    projection_bias: Operand | None = None,
    time_major: bool = False,
    reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    hidden_activation: Activation = "tanh",
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    projection_clip: float | None = None,
    operand_quantization: OperandQuantization | str = OperandQuantization.NONE,
    gate_scales: tuple[float, float, float, float] | None = None,
    hidden_quantization: Quantization | None = None,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run a long short-term memory along a sequence, and return (output, hidden, cell).

    `output` is [batch, time, outputs] and has the hidden state of every step. The other two are the last states.
    Without a projection, there are as many outputs as units. The gates are (input, forget, cell, output), in PyTorch's
    order. What each gate has is given as a list of four, or as one array that stacks them on axis 0. If the input
    gate's entries are all None, that gate is 1 - forget (CIFG).

    An int8 or uint8 input selects TFLite's integer arithmetic, which needs quantized weights and both first states.

    Args:
        input: [batch, time, features], or [batch, features] for one step.
        input_weights: [units, features] for each gate.
        recurrent_weights: [units, outputs] for each gate.
        biases: [units] for each gate. Add PyTorch's two biases together.
        hidden: The first hidden state, [batch, outputs]. By default, zeros.
        cell: The first cell state, [batch, units]. By default, zeros.
        sequence_lengths: Integers [batch]. Past its length, a sequence keeps its state and outputs zeros.
        peephole_weights: [units] for each of the input, forget and output gates, by which they see the cell.
        layer_norm_weights: [units] for each gate. With them, a gate's sum is normalized and scaled before its bias.
        projection_weights: [outputs, units], which the hidden state is multiplied by.
        projection_bias: [outputs].
        time_major: The input and the output have the time first, and then the batch.
        reverse: Start at each sequence's last step. Outputs stay at the positions of their inputs.
        gate_activation: That of the input, forget and output gates. It is a function's name, an `ActivationDescriptor`,
            or None for none.
        cell_activation: That of the cell gate.
        hidden_activation: What the cell passes through on its way to the output.
        gate_clip: A bound on the magnitude of each gate's sum, before its activation.
        cell_clip: A bound on the magnitude of the cell.
        projection_clip: A bound on the magnitude of the projection's result.
        operand_quantization: How floats are rounded to 8 bits before each product, as in TFLite's hybrid operators.
        gate_scales: For int8 with layer normalization, the scale of each gate's int16 sum.
        hidden_quantization: For int8, that of the hidden state before any projection. By default, that of `hidden`.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 7, 3)))
        >>> [slot.info.shape for slot in L.lstm(x, np.ones((4 * 5, 3)), np.ones((4 * 5, 5)))]
        [(2, 7, 5), (2, 5), (2, 5)]
    """
    descriptor = LstmDescriptor(
        gate_activation=as_activation(gate_activation),
        cell_activation=as_activation(cell_activation),
        hidden_activation=as_activation(hidden_activation),
        gate_clip=gate_clip,
        cell_clip=cell_clip,
        projection_clip=projection_clip,
        time_major=time_major,
        reverse=reverse,
        gate_scales=gate_scales,
        hidden_quantization=hidden_quantization,
        operand_quantization=OperandQuantization(operand_quantization),
    )
    return apply_many(
        descriptor,
        *(input, hidden, cell, index_operand(sequence_lengths), projection_weights, projection_bias),
        *_per_gate("input_weights", input_weights),
        *_per_gate("recurrent_weights", recurrent_weights),
        *_per_gate("biases", biases),
        *_per_gate("peephole_weights", peephole_weights, 3),
        *_per_gate("layer_norm_weights", layer_norm_weights),
        name=name,
    )


@builder
def lstm_cell(
    input: Operand,
    input_weights: PerGate,
    recurrent_weights: PerGate,
    biases: PerGate = None,
    *,
    name: str | None = None,
    **options: Any,
) -> tuple[OutputSlot, ...]:
    """Run one step of a long short-term memory, and return the new (hidden, cell).

    Args:
        input: [batch, features].
        input_weights, recurrent_weights, biases: As for `lstm`.
        options: Any other arguments of `lstm`, such as the states `hidden` and `cell`.
    """
    output, hidden, cell = lstm(input, input_weights, recurrent_weights, biases, name=name, **options)
    require_rank("input", output.layer.source().info, 2, "[batch, features]; `lstm` takes sequences")
    return hidden, cell
