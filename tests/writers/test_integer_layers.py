"""Quantized layers stay integer in TFLite files, and are as accurate in LiteRT and ONNX Runtime as arithmetic says."""

import math
import warnings

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import netwright as nw
from netwright import layers as L
from netwright.core import RoundingWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*in another way", "error:.*run in floats")
SHAPE = (1, 4, 8, 8)
GAINS = np.array([1, 0.7, 0.4, 0.1])


def spanning(low, high, data_type="int8"):
    if data_type == "int16":
        return nw.Requantization(nw.Quantization(max(-low, high) / 32767), data_type)
    scale = (high - low) / 255
    return nw.Requantization(nw.Quantization(scale, round(-low / scale) + np.iinfo(data_type).min), data_type)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def blocks(x):
    return x.reshape(1, 4, 4, 2, 4, 2)


def pooling(build, window):
    return lambda x, requantize: build(x, window, strides=window, layout="NCHW", requantize=requantize)


def activation(function, alpha, beta=0):
    fields = {"function": L.ActivationFunction[function], "alpha": alpha, "beta": beta}
    return lambda x, requantize: L.apply(L.ActivationDescriptor(**fields, requantize=requantize), x)


def squared_widely(x, requantize):
    return L.quantize(L.multiply(x, x, requantize=spanning(0, 17, "int16")), requantize.quantization, "int8")


def excited(x, requantize):
    """Scale the channels by a convolution with a scale for each, multiply by their means, and add the input."""
    weights = nw.ConstTensor(np.eye(4, dtype=np.int8)[..., None, None] * 100, nw.Quantization(GAINS / 100, axis=0))
    wide = L.convolution2d(x, weights, layout="NCHW", requantize=spanning(-1, 3))
    mean = L.reduce_mean(wide, (2, 3), keep_dims=True, requantize=spanning(0, 1.5))
    return L.add(x, L.multiply(wide, mean, requantize=spanning(-1.5, 4.5)), requantize=requantize)


def excitation(x):
    wide = x * GAINS[:, None, None]
    return x + wide * wide.mean((2, 3), keepdims=True)


# The builder, its definition, the ranges of the input and the result, and the most steps of error.
CASES = {
    "swish": (L.swish, lambda x: x * sigmoid(x), (-8, 60), (-0.28, 60), 0.7),
    "swish_small": (L.swish, lambda x: x * sigmoid(x), (-8, 1), (-0.28, 0.74), 0.7),
    "swish_steep": (activation("SWISH", 1.7), lambda x: x * sigmoid(1.7 * x), (-8, 30), (-0.2, 30), 0.8),
    "hard_swish": (L.hard_swish, lambda x: x * np.clip(x / 6 + 0.5, 0, 1), (-3, 20), (-0.375, 20), 1.01),
    "hard_sigmoid": (L.hard_sigmoid, lambda x: np.clip(x / 5 + 0.5, 0, 1), (-4, 5), (0, 1), 0.55),
    "hard_sigmoid_roomy": (L.hard_sigmoid, lambda x: np.clip(x / 5 + 0.5, 0, 1), (-40, 50), (-1, 2), 0.55),
    "linear": (activation("LINEAR", -2, 1), lambda x: 1 - 2 * x, (-1, 3), (-5, 3), 0.55),
    "sigmoid": (L.sigmoid, sigmoid, (-6, 4), (0, 1), 1.01),
    "sigmoid_fine": (L.sigmoid, sigmoid, (-8, 0), (0, 0.5), 0.6),
    "tanh": (L.tanh, np.tanh, (-0.5, 2), (-0.5, 1), 0.6),
    "gelu": (L.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2, (-9, 6), (-0.17, 6), 0.6),
    "mish": (L.mish, lambda x: x * np.tanh(np.log1p(np.exp(x))), (-5, 5), (-0.31, 5), 0.51),
    "softmax": (L.softmax, softmax, (-1, 1), (0, 0.4), 0.7),
    "max_pooling": (pooling(L.max_pooling2d, 2), lambda x: blocks(x).max((3, 5)), (-4, 4), (-1, 4), 0.6),
    "average_pooling": (pooling(L.average_pooling2d, 2), lambda x: blocks(x).mean((3, 5)), (-4, 4), (-1, 1), 0.6),
    "global_pooling": (pooling(L.average_pooling2d, 8), lambda x: x.mean((2, 3), keepdims=True), (-4, 4), (-1, 1), 0.6),
    "maximum": (lambda x, **k: L.maximum(x, L.transpose(x, (0, 1, 3, 2)), **k),
                lambda x: np.maximum(x, x.swapaxes(2, 3)), (-4, 4), (-2, 4), 0.6),
    "mixed_types": (squared_widely, np.square, (-4, 4), (0, 16), 0.6),
    "excitation": (excited, excitation, (-1, 3), (-2.5, 7.5), 1.3),
}  # fmt: skip


