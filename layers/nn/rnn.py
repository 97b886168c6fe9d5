"""Declares the plain recurrent layer and the gated recurrent unit."""

from typing import ClassVar

from netwright.core import Operand, OutputSlot, TensorInfo, layer_type
from netwright.layers.builders import apply_many, builder, index_operand
from netwright.layers.checks import require_rank, require_same_type, require_shape
from netwright.layers.nn.activation import ActivationDescriptor
from netwright.layers.nn.recurrent import (
    SIGMOID,
    TANH,
    Activation,
    OperandQuantization,
    RecurrentDescriptor,
    as_activation,
    require_floats,
    state_info,
)

__all__ = ["GruDescriptor", "RnnDescriptor", "gru", "rnn"]


@layer_type()
class _StackedGatesDescriptor(RecurrentDescriptor):
    """A recurrent layer whose weights and biases stack `gate_count` gates on axis 0."""

    gate_count: ClassVar[int] = 1
    activation: ActivationDescriptor = TANH

    def output_names(self) -> tuple[str, ...]:
        return "output", "hidden"

    def infer(
        self,
        input: TensorInfo,
        input_weights: TensorInfo,
        recurrent_weights: TensorInfo,
        bias: TensorInfo | None = None,
        recurrent_bias: TensorInfo | None = None,
        hidden: TensorInfo | None = None,
        sequence_lengths: TensorInfo | None = None,
    ) -> list[TensorInfo]:
        batch = self.batch_size(input, sequence_lengths)
        require_floats(input, input_weights, recurrent_weights, bias, recurrent_bias)
        require_same_type(input, hidden)
        require_rank("recurrent_weights", recurrent_weights, 2, "[gates * units, units]")
        units = recurrent_weights.shape[1]
        rows = self.gate_count * units
        require_shape("recurrent_weights", recurrent_weights, (rows, units), "[gates * units, units]")
        require_shape("input_weights", input_weights, (rows, input.shape[-1]), "[gates * units, features]")
        require_shape("bias", bias, (rows,), "[gates * units]")
        require_shape("recurrent_bias", recurrent_bias, (rows,), "[gates * units]")
        return [input.with_shape((*input.shape[:-1], units)), state_info("hidden", hidden, input, batch, units)]


@layer_type("Rnn")
class RnnDescriptor(_StackedGatesDescriptor):
    """A plain recurrent layer: hidden = activation(W x + bias + R hidden + recurrent_bias) at each step."""


@layer_type("Gru")
class GruDescriptor(_StackedGatesDescriptor):
    """A gated recurrent unit. Weights and biases stack the update gate z, the reset gate r and the candidate n.

    n = activation(W x + bias + R (r * hidden) + recurrent_bias), and hidden = (1 - z) * n + z * hidden.
    """

    gate_count = 3
    gate_activation: ActivationDescriptor = SIGMOID
    """That of the gates z and r."""
    linear_before_reset: bool = False
    """n takes r * (R hidden + recurrent_bias) instead, as in PyTorch and Keras."""


@builder
def rnn(
    input: Operand,
    input_weights: Operand,
    recurrent_weights: Operand,
    bias: Operand | None = None,
    recurrent_bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    sequence_lengths: Operand | None = None,
    activation: Activation = "tanh",
    time_major: bool = False,
    reverse: bool = False,
    gate_clip: float | None = None,
    operand_quantization: OperandQuantization | str = OperandQuantization.NONE,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run a plain recurrent layer along a sequence, and return (output, hidden).

    At each step, `hidden = activation(W x + bias + R hidden + recurrent_bias)`. `output` is [batch, time, units] and
    has every step's state, and `hidden` is the last.

    Args:
        input: [batch, time, features], or [batch, features] for one step.
        input_weights: W, [units, features].
        recurrent_weights: R, [units, units].
        bias, recurrent_bias: [units] each.
        hidden: The first state, [batch, units]. By default, zeros.
        sequence_lengths: Integers [batch]. Past its length, a sequence keeps its state and outputs zeros.
        activation: What is applied to the sum. It is a function's name, an `ActivationDescriptor`, or None for none.
        time_major: The input and the output have the time first, and then the batch.
        reverse: Start at each sequence's last step. Outputs stay at the positions of their inputs.
        gate_clip: A bound on the magnitude of each gate's sum, before its activation.
        operand_quantization: How floats are rounded to 8 bits before each product, as in TFLite's hybrid operators.
    """
    descriptor = RnnDescriptor(
        activation=as_activation(activation),
        time_major=time_major,
        reverse=reverse,
        gate_clip=gate_clip,
        operand_quantization=OperandQuantization(operand_quantization),
    )
    operands = input, input_weights, recurrent_weights, bias, recurrent_bias, hidden
    return apply_many(descriptor, *operands, index_operand(sequence_lengths), name=name)


@builder
def gru(
    input: Operand,
    input_weights: Operand,
    recurrent_weights: Operand,
    bias: Operand | None = None,
    recurrent_bias: Operand | None = None,
    *,
    hidden: Operand | None = None,
    sequence_lengths: Operand | None = None,
    linear_before_reset: bool = False,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    time_major: bool = False,
    reverse: bool = False,
    gate_clip: float | None = None,
    operand_quantization: OperandQuantization | str = OperandQuantization.NONE,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run a gated recurrent unit along a sequence, and return (output, hidden).

    `output` is [batch, time, units] and has every step's state, and `hidden` is the last. Weights and biases stack
    (update, reset, candidate) on axis 0, as in ONNX. For PyTorch's, swap the first two thirds of each and set
    `linear_before_reset`.

    Args:
        input: [batch, time, features], or [batch, features] for one step.
        input_weights: [3 * units, features].
        recurrent_weights: [3 * units, units].
        bias, recurrent_bias: [3 * units] each, for the products with those two matrices.
        hidden: The first state, [batch, units]. By default, zeros.
        sequence_lengths: Integers [batch]. Past its length, a sequence keeps its state and outputs zeros.
        linear_before_reset: Apply the reset gate to the candidate's recurrent product and bias, instead of to the state
            before that product.
        activation: That of the candidate. It is a function's name, an `ActivationDescriptor`, or None for none.
        gate_activation: That of the update and reset gates.
        time_major: The input and the output have the time first, and then the batch.
        reverse: Start at each sequence's last step. Outputs stay at the positions of their inputs.
        gate_clip: A bound on the magnitude of each gate's sum, before its activation.
        operand_quantization: How floats are rounded to 8 bits before each product, as in TFLite's hybrid operators.
    """
    descriptor = GruDescriptor(
        linear_before_reset=linear_before_reset,
        gate_activation=as_activation(gate_activation),
        activation=as_activation(activation),
        gate_clip=gate_clip,
        time_major=time_major,
        reverse=reverse,
        operand_quantization=OperandQuantization(operand_quantization),
    )
    operands = input, input_weights, recurrent_weights, bias, recurrent_bias, hidden
    return apply_many(descriptor, *operands, index_operand(sequence_lengths), name=name)
