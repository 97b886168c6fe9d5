"""Rnn, Gru and Lstm on CpuAcc, against CpuRef."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import check, check_sizes, values

FEATURES = 5


def weights(*shape, seed=0):
    return values(*shape, seed=seed) / np.float32(np.sqrt(shape[-1]))


def lstm(x, units=21, outputs=None, without=None, peepholes=False, norms=False, **options):
    def per_gate(*shape, seed):
        return [None if gate == without else weights(*shape, seed=seed + gate) for gate in range(4)]

    if outputs:
        options |= {"projection_weights": weights(outputs, units), "projection_bias": weights(outputs)}
    if peepholes:
        options["peephole_weights"] = [each for gate, each in enumerate(per_gate(units, seed=30)) if gate != 2]
    if norms:
        options["layer_norm_weights"] = per_gate(units, seed=40)
    recurrent = per_gate(units, outputs or units, seed=10)
    return L.lstm(x, per_gate(units, FEATURES, seed=0), recurrent, per_gate(units, seed=20), **options)


def stacked(build, gates):
    def cell(x, units=21, **options):
        rows = gates * units
        biases = {"bias": weights(rows), "recurrent_bias": weights(rows, seed=1)}
        return build(x, weights(rows, FEATURES), weights(rows, units, seed=1), **biases | options)

    return cell


rnn, gru = stacked(L.rnn, 1), stacked(L.gru, 3)
CELLS = {
    "rnn": (rnn, {"activation": "relu", "gate_clip": 0.8}),
    "gru": (gru, {"units": 70, "reverse": True}),
    "gru_linear": (gru, {"linear_before_reset": True, "gate_activation": "hard_sigmoid", "time_major": True}),
    "lstm": (lstm, {"units": 70}),
    "no_input_gate": (lstm, {"without": 0, "peepholes": True, "cell_clip": 0.3, "time_major": True, "reverse": True}),
    "no_forget_gate": (lstm, {"without": 1, "units": 1, "gate_clip": 0.5, "hidden_activation": "softsign"}),
    "narrowed": (lstm, {"outputs": 6, "norms": True, "peepholes": True, "projection_clip": 0.2}),
    "widened": (lstm, {"units": 3, "outputs": 300}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lanes"), [*zip(CELLS, [4, 8, 16] * 3, strict=False), ("lstm", 16), ("narrowed", 8), ("gru", 4)]
)
def test_cells_start_from_their_states_and_stop_at_their_lengths(name, lanes):
    cell, options = CELLS[name]
    batch, steps, units = 37, 4, options.get("units", 21)
    x = values(*((steps, batch) if options.get("time_major") else (batch, steps)), FEATURES)
    states = {"hidden": values(batch, options.get("outputs", units))}
    states |= {"cell": values(batch, units, seed=1)} if cell is lstm else {}
    lengths = (np.arange(batch) % (steps + 1)).astype(np.int32 if lanes == 8 else np.int64)

    def build(x, lengths, *given):
        return cell(x, sequence_lengths=lengths, **dict(zip(states, given, strict=True)), **options)

    check(build, x, lengths, *states.values(), lanes=lanes, threads=2, at_end=lanes != 8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru_linear", "lstm"])
def test_any_batch_and_length_share_their_kernels(name):
    cell, options = CELLS[name]
    check_sizes(lambda x: cell(x, **options), ("a", "b", FEATURES), a=30, b=9, count=3, options={"threads": 2})


@pytest.mark.parametrize("shape", [(1, FEATURES), (1, 0, FEATURES), (1, 3, FEATURES)])
def test_one_sequence_with_a_computed_bias(shape):
    check(lambda x, bias: gru(x, bias=bias, recurrent_bias=None), values(*shape), values(63))


def test_quantized_weights_stand_for_their_real_values():
    stored = np.random.default_rng(0).integers(-127, 128, (12, FEATURES + 4), np.int8)
    scales = nw.Quantization(tuple(np.linspace(0.001, 0.01, 12)), axis=0)
    matrices = nw.ConstTensor(stored[:, :FEATURES], scales), nw.ConstTensor(stored[:, FEATURES:], scales)
    check(lambda x: L.gru(x, *matrices), values(2, 3, FEATURES))


def test_a_length_out_of_range_is_an_error_of_that_run_alone():
    network = nw.trace(
        lambda x, lengths: rnn(x, sequence_lengths=lengths)[0],
        nw.TensorInfo((2, 3, FEATURES)),
        nw.TensorInfo((2,), "int32"),
    )
    model, x = nw.compile(network, ["CpuAcc"]), values(2, 3, FEATURES)
    for length in (4, -1):
        with pytest.raises(nw.NetwrightError, match=f"between 0 and 3, but one is {length}"):
            model.run({"x": x, "lengths": np.int32([1, length])})
    assert not model.run({"x": x, "lengths": np.int32([3, 0])})["output"][1].any()


def test_what_has_no_kernel_falls_back_with_its_reason():
    def build(x, matrix):
        return rnn(x, operand_quantization="symmetric", name="hybrid")[0], L.rnn(x, matrix, matrix, name="computed")[0]

    refusals = nw.compile(nw.trace(build, nw.TensorInfo((1, 2, FEATURES)), nw.TensorInfo((FEATURES,) * 2))).refusals
    assert "8 bits" in refusals["hybrid"]["CpuAcc"]
    assert "not constant" in refusals["computed"]["CpuAcc"]
