"""Walks a cell along a sequence, for the workloads of Rnn, Gru and Lstm."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from netwright.backends.reference.base import RefWorkload
from netwright.backends.reference.nn.activation import activated
from netwright.core import Array, require
from netwright.layers import ActivationDescriptor, OperandQuantization, RecurrentDescriptor

D = TypeVar("D", bound=RecurrentDescriptor)


class RefRecurrentWorkload(RefWorkload[D]):
    """The base of the recurrent workloads. Each defines one step, and hands it to `walk`."""

    def walk(
        self, step: Callable[..., Sequence[Array]], input: Array, states: Sequence[Array], lengths: Array | None
    ) -> list[Array]:
        """Call `step(x, *states)`, which gives the next states, at each time.

        It returns the first state at every time, and then the last states.
        """
        time_axis = 0 if self.parameters.time_major or input.ndim == 2 else 1
        sequence = input[np.newaxis] if input.ndim == 2 else np.moveaxis(input, time_axis, 0)
        count = len(sequence)
        if lengths is not None:
            fit = np.all((lengths >= 0) & (lengths <= count))
            require(fit, f"the sequence lengths {lengths.tolist()!s:.80} must lie between 0 and {count}")
        quantization = self.output_infos[0].quantization
        zero = quantization.zero_point if quantization else 0
        output = np.full((count, *states[0].shape), zero, states[0].dtype)
        for time in reversed(range(count)) if self.parameters.reverse else range(count):
            active = np.True_ if lengths is None else (time < lengths)[:, np.newaxis]
            updated = step(sequence[time], *states)
            states = [np.where(active, new, old) for new, old in zip(updated, states, strict=True)]
            output[time] = np.where(active, states[0], zero)
        return [output[0] if input.ndim == 2 else np.moveaxis(output, 0, time_axis), *states]

    def initial(self, output_index: int, given: Array | None, input: Array) -> Array:
        """The state to start from: `given`, or else zeros in the shape of that output."""
        return np.zeros(self.output_infos[output_index].static_shape, input.dtype) if given is None else given

    def linear(self, rows: Array, weights: Array, bias: Array | None = None) -> Array:
        """Compute `rows @ weights.T + bias`, with the rows first rounded as `operand_quantization` says."""
        product = _rounded_rows(rows, self.parameters.operand_quantization) @ weights.T
        return np.asarray(product if bias is None else product + bias)

    def gate(self, activation: ActivationDescriptor, total: Array) -> Array:
        """Turn a gate's sum into its value: clip it to `gate_clip`, and apply `activation`."""
        return activated(activation, clipped(total, self.parameters.gate_clip))


def clipped(values: Array, bound: float | None) -> Array:
    """Limit the magnitudes to `bound`, if there is one."""
    return values if bound is None else np.clip(values, -bound, bound)


def _rounded_rows(rows: Array, mode: OperandQuantization) -> Array:
    """Quantize each row to 8 bits with a scale of its own, and dequantize it again."""
    if mode is OperandQuantization.NONE:
        return rows
    low, high = rows.min(-1, keepdims=True, initial=0), rows.max(-1, keepdims=True, initial=0)
    symmetric = mode is OperandQuantization.SYMMETRIC
    scale = np.maximum(-low, high) / 127 if symmetric else (high - low) / 255
    scale = np.where(scale == 0, 1, scale)
    zero_point = 0 if symmetric else _nearest(-128 - low / scale)
    stored = np.clip(_nearest(rows * (1 / scale) + zero_point), -128, 127)
    return np.asarray((stored - zero_point) * scale, rows.dtype)


def _nearest(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))
