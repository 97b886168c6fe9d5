"""Computes one step of each integer LSTM, bit for bit as LiteRT does. Gates are int16 without integer bits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright.backends.reference.integer import fixed_point as fp
from netwright.core import Array, Quantization, TensorInfo
from netwright.layers import LstmDescriptor
from netwright.layers.nn.lstm import GATES, Gate, gates_of

_GATE_INTEGER_BITS = 3
_GATE_SCALE = 2.0**-12
_ONE = 2**15 - 1


class _Tensor:
    """Integers less their zero point, with the scale in float32, in which LiteRT combines scales."""

    def __init__(self, stored: Array, quantization: Quantization | None) -> None:
        self.scale = np.float32(quantization.scale if quantization else 0)
        self.values = stored.astype(np.int64) - (quantization.zero_point if quantization else 0)

    def times(self, weights: "_Tensor", bias: "_Tensor | None" = None) -> Array:
        return np.asarray(self.values @ weights.values.T + (bias.values if bias else 0))


class _IntegerCell:
    """Holds an integer LSTM's weights and scales. A call takes (x, hidden, cell) and returns the next two states."""

    def __init__(
        self, parameters: LstmDescriptor, arrays: Sequence[Array | None], infos: Sequence[TensorInfo | None]
    ) -> None:
        """`arrays` and `infos` have an entry for each of the layer's slots."""
        self.parameters = parameters
        quantizations: list[Any] = [info and info.quantization for info in infos]
        self.input, self.hidden, self.cell = quantizations[:3]
        pairs = zip(arrays[4:], quantizations[4:], strict=True)
        self.projection, self.projection_bias, *rest = (None if a is None else _Tensor(a, q) for a, q in pairs)
        self.gates: dict[str, Gate[_Tensor]] = gates_of(rest)
        self.cell_integer_bits = 15 + round(math.log2(self.cell.scale))


class Int8Cell(_IntegerCell):
    """One step of TFLite's full integer LSTM, which is Arm NN's QLstm."""

    def __call__(self, x: Array, hidden: Array, cell: Array) -> list[Array]:
        operands = _Tensor(x, self.input), _Tensor(hidden, self.hidden)

        def gate(name: str, cell: Array) -> Array:
            return _activated(name, self._total(name, *operands, cell))

        cell = cell.astype(np.int64)
        forget = gate("forget", cell) if "forget" in self.gates else _ONE - gate("input", cell)
        admit = gate("input", cell) if "input" in self.gates else _ONE - forget
        added = fp.rounding_shift_right(admit * gate("cell", cell), 15 + self.cell_integer_bits)
        cell = fp.clamp(fp.rounding_shift_right(forget * cell, 15) + added, 16)
        cell = _clipped(cell, self.parameters.cell_clip, self.cell)
        output = self._output(gate("output", cell) * fp.tanh(cell, self.cell_integer_bits, 16))
        return [output.astype(np.int8), cell.astype(np.int16)]

    def _total(self, name: str, x: _Tensor, hidden: _Tensor, cell: Array) -> Array:
        gate, scales = self.gates[name], self.parameters.gate_scales
        scale = np.float32(scales[GATES.index(name)] if gate.norm_weights and scales else _GATE_SCALE)
        from_input = x.times(gate.input_weights, None if gate.norm_weights else gate.bias)
        total = fp.clamp(fp.rescale(from_input, gate.input_weights.scale * x.scale / scale), 16)
        weights = gate.recurrent_weights
        total = fp.clamp(total + fp.rescale(hidden.times(weights), weights.scale * hidden.scale / scale), 16)
        if peephole := gate.peephole_weights:
            factor = np.float32(2.0 ** (self.cell_integer_bits - 15)) * peephole.scale / scale
            total = fp.clamp(total + fp.rescale(peephole.values * cell, factor), 16)
        return _normalized(total, gate.norm_weights, gate.bias) if gate.norm_weights else total

    def _output(self, product: Array) -> Array:
        inner = self.parameters.hidden_quantization or self.hidden
        output = fp.clamp(fp.rescale(product, np.float32(2**-30) / np.float32(inner.scale)) + inner.zero_point, 8)
        if self.projection is None:
            return output
        rows = _Tensor(output, inner)
        factor = self.projection.scale * rows.scale / np.float32(self.hidden.scale)
        output = fp.rescale(rows.times(self.projection, self.projection_bias), factor) + self.hidden.zero_point
        # As in LiteRT, the bound applies to the stored integers, whatever their zero point.
        return _clipped(fp.clamp(output, 8), self.parameters.projection_clip, self.hidden, 8)


class Uint8Cell(_IntegerCell):
    """One step of TFLite's basic cell, which is Arm NN's QuantizedLstm."""

    def __call__(self, x: Array, hidden: Array, cell: Array) -> list[Array]:
        rows, state = _Tensor(x, self.input), _Tensor(hidden, self.hidden)

        def gate(name: str) -> Array:
            weights, recurrent_weights, bias, *_ = self.gates[name]
            scale = (bias and bias.scale) or weights.scale * rows.scale
            total = rows.times(weights, bias) + state.times(recurrent_weights)
            scaled = fp.multiply_ties_up(total, fp.quantize_multiplier(scale / _GATE_SCALE))
            return _activated(name, fp.clamp(scaled, 16))

        added = fp.rounding_shift_right(fp.high_multiply(gate("input"), gate("cell"), 16), self.cell_integer_bits)
        cell = fp.clamp(added + fp.high_multiply(gate("forget"), cell.astype(np.int64), 16), 16)
        narrowed = fp.saturating_shift_left(cell, self.cell_integer_bits - _GATE_INTEGER_BITS, 16)
        output = fp.high_multiply(gate("output"), fp.tanh(narrowed, _GATE_INTEGER_BITS, 16), 16)
        output = fp.clamp(fp.rounding_shift_right(output, 8), 8) + self.hidden.zero_point
        return [output.astype(np.uint8), cell.astype(np.int16)]


def _activated(gate: str, total: Array) -> Array:
    return (fp.tanh if gate == "cell" else fp.logistic)(total, _GATE_INTEGER_BITS, 16)


def _clipped(stored: Array, bound: float | None, quantization: Quantization, bits: int = 16) -> Array:
    steps = int(min(np.float32(bound or 0) / np.float32(quantization.scale), 2 ** (bits - 1) - 1))
    return np.clip(stored, -steps, steps) if steps else stored


def _normalized(total: Array, weights: _Tensor, bias: _Tensor | None) -> Array:
    """Normalize a gate's sums. The values carry ten bits of fraction, so the bias has the weights' scale / 1024."""
    count = total.shape[-1]
    mean = _truncated_quotient(total.sum(-1, keepdims=True) * 2**10, count)
    variance = _truncated_quotient((total * total).sum(-1, keepdims=True) * (2**20 // count) - mean * mean, 2**20)
    variance = np.where(variance < 1, max(1, int(10000 * weights.scale)), variance)
    result = fp.multiply(total * 2**10 - mean, fp.inverse_sqrt(variance)) * weights.values
    result = fp.rounding_shift_right(result + (bias.values if bias else 0), 10)
    return fp.clamp(fp.rescale(result, weights.scale / _GATE_SCALE), 16)


def _truncated_quotient(values: Array, divisor: int) -> Array:
    return np.asarray(np.sign(values) * (np.abs(values) // divisor))
