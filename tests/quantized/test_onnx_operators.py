"""ONNX's quantized operators against ONNX Runtime.

Weights are uint8 where the input is, because without VNNI its uint8 x int8 kernels saturate.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from netwright.layers import PackedFormat
from support.onnx_models import (
    assert_matches_onnxruntime,
    layer_types,
    load,
    make_model,
    one_node,
    random,
    refusals,
    run,
)

F, U8, I8 = np.float32, np.uint8, np.int8
MICROSOFT = {"domain": "com.microsoft"}


def stored(*shape, dtype=U8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.002, 0.006, shape).astype(F)


def tensor(*shape, scale=0.031):
    return stored(*shape), F(scale), U8(120)


IMAGE, OUT, BIAS = tensor(2, 4, 9, 8), (F(0.083), U8(131)), stored(8, dtype=np.int16).astype(np.int32) // 9
PER_CHANNEL = scales(8), np.full(8, 125, U8)
EXACT = {
    "quantize_axis": ("QuantizeLinear", [random(3, 8, 2), *PER_CHANNEL], {}),
    "quantize_default": ("QuantizeLinear", [random(30), F(0.01)], {}),
    "quantize_stated": ("QuantizeLinear", [random(30), F(1e-4)], {"output_dtype": onnx.TensorProto.INT16}),
    "quantize_blocks": ("QuantizeLinear", [random(3, 7), scales(3, 2) * 9, stored(3, 2)], {"block_size": 4}),
    "quantize_negative": ("QuantizeLinear", [random(30), F(-0.1), I8(3)], {}),
    "dequantize_axis": ("DequantizeLinear", [stored(8, 3), *PER_CHANNEL], {"axis": -2}),
    "dequantize_int32": ("DequantizeLinear", [stored(9, dtype=np.int32), F(0.1)], {}),
    "dequantize_blocks": ("DequantizeLinear", [stored(7, 3), scales(4, 3)], {"axis": 0, "block_size": 2}),
    "dynamic": ("DynamicQuantizeLinear", [random(40, 9)], {"outputs": 3}),
    "conv": ("QLinearConv", [*IMAGE, stored(8, 2, 3, 3), *PER_CHANNEL, *OUT, BIAS], {"group": 2, "pads": [1] * 4}),
    "depthwise": ("QLinearConv", [*IMAGE, stored(8, 1, 3, 3), *PER_CHANNEL, *OUT, BIAS], {"group": 4}),
    "conv1d": ("QLinearConv", [*tensor(1, 4, 9), *tensor(8, 4, 3, scale=0.004), *OUT], {"strides": [2]}),
    "conv_integer": ("ConvInteger", [IMAGE[0], stored(8, 4, 3, 3), U8(7), U8(130)], {"auto_pad": "SAME_UPPER"}),
    "conv_integer_1d": ("ConvInteger", [stored(2, 4, 9), stored(6, 2, 3), U8(7)], {"group": 2, "pads": [2, 1]}),
    "conv_integer_3d": ("ConvInteger", [stored(1, 2, 4, 4, 4), stored(3, 2, 2, 2, 2), U8(7), U8(130)], {}),
    "matmul": ("QLinearMatMul", [*tensor(2, 5, 9), stored(9, 8), *PER_CHANNEL, *OUT], {}),
    "matmul_batches": ("QLinearMatMul", [*tensor(2, 5, 9), *tensor(2, 9, 4, scale=0.004), *OUT], {}),
    "matmul_integer": ("MatMulInteger", [stored(2, 5, 700), stored(700, 8), U8(9), stored(8)], {}),
    "matmul_vector": ("MatMulInteger", [stored(9), stored(2, 9, 8)], {}),
    "to_float": (
        "MatMulIntegerToFloat",
        [stored(5, 9), stored(9, 8), F(0.1), scales(8), U8(3), stored(8), random(8)],
        MICROSOFT,
    ),
    "dynamic_matmul": ("DynamicQuantizeMatMul", [random(5, 9), stored(9, 8), *PER_CHANNEL, random(8)], MICROSOFT),
    "gemm": ("QGemm", [*tensor(5, 9), stored(8, 9), *PER_CHANNEL, BIAS, *OUT], {"transB": 1, **MICROSOFT}),
    "gemm_alpha": (
        "QGemm",
        [*tensor(9, 5), stored(9, 8), *PER_CHANNEL, BIAS, *OUT],
        {"transA": 1, "alpha": 0.5, **MICROSOFT},
    ),
    "gemm_to_float": ("QGemm", [*tensor(5, 9), stored(9, 8), *PER_CHANNEL, BIAS], MICROSOFT),
}
# ONNX Runtime orders the floating-point steps of these differently, which can tip a near tie.
CLOSE = {
    "add": ("QLinearAdd", [*IMAGE, *tensor(8, scale=0.02), *OUT], {}),
    "multiply": ("QLinearMul", [*IMAGE, *tensor(8, scale=0.02), *OUT], {}),
    "sigmoid": ("QLinearSigmoid", [*IMAGE, F(1 / 256), None], {}),
    "leaky_relu": ("QLinearLeakyRelu", [*IMAGE, *OUT], {"alpha": 0.2}),
    "softmax": ("QLinearSoftmax", [*IMAGE, F(1 / 256), U8(0)], {"axis": 1, "opset": 13}),
    "softmax_flat": ("QLinearSoftmax", [*IMAGE, F(1 / 256), U8(0)], {"axis": 2, "opset": 11}),
    "pool": ("QLinearAveragePool", [*IMAGE, *OUT], {"kernel_shape": [3, 2], "pads": [1] * 4, "count_include_pad": 1}),
    "pool_last": ("QLinearAveragePool", [*IMAGE, *OUT], {"kernel_shape": [3, 2], "channels_last": 1}),
    "global_pool": ("QLinearGlobalAveragePool", [*IMAGE, F(0.004), U8(99)], {"channels_last": 1}),
    "concat": ("QLinearConcat", [*OUT, *IMAGE, *tensor(2, 1, 9, 8, scale=0.1)], {"axis": 1}),
}


def given(operands):
    return [index for index, each in enumerate(operands) if each is not None]


@pytest.mark.parametrize("all_fed", [False, True])
@pytest.mark.parametrize("name", EXACT)
def test_agrees_with_onnxruntime(name, all_fed, tmp_path):
    op_type, operands, attributes = EXACT[name]
    fed = given(operands) if all_fed else (0,)
    assert_matches_onnxruntime(*one_node(op_type, 21, *operands, fed=fed, **attributes), tmp_path)


@pytest.mark.parametrize("all_fed", [False, True])
@pytest.mark.parametrize("name", CLOSE)
def test_differs_from_onnxruntime_only_at_near_ties(name, all_fed, tmp_path):
    op_type, operands, attributes = CLOSE[name]
    fed = given(operands) if all_fed else [i for i, each in enumerate(operands) if np.ndim(each) == 4]
    model, feeds = one_node(op_type, 21, *operands, fed=fed, **MICROSOFT)
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    (got,) = run(load(model, tmp_path), feeds)
    (want,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feeds)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.abs(got.astype(int) - want).max() <= 1
    assert np.mean(got != want) < 0.02


def test_a_chain_is_ordinary_quantized_layers_between_plain_ends(tmp_path):
    constants = dict(zip("szwtpuq", [*IMAGE[1:], *tensor(4, 4, 1, 1, scale=0.004), *OUT], strict=True))
    nodes = [
        helper.make_node("QLinearConv", [*"xszwtpuq"], ["a"]),
        helper.make_node("QLinearConv", [*"auqwtpsz"], ["y"]),
    ]
    network = assert_matches_onnxruntime(
        make_model(nodes, {"x": IMAGE[0]}, ["y"], constants), {"x": IMAGE[0]}, tmp_path
    )
    first, second = (layer for layer in network.layers if layer.type_name == "Convolution2d")
    assert second.inputs[0].source is first.output
    assert set(layer_types(network)) == {"Convolution2d", "Reinterpret"}
    assert network.tensor("y").info.quantization is None


def packed(format, values, size):
    attributes = {"format": f"gguf:{format}", "shape": [3, 2 * values], "output_dtype": onnx.TensorProto.FLOAT}
    return one_node("DequantizePacked", 29, stored(6 * size), **attributes)


@pytest.mark.parametrize("format", [each for each in PackedFormat if not each.is_plain])
def test_packed_blocks_agree_with_onnx(format, tmp_path):
    model, feeds = packed(format, *format.block)
    with np.errstate(all="ignore"):
        (want,) = ReferenceEvaluator(model).run(None, feeds)
    assert np.isfinite(want).mean() > 0.4
    np.testing.assert_array_equal(run(load(model, tmp_path), feeds)[0], want, strict=True)


def test_a_packed_format_that_we_lack_is_refused_by_name(tmp_path):
    model, _ = packed("iq2_xs", 256, 74)
    assert refusals(load(model, tmp_path)) == ["Netwright lacks DequantizePacked with format='gguf:iq2_xs'"]


def test_float_operators_between_quantize_and_dequantize(tmp_path):
    constants = dict(zip("wtpbcsz", [stored(8, 4, 3, 3), *PER_CHANNEL, BIAS, F(1e-4), *OUT], strict=True))
    nodes = [
        helper.make_node("QuantizeLinear", [*"xsz"], ["stored"]),
        helper.make_node("DequantizeLinear", ["stored", *"sz"], ["real"]),
        helper.make_node("DequantizeLinear", [*"wtp"], ["weights"], axis=0),
        helper.make_node("DequantizeLinear", [*"bc"], ["bias"]),
        helper.make_node("Conv", ["real", "weights", "bias"], ["sums"]),
        helper.make_node("QuantizeLinear", ["sums", *"sz"], ["y"]),
    ]
    model = make_model(nodes, {"x": ("batch", 4, 5, 5)}, ["stored", "y"], constants)
    assert_matches_onnxruntime(model, {"x": random(2, 4, 5, 5)}, tmp_path)
