"""The plain recurrent layer and the gated recurrent unit."""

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
    activation: ActivationDescriptor = TANH

    @property
    def gate_count(self) -> int:
        return 1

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
    """hidden = activation(W x + bias + R hidden + recurrent_bias) at each step."""


@layer_type("Gru")
class GruDescriptor(_StackedGatesDescriptor):
    """A gated recurrent unit. Weights and biases stack the update gate z, the reset gate r and the candidate n.

    n = activation(W x + bias + R (r * hidden) + recurrent_bias), and hidden = (1 - z) * n + z * hidden.
    """

    gate_activation: ActivationDescriptor = SIGMOID
    linear_before_reset: bool = False
    """n takes r * (R hidden + recurrent_bias) instead, as in PyTorch and Keras."""

    @property
    def gate_count(self) -> int:
        return 3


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
    """A plain recurrent layer with weights [units, features] and [units, units]. Returns (output, hidden)."""
    descriptor = RnnDescriptor(
        activation=as_activation(activation),
        time_major=time_major,
        reverse=reverse,
        gate_clip=gate_clip,
        operand_quantization=OperandQuantization(operand_quantization),
    )
    lengths = None if sequence_lengths is None else index_operand(sequence_lengths)
    return apply_many(
        descriptor, input, input_weights, recurrent_weights, bias, recurrent_bias, hidden, lengths, name=name
    )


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
    """A gated recurrent unit whose weights stack (update, reset, candidate) on axis 0. Returns (output, hidden)."""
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
    lengths = None if sequence_lengths is None else index_operand(sequence_lengths)
    return apply_many(descriptor, *operands, lengths, name=name)
