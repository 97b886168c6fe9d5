import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node
from onnxruntime import quantization

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import quantized
from support.networks import normal, run, start, types
from support.onnx_models import make_model

SHAPE = (2, 4, 8, 8)
CONSTANTS = {
    "w": normal(4, 4, 3, 3) / 4,
    "depthwise": normal(4, 1, 3, 3),
    "b": normal(4),
    "matrix": normal(8, 24),
    "dense": normal(40, 256) / 8,
    "offsets": normal(40),
    "addend": normal(4, 1, 1),
    "low": np.float32(0),
    "high": np.float32(1.5),
    "scales": np.float32([1, 1, 2, 2]),
    "rows": np.int64([2, -1]),
    "pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
}


def node(op_type, inputs, outputs, **attributes):
    return make_node(op_type, inputs.split(), outputs.split(), **attributes)


MODELS = {
    "convolution": [node("Conv", "x w b", "c", pads=[1] * 4), node("Relu", "c", "y")],
    "depthwise": [node("Conv", "x depthwise b", "c", group=4), node("Clip", "c low high", "y")],
    "transposed": [node("ConvTranspose", "x w b", "y", strides=[2, 2])],
    "shared weights": [node("Conv", "x w", "c"), node("Conv", "c w", "y")],
    "gemm": [node("Sigmoid", "x", "s"), node("Reshape", "s rows", "r"), node("Gemm", "r dense offsets", "y", transB=1)],
    "matmul": [node("MatMul", "x matrix", "m"), node("Softmax", "m", "y")],
    "product": [node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x t", "y")],
    "arithmetic": [node("Sigmoid", "x", "s"), node("Mul", "x s", "m"), node("Add", "m addend", "y")],
    "max pooling": [node("Conv", "x w", "c"), node("MaxPool", "c", "y", kernel_shape=[2, 2])],
    "average pooling": [node("Conv", "x w", "c"), node("AveragePool", "c", "y", kernel_shape=[2, 2])],
    "global pooling": [node("GlobalAveragePool", "x", "y")],
    "concat": [node("Sigmoid", "x", "s"), node("Concat", "x s", "y", axis=1)],
    "resize": [node("Conv", "x w", "c"), make_node("Resize", ["c", "", "scales"], ["y"], mode="linear")],
    "split": [node("Split", "x", "p q", axis=1, num_outputs=2), node("Add", "p q", "y")],
    "pad": [node("Conv", "x w", "c"), node("Pad", "c pads", "y")],
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": normal(*SHAPE, seed=seed)} for seed in range(3))

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.slow_except_every(23)
@pytest.mark.parametrize(
    "options",
    [
        {"activation_type": quantization.QuantType.QUInt8},
        {"per_channel": True, "extra_options": {"ActivationSymmetric": True, "QDQKeepRemovableActivations": True}},
        {"extra_options": {"QuantizeBias": False, "AddQDQPairToWeight": True}},
    ],
    ids=["uint8", "per axis", "float weights"],
)
@pytest.mark.parametrize("name", MODELS)
def test_a_qdq_model_runs_on_integers_and_matches_onnxruntime(name, options, tmp_path):
    used = {key: value for key, value in CONSTANTS.items() if any(key in each.input for each in MODELS[name])}
    path, feeds = tmp_path / "qdq.onnx", {"x": normal(*SHAPE)}
    model = make_model(MODELS[name], {"x": SHAPE}, ["y"], used)
    model.graph.output[0].type.tensor_type.elem_type = 1
    quantization.quantize_static(model, path, Samples(), quant_format=quantization.QuantFormat.QDQ, **options)
    result = nw.optimize(nw.load(path), verify=True)
    layers = [layer for layer in result.layers if layer.computes]
    in_floats = [layer.type_name for layer in layers if not layer.outputs[0].info.quantization]
    # The Clip makes the output's steps so fine that rounding a float bias would show.
    keeps_bias = name == "depthwise" and not options.get("extra_options", {}).get("QuantizeBias", True)
    assert "Convolution2d" in in_floats if keeps_bias else in_floats == ["Dequantize"]
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, settings).run(None, feeds)
    steps = np.rint(np.abs(run(result, **feeds)[0] - expected) / layers[-1].source().info.quantization.scale)
    assert steps.max() <= 1
    assert steps.mean() <= 0.05


GIVEN, OTHER = nw.Quantization(0.05, 3), nw.Quantization(0.0731, -5)


def left_of(build):
    network, x = start(32, 8, data_type="int8", quantization=GIVEN)
    results = build(L.dequantize(x))
    for index, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{index}", result)
    result = nw.optimize(network, quantized.RULES, verify=True)
    stored = np.arange(-128, 128, dtype=np.int8).reshape(32, 8)
    for got, want in zip(run(result, x=stored), run(network, x=stored), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return types(result)


def test_a_redundant_pair_goes_and_another_requantizes():
    assert left_of(lambda x: L.quantize(x, GIVEN)) == []
    assert left_of(lambda x: L.quantize(x, OTHER)) == ["Quantize"]
    assert left_of(lambda x: L.quantize(x, GIVEN, "uint8")) == ["Quantize"]


def test_a_clamp_stays_unless_saturation_does_its_work():
    assert left_of(lambda x: L.quantize(L.relu(x + x), nw.Quantization(0.0731, -128))) == ["ElementwiseBinary"]
    assert left_of(lambda x: L.quantize(L.relu6(x + x), OTHER)) == ["ElementwiseBinary", "Activation"]


def test_a_float_result_that_is_needed_stays():
    assert left_of(lambda x: (y := L.tanh(x), L.quantize(y, OTHER))) == ["Dequantize", "Activation", "Quantize"]


def test_a_float_operand_keeps_the_layer_in_floats():
    assert left_of(lambda x: L.quantize(x + normal(8), OTHER)) == ["Dequantize", "ElementwiseBinary", "Quantize"]


@pytest.mark.parametrize("bias", [0.024, 1e12, np.nan])
def test_a_bias_that_the_sum_cannot_hold_keeps_the_layer_in_floats(bias):
    def build(x):
        weights = x.network.add_constant(nw.ConstTensor(np.eye(8, dtype=np.int8), nw.Quantization(1.0)))
        return L.quantize(L.fully_connected(x, L.dequantize(weights), np.full(8, bias, np.float32)), OTHER)

    assert left_of(build).count("Dequantize") == 2
