"""What every writer must keep, refuse or warn of, where the layer cases do not reach."""

import warnings

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import layer_type
from netwright.testing import Case
from netwright.testing.cases.case import normal
from support.litert_process import run_file
from support.onnx_runtime import on_reference, session
from support.tflite_models import Graph, write

WITH_LOOPS = pytest.mark.parametrize("suffix", ["onnx", "tflite"])
EVERY_FORMAT = pytest.mark.parametrize("suffix", ["onnx", "tflite", "armnn"])


def in_its_runtime(network, path, *arrays):
    nw.save(network, path)
    if path.suffix == ".tflite":
        return run_file(path, arrays)
    return session(path).run(None, dict(zip(network.input_infos, arrays, strict=True)))


@WITH_LOOPS
def test_a_body_ends_a_loop_that_has_no_condition(suffix, tmp_path):
    def build(x):
        return L.loop(lambda i, value: (i < 2, value + 1.0), [x], trip_count=10)

    x = np.zeros(2, np.float32)
    (y,) = in_its_runtime(Case("case", [x], build).network(), tmp_path / f"model.{suffix}", x)
    assert y.tolist() == [3, 3]


@WITH_LOOPS
@pytest.mark.parametrize("trips", [0, 2])
def test_a_stack_has_its_sizes_even_if_the_loop_never_runs(suffix, trips, tmp_path):
    network = nw.INetwork()
    x, count = network.add_input("x", nw.TensorInfo(("n", "m"))), network.add_input("count", nw.TensorInfo((), "int64"))
    _, *stacks = L.loop(lambda i, v: (np.array(True), v, v, L.concat([v, v], 1)), [x], trip_count=count)
    for index, stack in enumerate(stacks):
        network.add_output(f"y{index}", stack)
    results = in_its_runtime(network, tmp_path / f"model.{suffix}", normal(2, 3), np.array(trips))
    assert [each.shape for each in results] == [(trips, 2, 3), (trips, 2, 6)]


@layer_type()
class Sparsemax(L.SoftmaxDescriptor):
    """The parameters of a Softmax, with another meaning."""


@EVERY_FORMAT
def test_a_users_subclass_is_not_written_as_its_base(suffix, tmp_path):
    network = Case("case", [normal(2, 3)], lambda x: L.apply(Sparsemax(), x)).network()
    with pytest.raises(nw.UnsupportedError, match="Sparsemax"):
        nw.save(network, tmp_path / f"model.{suffix}")


@EVERY_FORMAT
def test_constant_packed_weights_are_saved_decoded(suffix, tmp_path):
    block = np.concatenate([np.float16([0.5]).view(np.uint8), np.arange(32, dtype=np.uint8)])
    x, blocks = np.ones(32 * 4096, np.float32), np.tile(block, 4096)
    case = Case("case", [x], lambda x: x * L.dequantize_packed(x.network.add_constant(blocks), "q8_0", x.info.size))
    nw.save(case.network(), path := tmp_path / f"model.{suffix}")
    np.testing.assert_array_equal(*on_reference(nw.load(path), case.feeds), np.tile(np.arange(32) / 2, 4096))


def test_other_rounding_inside_a_body_is_warned_of(tmp_path):
    def build(x):
        stored = L.quantize(x, nw.Quantization(0.1), "int16")  # too many values for a table, which is exact
        result = nw.Requantization(nw.Quantization(0.01), rounding="fixed_point")
        return L.if_else(
            L.reduce_sum(x) > 0.0,
            lambda q: L.sin(q, requantize=result),
            lambda q: L.cos(q, requantize=result),
            [stored],
            name="choose",
        )

    with pytest.warns(nw.RoundingWarning, match="choose"):
        nw.save(Case("case", [normal(3)], build).network(), tmp_path / "model.tflite")


def test_a_basic_uint8_lstm_is_saved_again_without_a_warning(tmp_path):
    graph, random, narrow, wide = Graph(), np.random.default_rng(0), (1 / 128, 128), (2**-11, 0)
    x, hidden = (graph.input(random.integers(0, 256, (3, 4), np.uint8), narrow) for _ in range(2))
    cell = graph.input(random.integers(-9000, 9000, (3, 4), np.int16), wide)
    weights = graph.constant(random.integers(0, 256, (16, 8), np.uint8), (0.008, 120))
    bias = graph.constant(random.integers(-9000, 9000, 16, np.int32), (0.008 / 128, 0))
    outputs = [graph.tensor((), *each) for each in [(np.uint8, narrow), (np.int16, wide)] * 2]
    graph.op("LSTM", [x, hidden, weights, bias, cell], outputs, LSTM={"kernel_type": 1, "fused_activation_function": 4})
    path = write(tmp_path, graph.returning(*outputs[:2]))
    with warnings.catch_warnings(action="error"):
        results = in_its_runtime(nw.load(path), tmp_path / "again.tflite", *graph.feeds)
    for actual, expected in zip(results, run_file(path, graph.feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)