def in_litert(path, x):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    assert not [each["name"] for each in interpreter.get_tensor_details() if each["dtype"] == np.float32]
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def in_onnx_runtime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def made(name, data_type="int8"):
    """Return a case's network, an input with every byte, and the real results in steps."""
    build, define, given, wanted, _ = CASES[name]
    given, wanted = spanning(*given, data_type).quantization, spanning(*wanted, data_type)
    network, ends = nw.INetwork(), np.iinfo(data_type)
    network.add_output("y", build(network.add_input("x", nw.TensorInfo(SHAPE, data_type, given)), requantize=wanted))
    x = np.random.default_rng(0).permutation(np.linspace(ends.min, ends.max, 256)).astype(data_type).reshape(SHAPE)
    steps = define((x.astype(float) - given.zero_point) * given.scale) / wanted.quantization.scale
    return network, x, np.clip(steps + wanted.quantization.zero_point, ends.min, ends.max)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("target", ["tflite", "tflite-micro", "onnx"])
def test_a_layer_is_as_accurate_as_its_integers(tmp_path, name, target):
    network, x, expected = made(name)
    suffix, run, options = (
        ("onnx", in_onnx_runtime, {}) if target == "onnx" else ("tflite", in_litert, {"target": target})
    )
    nw.save(network, path := tmp_path / f"m.{suffix}", **options)
    assert np.abs(run(path, x) - expected).max() <= CASES[name][-1]


@pytest.mark.parametrize("name", ["swish", "hard_swish", "hard_sigmoid", "linear"])
@pytest.mark.parametrize(("data_type", "steps"), [("uint8", 1.01), ("int16", 4)])
def test_other_types_stay_integer(tmp_path, name, data_type, steps):
    network, x, expected = made(name, data_type)
    nw.save(network, path := tmp_path / "m.tflite")
    assert np.abs(in_litert(path, x) - expected).max() <= steps


def test_a_16_bit_gelu_for_tflite_micro_is_as_close_as_the_tanh_form(tmp_path):
    network, x, expected = made("gelu", "int16")
    nw.save(network, path := tmp_path / "m.tflite", target="tflite-micro")
    assert np.abs(in_litert(path, x) - expected).max() * network.output_infos["y"].quantization.scale < 1e-3


def test_a_layer_that_falls_to_floats_is_named(tmp_path):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(SHAPE, "int16", nw.Quantization(1e-4)))
    network.add_output("y", L.mish(x, requantize=spanning(-4, 4, "int16"), name="smooth"))
    with pytest.warns(RoundingWarning, match="1 quantized layer.*run in floats.*'smooth'"):
        nw.save(network, tmp_path / "m.tflite")


def test_rescaling_is_reported_though_the_layer_rounds_as_litert_does(tmp_path):
    network, _, _ = made("max_pooling")
    layer = network.outputs[0].source().layer
    wanted = nw.Requantization(layer.output.info.quantization, rounding=nw.Rounding.FIXED_POINT)
    layer.descriptor = layer.descriptor.with_changes(requantize=wanted)
    with warnings.catch_warnings(action="error"), pytest.raises(RoundingWarning, match="in another way"):
        nw.save(network, tmp_path / "m.tflite")


def test_arm_nn_names_the_layers_that_fall_to_floats(tmp_path):
    with pytest.warns(UserWarning, match="run in floats: 'mish"):
        nw.save(made("mish")[0], tmp_path / "m.armnn")
