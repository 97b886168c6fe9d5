"""Builds recurrent layers as a Scan over their cell, or as the cell alone if they take one step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, Quantization
from netwright.layers.nn.lstm import GATES, NORM_EPSILON, gates_of
from netwright.layers.tensor.shorthands import axis_size, positions
from netwright.strategies.decompositions.helpers import folded, is_quantized
from netwright.strategies.decompositions.registry import decomposes

Tensors = dict[str, OutputSlot]
Step = Callable[..., Sequence[OutputSlot]]
"""From the tensors, the input's share of the gates and the states, to the next states."""


def _walked(
    cell: L.RecurrentDescriptor,
    step: Step,
    sums: OutputSlot,
    states: Sequence[OutputSlot],
    **given: OutputSlot | None,
) -> Sequence[OutputSlot]:
    """Run `step` along the sequence. Return the first state at every step, and then the last states."""
    tensors = {name: slot for name, slot in given.items() if slot is not None and slot.constant is None}
    constants = {name: slot.constant for name, slot in given.items() if slot is not None and slot.constant is not None}

    def body(*slots: OutputSlot) -> list[OutputSlot]:
        old, (row, time, *rest) = slots[: len(states)], slots[len(states) :]
        inner = dict(zip(tensors, rest, strict=True))
        inner |= {name: row.network.add_constant(array) for name, array in constants.items()}  # runtimes prepack these
        new = step(inner, row, *old)
        if "lengths" not in inner:
            return [*new, new[0]]
        active = L.expand_dims(time < L.cast(inner["lengths"], DataType.INT64), 1)
        return [*(L.where(active, *pair) for pair in zip(new, old, strict=True)), L.where(active, new[0], 0.0)]

    if sums.info.rank == 2:
        *last, output = body(*states, sums, sums.network.add_constant(np.int64(0)), *tensors.values())
        return [output, *last]
    axis = 0 if cell.time_major else 1
    *last, output = L.scan(
        body,
        list(states),
        [sums, positions(sums, axis)],
        list(tensors.values()),
        axes=(axis, 0),
        reversed_sequences=(0, 1) if cell.reverse else (),
        result_axes=axis,
        reversed_results=(0,) if cell.reverse else (),
    )
    return [output, *last]


def _initial(cell: L.RecurrentDescriptor, given: OutputSlot | None, input: OutputSlot, size: OutputSlot) -> OutputSlot:
    if given is not None:
        return given
    batch = axis_size(input, int(cell.time_major and input.info.rank == 3))
    return L.fill(L.stack([batch, size]), np.zeros((), input.info.data_type.numpy))


def _real(slot: OutputSlot | None, data_type: DataType) -> Any:
    return L.dequantize(slot, data_type) if slot is not None and slot.info.quantization else slot


def _nearest(values: OutputSlot) -> OutputSlot:
    """Round to whole numbers, with ties away from zero."""
    return L.sign(values) * L.floor(abs(values) + 0.5)


def _linear(
    cell: L.RecurrentDescriptor, rows: OutputSlot, weights: OutputSlot, bias: OutputSlot | None = None
) -> OutputSlot:
    """Multiply rows by weights. A hybrid cell first rounds each row to 8 bits, with a scale of its own."""
    if cell.operand_quantization is not L.OperandQuantization.NONE:
        low = L.minimum(L.reduce_min(rows, -1, keep_dims=True), 0.0)
        high = L.maximum(L.reduce_max(rows, -1, keep_dims=True), 0.0)
        symmetric = cell.operand_quantization is L.OperandQuantization.SYMMETRIC
        scale = L.maximum(-low, high) / 127.0 if symmetric else (high - low) / 255.0
        scale = L.where(L.equal(scale, 0.0), 1.0, scale)
        zero_point = 0.0 if symmetric else _nearest(-128.0 - low / scale)
        rows = (L.bounded_relu(_nearest(rows * (1.0 / scale) + zero_point), -128, 127) - zero_point) * scale
    return L.fully_connected(rows, weights, bias)


def _clipped(values: OutputSlot, bound: float | None) -> OutputSlot:
    return values if bound is None else L.bounded_relu(values, -bound, bound)


def _gate(cell: L.RecurrentDescriptor, activation: L.ActivationDescriptor, total: OutputSlot) -> OutputSlot:
    return L.apply(activation, _clipped(total, cell.gate_clip))


