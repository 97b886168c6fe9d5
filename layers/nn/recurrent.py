"""Declares what the recurrent layers share: how they walk along a sequence, and the checks of their inputs."""

from enum import auto

from netwright.core import BaseDescriptor, Choice, Dim, Family, TensorInfo, Trait, dims, layer_type, require
from netwright.layers.checks import require_indices, require_real, require_same_type, require_shape
from netwright.layers.nn.activation import ActivationDescriptor, ActivationFunction

__all__ = ["OperandQuantization", "RecurrentDescriptor"]

Activation = ActivationDescriptor | ActivationFunction | str | None
"""A function with its usual parameters, a descriptor with others, or None for no activation."""

SIGMOID = ActivationDescriptor(function=ActivationFunction.SIGMOID)
TANH = ActivationDescriptor(function=ActivationFunction.TANH)


def as_activation(activation: Activation) -> ActivationDescriptor:
    """Convert a builder's argument to a descriptor. None becomes the identity."""
    if isinstance(activation, ActivationDescriptor):
        return activation
    return ActivationDescriptor(function=ActivationFunction("linear" if activation is None else activation))


class OperandQuantization(Choice):
    """How each row of floats is rounded to 8 bits before it meets a matrix, as in TFLite's hybrid operators."""

    NONE = auto()
    """It is not rounded."""
    SYMMETRIC = auto()
    """To steps of the row's largest magnitude / 127."""
    ASYMMETRIC = auto()
    """To 256 levels that span the row's range and 0."""


@layer_type()
class RecurrentDescriptor(BaseDescriptor):
    """The base of Rnn, Gru and Lstm, which run a cell along [batch, time, features], or once on [batch, features].

    A state that is not connected starts at zero. Past its `sequence_lengths` entry, a sequence keeps its state and
    outputs zeros. Quantized weights beside a float input stand for their real values.
    """

    family = Family.CONTROL
    traits = Trait.TOLERATES_FLOAT16
    time_major: bool = False
    """The input and the output are [time, batch, features]."""
    reverse: bool = False
    """Starts at each sequence's last step. Outputs stay at the positions of their inputs."""
    gate_clip: float | None = None
    """Bounds the magnitude of each gate's sum, before its activation."""
    operand_quantization: OperandQuantization = OperandQuantization.NONE
    """How rows of floats are rounded before they meet a matrix."""

    def batch_size(self, input: TensorInfo, sequence_lengths: TensorInfo | None) -> Dim:
        """Check the sequence and its lengths, and return the size of the batch."""
        require(input.rank in (2, 3), f"'input' is {input}, but must be [batch, time, features] or [batch, features]")
        require_real("input", input)
        require_positive("gate_clip", self.gate_clip)
        batch = input.shape[1 if self.time_major and input.rank == 3 else 0]
        require_indices("sequence_lengths", sequence_lengths)
        require_shape("sequence_lengths", sequence_lengths, (batch,), "one length for each sequence")
        return batch

    def multiply_adds(self, input: TensorInfo, *others: TensorInfo | None) -> Dim:
        """Count each matrix once for each step of each sequence."""
        named = zip(self.input_slots.names[1:], others, strict=True)
        matrices = [info for name, info in named if info and name.endswith("weights") and info.rank > 1]
        return dims.product(input.shape[:-1]) * sum(info.size for info in matrices)


def require_positive(field: str, bound: float | None) -> None:
    """Refuse a clipping bound that is neither positive nor None."""
    require(bound is None or bound > 0, f"{field} is {bound}, but must be positive, or None for no clipping")


def require_floats(input: TensorInfo, *others: TensorInfo | None) -> None:
    """Refuse an input that is not floating-point, and others that neither have its type nor are quantized."""
    require(input.data_type.is_float, f"'input' is {input}, but must be floating-point; dequantize it first")
    require_same_type(input, *(other for other in others if other and not other.quantization))


def state_info(slot: str, given: TensorInfo | None, input: TensorInfo, batch: Dim, size: Dim) -> TensorInfo:
    """The type of a state after the last step."""
    require_shape(slot, given, (batch, size), "one row of state for each sequence")
    if given is None:
        return input.with_shape((batch, size))
    return given.with_shape(map(dims.most_specific, (batch, size), given.shape))
