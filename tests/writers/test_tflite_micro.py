"""Files for TFLite Micro. They run in LiteRT's reference kernels, from which its own are derived."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from typer.testing import CliRunner

import netwright as nw
from netwright import layers as L
from netwright.cli.app import app
from netwright.core import RoundingWarning, UnsupportedError
from support.litert_process import run_file

pytestmark = pytest.mark.filterwarnings("ignore:.*in another way")


def built(build, shape, *type):
    network = nw.INetwork()
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(shape, *type))))
    return network


def saved(folder, network):
    nw.save(network, path := folder / "m.tflite", target="tflite-micro")
    return path


def operators(path):
    """List each operator's name with the type of its result."""
    interpreter = Interpreter(str(path))
    types = {each["index"]: np.dtype(each["dtype"]).name for each in interpreter.get_tensor_details()}
    return [(each["op_name"], types[each["outputs"][0]]) for each in interpreter._get_ops_details()]


def result(path, x):
    return run_file(path, [x], "BUILTIN_REF")[0]


def test_a_hard_sigmoid_needs_no_relu_0_to_1(tmp_path):
    path, x = saved(tmp_path, built(L.hard_sigmoid, (9,))), np.linspace(-4, 4, 9, dtype=np.float32)
    assert [name for name, _ in operators(path)] == ["MUL", "ADD", "MAXIMUM", "MINIMUM"]
    np.testing.assert_allclose(result(path, x), np.clip(x / 5 + 0.5, 0, 1), atol=1e-6)


def test_a_gather_takes_negative_indices_without_a_select(tmp_path):
    table, ids = np.arange(20, dtype=np.float32).reshape(5, 4), np.int32([3, -1, 0, -5])
    path = saved(tmp_path, built(lambda x: L.gather(table, x), (4,), "int32"))
    assert {name for name, _ in operators(path)} == {"MINIMUM", "MAXIMUM", "MUL", "ADD", "GATHER"}
    np.testing.assert_array_equal(result(path, ids), table[ids])


def test_uint8_becomes_int8_with_symmetric_weights(tmp_path):
    rng = np.random.default_rng(0)
    weights, bias = rng.integers(0, 256, (3, 1, 1, 4), np.uint8), np.int32([9000, -7000, 0])
    weights[0] //= 2  # this channel fits int8 as it is

    def build(x):
        constants = nw.ConstTensor(weights, nw.Quantization(0.01, 90)), nw.ConstTensor(bias, nw.Quantization(2e-4))
        wide = L.convolution2d(x, *constants, requantize=nw.Requantization(nw.Quantization(0.1, 100)))
        return L.max_pooling2d(wide, 2)

    with pytest.warns(RoundingWarning, match="convolution2d"):
        path = saved(tmp_path, built(build, (1, 2, 2, 4), "uint8", nw.Quantization(0.02, 120)))
    inner = [(name, "int8") for name in ("QUANTIZE", "CONV_2D", "MAX_POOL_2D")]
    assert operators(path) == [*inner, ("QUANTIZE", "uint8")]
    x = rng.integers(0, 256, (1, 2, 2, 4), np.uint8)
    sums = (x - 120.0) @ (weights[:, 0, 0] - 90.0).T + bias
    np.testing.assert_allclose(result(path, x).ravel(), (sums * 2e-3 + 100).max((0, 1, 2)), atol=1)


def test_quantize_moves_through_concat_reshape_and_transpose(tmp_path):
    def build(x):
        turned = L.reshape(L.transpose(L.dequantize(x), (1, 0)), (2, 3))
        return L.quantize(L.concat([turned, L.dequantize(x)], 0), nw.Quantization(0.25, 1), "int8")

    network, x = built(build, (2, 3), "int8", nw.Quantization(0.5)), np.int8([[1, -2, 3], [40, 100, -6]])
    assert all(slot.info.quantization for layer in nw.optimize(network).layers for slot in layer.outputs)
    path = saved(tmp_path, network)
    assert {kind for _, kind in operators(path)} == {"int8"}
    np.testing.assert_array_equal(result(path, x), np.minimum(np.vstack([x.T.reshape(2, 3), x]) * 2.0 + 1, 127))


@pytest.mark.parametrize(
    ("build", "shape", "type", "cause"),
    [
        (lambda x: L.top_k(x, 2, name="it")[0], (5,), "float32", "'it'.*has no TOPK_V2"),
        (lambda x: L.add(x, x, name="it"), (5,), "int64", "'it'.*ADD takes .* not int64"),
        (
            lambda x: L.local_response_normalization(x, 3, layout="NCHW", name="it"),
            (1, 4, 2, 2),
            "float32",
            "'it'.*TFLite Micro",
        ),
        (lambda x: L.relu(x, name="it"), (0, 2), "float32", "'it'.*no empty tensors"),
        (L.relu, (1, "length"), "float32", "needs fixed sizes, but 'x'"),
    ],
)
def test_what_it_lacks_is_refused_by_name(tmp_path, build, shape, type, cause):
    with pytest.raises(UnsupportedError, match=cause):
        saved(tmp_path, built(build, shape, type))
    assert not list(tmp_path.iterdir())


def test_a_batch_becomes_one_in_the_file_alone(tmp_path):
    network = built(L.relu, ("batch", 3))
    (details,) = Interpreter(str(saved(tmp_path, network))).get_input_details()
    assert list(details["shape_signature"]) == [1, 3]
    assert not network.input_infos["x"].is_static


def test_the_command_takes_a_target(tmp_path):
    nw.save(built(L.hard_sigmoid, (9,)), tmp_path / "m.nw")
    command = ["convert", str(tmp_path / "m.nw"), str(tmp_path / "m.tflite"), "--target"]
    assert CliRunner().invoke(app, [*command, "tflite-micro"]).exit_code == 0
    assert ("MINIMUM", "float32") in operators(tmp_path / "m.tflite")
    assert "tflite-micro" in CliRunner().invoke(app, [*command, "micro"]).output
