import numpy as np
import pytest

import netwright as nw
from support.tflite_models import Graph, assert_matches_litert, write

BATCH, TIME, FEATURES, UNITS, PROJECTED = 2, 3, 5, 8, 4
FEATURE_SETS = [(), ("cifg",), ("peephole",), ("projection",), ("norm",), ("cifg", "peephole", "projection", "norm")]


class Recurrent(Graph):
    """Makes different weights each time, stored as `kind` asks: "float", "hybrid" or "int8"."""

    def __init__(self, kind="float"):
        super().__init__()
        self.kind, self.generator = kind, np.random.default_rng(0)

    def real(self, *shape):
        return (self.generator.standard_normal(shape) / 2).astype(np.float32)

    def stored(self, shape, dtype, scale, limit=None):
        limit = limit or np.iinfo(dtype).max
        values = self.generator.integers(-limit, limit, shape).astype(dtype)
        return self.constant(values, (scale * self.generator.uniform(0.7, 1), 0))

    def matrix(self, *shape):
        return self.constant(self.real(*shape)) if self.kind == "float" else self.stored(shape, np.int8, 0.006)

    def vector(self, size, dtype=np.int32):
        return self.stored(size, dtype, 3e-5, 20000) if self.kind == "int8" else self.constant(self.real(size))

    def lstm_weights(self, features=()):
        # LiteRT's integer peepholes step through the cell by the output's width, so the two must be equal.
        narrows = "projection" in features and not (self.kind == "int8" and "peephole" in features)
        size = PROJECTED if narrows else UNITS

        def per_gate(make, count=4):
            return [None if gate == 0 and "cifg" in features else make() for gate in range(count)]

        def peephole():
            return self.matrix(UNITS) if self.kind == "hybrid" else self.vector(UNITS, np.int16)

        weights = [
            *per_gate(lambda: self.matrix(UNITS, FEATURES)),
            *per_gate(lambda: self.matrix(UNITS, size)),
            *(per_gate(peephole, 3) if "peephole" in features else [None] * 3),
            *per_gate(lambda: self.vector(UNITS)),
            *([self.matrix(size, UNITS), self.vector(size)] if "projection" in features else [None] * 2),
        ]
        norms = per_gate(lambda: self.vector(UNITS, np.int16)) if "norm" in features else [None] * 4
        return weights, norms, size

    def rnn_inputs(self):
        weights = self.matrix(UNITS, FEATURES), self.matrix(UNITS, UNITS), self.vector(UNITS)
        return [*weights, self.variable((BATCH, UNITS))]


def sequence_shape(time_major):
    return (TIME, BATCH, FEATURES) if time_major else (BATCH, TIME, FEATURES)


def lstm_operator(time_major, **options):
    """The name, input shape and options; a `time_major` of None is the operator for one step."""
    if time_major is None:
        return "LSTM", (BATCH, FEATURES), {"LSTM": options}
    options = {"UnidirectionalSequenceLSTM": {"time_major": time_major, **options}}
    return "UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_shape(time_major), options


@pytest.mark.parametrize("features", FEATURE_SETS, ids="+".join)
@pytest.mark.parametrize(
    ("kind", "time_major", "options"),
    [
        ("float", None, {"fused_activation_function": 4}),
        ("float", True, {"fused_activation_function": 1, "cell_clip": 0.4, "proj_clip": 0.3}),
        ("float", False, {"fused_activation_function": 2}),
        ("hybrid", None, {"fused_activation_function": 4}),
        ("hybrid", False, {"fused_activation_function": 4, "asymmetric_quantize_inputs": True}),
    ],
)
def test_float_and_hybrid_lstm(tmp_path, features, kind, time_major, options):
    graph = Recurrent(kind)
    name, shape, options = lstm_operator(time_major, **options)
    weights, norms, size = graph.lstm_weights(features)
    states = graph.variable((BATCH, size)), graph.variable((BATCH, UNITS))
    y = graph.op(name, [graph.input(graph.real(*shape)), *weights, *states, *norms], **options)
    assert_matches_litert(tmp_path, graph.returning(y), runs=2)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("features", FEATURE_SETS, ids="+".join)