@decomposes(L.RnnDescriptor, L.GruDescriptor)
def stacked_gates_as_loop(
    cell: L.RnnDescriptor | L.GruDescriptor, input: OutputSlot, *others: OutputSlot | None
) -> Sequence[OutputSlot]:
    """Spell out an RNN or a GRU. The input's share of the gates is computed for all steps at once."""
    input_weights, weights, bias, recurrent_bias, hidden, lengths = (_real(s, input.info.data_type) for s in others)
    count = cell.gate_count

    def parts(slot: OutputSlot | None, axis: int) -> Sequence[Any]:
        return L.split(slot, count, axis) if slot is not None and count > 1 else [slot] * count

    def step(tensors: Tensors, row: OutputSlot, hidden: OutputSlot) -> list[OutputSlot]:
        def recurrent(gate: int, rows: OutputSlot) -> OutputSlot:
            return _linear(cell, rows, tensors[f"weights{gate}"], tensors.get(f"bias{gate}"))

        if isinstance(cell, L.RnnDescriptor):
            return [_gate(cell, cell.activation, row + recurrent(0, hidden))]
        sums = parts(row, 1)
        update, reset = (_gate(cell, cell.gate_activation, sums[gate] + recurrent(gate, hidden)) for gate in (0, 1))
        past = reset * recurrent(2, hidden) if cell.linear_before_reset else recurrent(2, reset * hidden)
        return [(1.0 - update) * _gate(cell, cell.activation, sums[2] + past) + update * hidden]

    tensors = {
        f"{name}{gate}": None if part is None else folded(part)
        for name, slot in (("weights", weights), ("bias", recurrent_bias))
        for gate, part in enumerate(parts(slot, 0))
    }
    hidden = _initial(cell, hidden, input, axis_size(weights, 1))
    return _walked(cell, step, _linear(cell, input, input_weights, bias), [hidden], lengths=lengths, **tensors)


def _on_grid(values: OutputSlot, quantization: Quantization | None, data_type: DataType) -> OutputSlot:
    """Round and saturate values as an integer cell would hold them."""
    if quantization is None:
        return values
    low, high = (limit - quantization.zero_point for limit in data_type.integer_range)
    return L.bounded_relu(_nearest(values / quantization.scale), low, high) * quantization.scale


def _stacked(slots: Sequence[OutputSlot]) -> OutputSlot:
    arrays = [slot.constant for slot in slots if slot.constant is not None]
    return slots[0].network.add_constant(np.concatenate(arrays)) if len(arrays) == len(slots) else L.concat(slots, 0)


@decomposes(L.LstmDescriptor, inexact="its sums are floats", inexact_if=lambda layer: is_quantized(layer.source()))
def lstm_as_loop(lstm: L.LstmDescriptor, *inputs: OutputSlot | None) -> Sequence[OutputSlot] | None:
    """Spell out an LSTM in floats. An integer one's states are rounded at every step, but its sums are not."""
    hidden_info, _, cell_info = infos = lstm.output_infos([None if each is None else each.info for each in inputs])
    real_type = DataType.FLOAT32 if hidden_info.quantization else hidden_info.data_type
    input, hidden, cell, lengths, projection, projection_bias, *rest = reals = [_real(s, real_type) for s in inputs]
    if any(each not in (None, lengths) and each.info.data_type is not real_type for each in reals):
        return None
    gates = gates_of(rest)
    sum_scales = dict(zip(GATES, lstm.gate_scales or (), strict=False))

    def step(tensors: Tensors, row: OutputSlot, hidden: OutputSlot, cell: OutputSlot) -> list[OutputSlot]:
        sums = dict(zip(gates, L.split(row + _linear(lstm, hidden, tensors["weights"]), len(gates), 1), strict=True))

        def gate(name: str, cell: OutputSlot) -> OutputSlot:
            total = sums[name]
            if (peephole := tensors.get(f"{name}_peephole_weights")) is not None:
                total = total + peephole * cell
            if (scale := tensors.get(f"{name}_norm_weights")) is not None:
                total = _on_grid(total, Quantization(sum_scales[name]) if sum_scales else None, DataType.INT16)
                total = L.layer_normalization(total, scale, epsilon=NORM_EPSILON)
            if (bias := tensors.get(f"{name}_bias")) is not None:
                total = total + bias
            return _gate(lstm, lstm.cell_activation if name == "cell" else lstm.gate_activation, total)

        known = {name: gate(name, cell) for name in ("input", "forget") if name in gates}
        admit, forget = (
            known["input"] if "input" in known else 1.0 - known["forget"],
            known["forget"] if "forget" in known else 1.0 - known["input"],
        )
        cell = _clipped(forget * cell + admit * gate("cell", cell), lstm.cell_clip)
        cell = _on_grid(cell, cell_info.quantization, cell_info.data_type)
        output = gate("output", cell) * L.apply(lstm.hidden_activation, cell)
        if projection is not None:
            output = _on_grid(output, lstm.hidden_quantization or hidden_info.quantization, hidden_info.data_type)
            output = _linear(lstm, output, tensors["projection"], tensors.get("projection_bias"))
            output = _clipped(output, lstm.projection_clip)
        return [_on_grid(output, hidden_info.quantization, hidden_info.data_type), cell]

    vectors = {
        f"{name}_{part}": getattr(gate, part)
        for name, gate in gates.items()
        for part in ("bias", "peephole_weights", "norm_weights")
    }
    recurrent = gates["output"].recurrent_weights
    results = _walked(
        lstm,
        step,
        _linear(lstm, input, _stacked([gate.input_weights for gate in gates.values()])),
        [_initial(lstm, hidden, input, axis_size(recurrent, 1)), _initial(lstm, cell, input, axis_size(recurrent, 0))],
        lengths=lengths,
        weights=_stacked([gate.recurrent_weights for gate in gates.values()]),
        projection=projection,
        projection_bias=projection_bias,
        **vectors,
    )
    return [
        L.quantize(result, info.quantization, info.data_type) if info.quantization else result
        for result, info in zip(results, infos, strict=True)
    ]
