"""Variants of the matrix, normalization, attention and Fourier operators that ONNX's cases lack."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import netwright as nw
from support.onnx_models import assert_matches_onnxruntime, load, make_model, one_node, random, run

X, IMAGE, SCALE, BIAS = random(2, 3, 8), random(2, 6, 4, 5), random(8), random(9)[1:]
VARIANTS = {
    "matmul_broadcast": one_node("MatMul", 9, random(2, 1, 3, 4), random(5, 4, 2)),
    "matmul_row": one_node("MatMul", 13, random(4), random(5, 4, 2)),
    "einsum": one_node("Einsum", 12, X, random(2, 5, 8), equation="...qd,...kd->...qk"),
    "layer_norm_statistics": one_node("LayerNormalization", 17, X, random(3, 8), axis=1, outputs=3),
    "layer_norm_before_adoption": one_node("LayerNormalization", 14, X, SCALE, BIAS),
    "simplified_layer_norm": one_node("SimplifiedLayerNormalization", 14, X, SCALE, axis=-1, epsilon=0.1),
    "instance_norm_1d": one_node("InstanceNormalization", 7, X, random(3), random(4)[1:]),
    "group_norm_21": one_node("GroupNormalization", 21, IMAGE, random(6), random(7)[1:], num_groups=3),
    "l1_norm": one_node("LpNormalization", 7, X * np.float32([[1], [0], [1]]), p=1),
    "l2_norm": one_node("LpNormalization", 7, X, axis=0),
    "lrn": one_node("LRN", 7, IMAGE, size=3, alpha=0.7, beta=0.6, bias=2.0),
    "log_softmax_11": one_node("LogSoftmax", 11, X, axis=1),
    "raw_scores_beside_softcap": one_node("Attention", 23, IMAGE, IMAGE, IMAGE, softcap=0.5, outputs=4),
    "dft_17": one_node("DFT", 17, random(2, 6, 3, 1), np.int64(8), onesided=1),
    "dft_20": one_node("DFT", 20, random(2, 6, 3, 2), inverse=1),
    "stft": one_node("STFT", 17, random(2, 40, 1), np.int64(3), random(8), fed=(0, 1)),
    "mel": one_node("MelWeightMatrix", 17, *np.int64([40, 512, 16000]), *np.float32([20, 8000])),
}
MICROSOFT = [
    ("FusedMatMul", [X, random(2, 5, 8)], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [random(8, 2, 3), random(8, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, BIAS], {}),
    ("FastGelu", [X, BIAS], {}),
    ("QuickGelu", [X], {"alpha": 1.5}),
    ("SkipLayerNormalization", [X, X * X, SCALE, BIAS, SCALE * 2], {}),
    ("SkipSimplifiedLayerNormalization", [X, X * X, SCALE, BIAS], {"epsilon": 0.1}),
]


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_onnxruntime(name, tmp_path):
    assert_matches_onnxruntime(*VARIANTS[name], tmp_path)


@pytest.mark.parametrize(("op_type", "operands", "attributes"), MICROSOFT, ids=[each[0] for each in MICROSOFT])
def test_fused_operator_matches_onnxruntime(op_type, operands, attributes, tmp_path):
    feeds = {f"x{index}": operand for index, operand in enumerate(operands)}
    outputs = ["y", "", "", "sum"] if "Skip" in op_type else ["y"]
    node = helper.make_node(op_type, list(feeds), outputs, domain="com.microsoft", **attributes)
    assert_matches_onnxruntime(make_model([node], feeds, filter(None, outputs)), feeds, tmp_path)


def test_group_normalization_18_has_a_scale_for_each_group(tmp_path):
    scale, bias = random(3), random(4)[1:]
    old, feeds = one_node("GroupNormalization", 18, IMAGE, scale, bias, num_groups=3)
    new, _ = one_node("GroupNormalization", 21, IMAGE, scale.repeat(2), bias.repeat(2), num_groups=3)
    np.testing.assert_allclose(run(load(old, tmp_path), feeds), ReferenceEvaluator(new).run(None, feeds), atol=1e-5)


@pytest.mark.parametrize("past", [0, 4])
def test_a_decoder_step_of_any_length_is_one_attention_layer(past, tmp_path):
    shapes = {
        "q": ("batch", "new", 16),
        "k": ("batch", "new", 8),
        "v": ("batch", "new", 8),
        "mask": ("new", "total"),
        "past_k": ("batch", 2, "past", 4),
        "past_v": ("batch", 2, "past", 4),
    }
    sizes = {"batch": 2, "new": 3, "past": past, "total": past + 3}
    feeds = {name: random(*(sizes.get(size, size) for size in shape)) for name, shape in shapes.items()}
    outputs = ["y", "keys", "values"]
    node = helper.make_node("Attention", list(shapes), outputs, q_num_heads=4, kv_num_heads=2, is_causal=1)
    model = make_model([node], shapes, outputs, opset=24)
    network = load(model, tmp_path)
    assert [layer.descriptor.align_to_end for layer in network.layers if layer.type_name == "Attention"] == [True]
    for got, want in zip(run(network, feeds), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(("queries", "new"), [(1, 1), (3, 3), (2, 3)])
def test_causal_attention_after_past_keys_is_read_and_written_as_onnx_runtime_runs_it(queries, new, tmp_path):
    shapes = {"q": (2, 4, queries, 8), "k": (2, 2, new, 8), "v": (2, 2, new, 8), "pk": (2, 2, 5, 8), "pv": (2, 2, 5, 8)}
    feeds, outputs = {name: random(*shape) for name, shape in shapes.items()}, ["y", "keys", "values"]
    node = helper.make_node("Attention", ["q", "k", "v", "", "pk", "pv"], outputs, is_causal=1)
    model = make_model([node], shapes, outputs, opset=23)
    network = load(model, tmp_path)
    nw.save(network, tmp_path / "written.onnx", opset=23)
    assert "Attention" in [node.op_type for node in onnx.load(tmp_path / "written.onnx").graph.node]
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]
    for got in (run(network, feeds), onnxruntime.InferenceSession(tmp_path / "written.onnx").run(None, feeds)):
        np.testing.assert_allclose(got[0], want, atol=1e-5)