@pytest.mark.parametrize(("time_major", "cell_exponent", "clip"), [(None, -11, 0), (True, -15, 0), (False, -12, 0.6)])
def test_integer_lstm_is_exact(tmp_path, features, time_major, cell_exponent, clip):
    graph = Recurrent("int8")
    name, shape, options = lstm_operator(time_major, fused_activation_function=4, cell_clip=clip, proj_clip=clip)
    weights, norms, size = graph.lstm_weights(features)
    x = graph.input(graph.generator.integers(-128, 128, shape).astype(np.int8), (0.02, 5))
    q = (0.007, -9)
    states = (
        graph.variable((BATCH, size), np.int8, q),
        graph.variable((BATCH, UNITS), np.int16, (2.0**cell_exponent, 0)),
    )
    inner = [graph.tensor((), np.int16, (scale, 0)) for scale in (3e-4, 4e-4, 5e-4, 6e-4)]
    inner.append(graph.tensor((), np.int8, (0.005, 3) if "projection" in features else q))
    y = graph.op(name, [x, *weights, *states, *norms], graph.tensor((), np.int8, q), intermediates=inner, **options)
    assert_matches_litert(tmp_path, graph.returning(y), runs=4)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_basic_lstm_cell(tmp_path, is_quantized):
    graph = Recurrent()

    def operand(shape, dtype, q):
        if not is_quantized:
            return graph.real(*shape), None
        return graph.generator.integers(
            max(np.iinfo(dtype).min, -9000), min(np.iinfo(dtype).max, 9000), shape, dtype
        ), q

    narrow, wide = (1 / 128, 128), (2**-11, 0)
    x, hidden = (graph.input(*operand((40, size), np.uint8, narrow)) for size in (FEATURES, UNITS))
    cell = graph.input(*operand((40, UNITS), np.int16, wide))
    weights = graph.constant(*operand((4 * UNITS, FEATURES + UNITS), np.uint8, (0.008, 120)))
    bias = graph.constant(*operand((4 * UNITS,), np.int32, (0.008 / 128, 0)))
    types = [(np.uint8, narrow), (np.int16, wide)] * 2 if is_quantized else [()] * 4
    outputs = [graph.tensor((), *each) for each in types]
    graph.op("LSTM", [x, hidden, weights, bias, cell], outputs, LSTM={"kernel_type": 1, "fused_activation_function": 4})
    assert_matches_litert(tmp_path, graph.returning(*outputs[:2]))


# In batch-major order, LiteRT misplaces a merged LSTM's backward state and ignores an RNN's lone auxiliary input.
@pytest.mark.parametrize("cell", ["LSTM", "RNN"])
@pytest.mark.parametrize(
    ("auxiliary", "time_major", "merge"),
    [
        (None, True, True),
        (None, False, False),
        ("input", True, False),
        ("weights", True, True),
        ("weights", False, False),
    ],
)
def test_bidirectional(tmp_path, cell, auxiliary, time_major, merge):
    graph = Recurrent()
    x = graph.input(graph.real(*sequence_shape(time_major)))
    if cell == "LSTM":
        inputs = [*graph.lstm_weights(["peephole"])[0], *graph.lstm_weights(["peephole"])[0]]
        inputs += [graph.variable((BATCH, UNITS)) for _ in range(4)]
    else:
        inputs = [*graph.rnn_inputs(), *graph.rnn_inputs()]
    inputs.append(auxiliary and graph.input(graph.real(*sequence_shape(time_major))))
    inputs += [
        graph.matrix(UNITS, FEATURES) if auxiliary == "weights" else None for _ in range(8 if cell == "LSTM" else 2)
    ]
    outputs = [graph.tensor() for _ in range(2 - merge)]
    options = {"fused_activation_function": 4, "time_major": time_major, "merge_outputs": merge}
    graph.op(f"BIDIRECTIONAL_SEQUENCE_{cell}", [x, *inputs], outputs, **{f"BidirectionalSequence{cell}": options})
    assert_matches_litert(tmp_path, graph.returning(*outputs), runs=2)


@pytest.mark.parametrize("kind", ["float", "hybrid"])
@pytest.mark.parametrize("time_major", [None, True, False])
def test_rnn(tmp_path, kind, time_major):
    graph = Recurrent(kind)
    if time_major is None:
        name, shape, options = "RNN", (BATCH, FEATURES), {"RNN": {"fused_activation_function": 1}}
    else:
        name, shape = "UNIDIRECTIONAL_SEQUENCE_RNN", sequence_shape(time_major)
        options = {"SequenceRNN": {"fused_activation_function": 4, "time_major": time_major}}
    y = graph.op(name, [graph.input(graph.real(*shape)), *graph.rnn_inputs()], **options)
    assert_matches_litert(tmp_path, graph.returning(y), runs=2)


def test_an_lstm_without_an_activation_is_refused_by_name(tmp_path):
    graph = Recurrent()
    states = [graph.variable((BATCH, UNITS)) for _ in range(2)]
    inputs = [graph.input(graph.real(BATCH, FEATURES)), *graph.lstm_weights()[0], *states]
    y = graph.op("LSTM", inputs, graph.tensor((BATCH, UNITS)), LSTM={})
    network = nw.load(write(tmp_path, graph.returning(y)))
    assert "lacks LSTM with no activation" in network.outputs[0].source().layer.descriptor.parameters
