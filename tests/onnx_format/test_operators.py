"""Old opsets and computed parameters, which ONNX's own cases leave out, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.helper import make_node

from support.onnx_models import (
    assert_matches_onnxruntime,
    layer_types,
    load,
    make_graph,
    make_model,
    one_node,
    random,
    refusals,
    run,
)

IMAGE, SIGNAL, MATRIX = random(2, 4, 5, 6), random(2, 4, 9), random(3, 4)
f32, NONE = np.float32, np.zeros(0, np.float32)
STATISTICS = [random(4), random(4) + 1, random(4) - 1, random(4) ** 2]

CASES = {
    "softmax merges axes": one_node("Softmax", 11, IMAGE),
    "softmax skips unit axes": one_node("Softmax", 9, random(2, 5, 1, 1)),
    "log softmax merges axes": one_node("LogSoftmax", 11, IMAGE, axis=-2),
    "clip attributes": one_node("Clip", 7, IMAGE, max=0.5),
    "clip computed": one_node("Clip", 13, IMAGE, f32(-0.5), f32(0.1), fed=(0, 2)),
    "clip large integers": one_node("Clip", 13, [2**60 + 3, 5], None, 2**60 + 1),
    "pad attributes": one_node("Pad", 7, MATRIX, pads=[1, -1, 0, 2], value=1.5),
    "pad computed": one_node("Pad", 13, MATRIX, [1, 2, 0, 1], f32(2), fed=(0, 1, 2)),
    "pad computed on axes": one_node("Pad", 18, IMAGE, [1, 2, 0, 1], None, [-1, 1], fed=(0, 1), mode="edge"),
    "pad large integer": one_node("Pad", 13, [1], [1, 0], 2**60 + 1),
    "split attribute": one_node("Split", 11, IMAGE, outputs=2, axis=-1, split=[2, 4]),
    "split equally": one_node("Split", 7, IMAGE, outputs=3, axis=3),
    "split computed": one_node("Split", 13, IMAGE, [1, 3], fed=(0, 1), outputs=2, axis=1),
    "squeeze attribute": one_node("Squeeze", 11, random(1, 3, 1), axes=[-1]),
    "squeeze all": one_node("Squeeze", 13, random(1, 3, 1)),
    "unsqueeze attribute": one_node("Unsqueeze", 9, MATRIX, axes=[3, 0]),
    "reshape computed": one_node("Reshape", 13, IMAGE, [0, -1], fed=(0, 1)),
    "reshape to a scalar": one_node("Reshape", 13, random(1, 1), np.zeros(0, np.int64)),
    "sum attribute": one_node("ReduceSum", 11, IMAGE, axes=[1, -1], keepdims=0),
    "mean attribute": one_node("ReduceMean", 17, IMAGE, axes=[2]),
    "log sum exp of large values": one_node("ReduceLogSumExp", 13, IMAGE * 500, axes=[1], keepdims=0),
    "upsample attribute": one_node("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    "upsample linear": one_node("Upsample", 9, IMAGE, f32([1, 1, 2, 3]), mode="linear"),
    "resize 10 both ways": one_node("Resize", 10, IMAGE, f32([1, 1, 0.6, 1.7])),
    "resize 10 computed": one_node("Resize", 10, IMAGE, f32([1, 1, 0.6, 1.7]), fed=(0, 1)),
    "resize 11 empty scales": one_node("Resize", 11, IMAGE, NONE, NONE, [2, 4, 7, 3], mode="linear"),
    "resize computed sizes": one_node("Resize", 13, IMAGE, None, None, [2, 4, 7, 3], fed=(0, 3)),
    "resize nothing": one_node("Resize", 13, IMAGE, None, f32([1, 1, 1, 1])),
    "conv same lower": one_node("Conv", 11, IMAGE, random(3, 4, 2, 2), auto_pad="SAME_LOWER"),
    "conv groups": one_node("Conv", 11, IMAGE, random(6, 2, 3, 2), random(6), group=2, pads=[1, 0, 2, 1]),
    "conv depthwise 1-D": one_node("Conv", 11, SIGNAL, random(8, 1, 3), group=4, dilations=[2], pads=[2, 1]),
    "conv fed depthwise": one_node("Conv", 11, IMAGE, random(4, 1, 3, 3), fed=(0, 1), group=4),
    "average pool 7": one_node("AveragePool", 7, IMAGE, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "max pool 1-D": one_node("MaxPool", 10, SIGNAL, kernel_shape=[2], strides=[2], ceil_mode=1),
    "global lp pool": one_node("GlobalLpPool", 7, IMAGE, p=3),
    "batch normalization 7": one_node("BatchNormalization", 7, IMAGE, *STATISTICS, epsilon=0.1),
    "batch normalization per element": one_node("BatchNormalization", 7, SIGNAL, *[random(4, 9) ** 2] * 4, spatial=0),
    "gemm column": one_node("Gemm", 9, MATRIX, random(4, 3), random(3, 1), alpha=2.0, beta=0.5),
    "matmul vector": one_node("MatMul", 9, SIGNAL, random(9)),
    "prelu": one_node("PRelu", 9, IMAGE, random(4, 1, 1)),
    "mean broadcasts": one_node("Mean", 8, MATRIX, random(4), random(3, 1)),
    "dropout 7": one_node("Dropout", 7, MATRIX, ratio=0.3),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name, tmp_path):
    assert_matches_onnxruntime(*CASES[name], tmp_path)


@pytest.mark.parametrize("shape", [("n", 4, 5, 6), ("n", 4, "h", "w")])
def test_old_softmax_with_sizes_that_vary(shape, tmp_path):
    model = make_model([make_node("Softmax", ["x"], ["y"])], {"x": shape}, ["y"], opset=11)
    network = assert_matches_onnxruntime(model, {"x": IMAGE}, tmp_path)
    assert network.output_infos["y"].shape == shape


@pytest.mark.parametrize(
    ("case", "layer_type"),
    [
        (one_node("Conv", 11, IMAGE, random(8, 1, 3, 3), group=4), "DepthwiseConvolution2d"),
        (one_node("MatMul", 13, SIGNAL, random(9, 2)), "FullyConnected"),
        (one_node("Gemm", 13, MATRIX, random(4, 2), random(2)), "FullyConnected"),
    ],
)
def test_weights_are_reordered_without_a_layer_or_a_copy(case, layer_type, tmp_path):
    network = assert_matches_onnxruntime(*case, tmp_path)
    assert layer_types(network) == [layer_type]
    weights = network.outputs[0].source().layer.inputs["weights"].constant
    assert not weights.flags.c_contiguous and not weights.flags.writeable
    assert all(layer.output.is_used for layer in network.layers if layer.type_name == "Constant")


def test_resize_names_only_the_axes_that_change(tmp_path):
    def descriptor(scales):
        return load(one_node("Resize", 13, IMAGE, None, f32(scales))[0], tmp_path).outputs[0].source().layer.descriptor

    image, rows = descriptor([1, 1, 2, 3]), descriptor([1, 1, 2, 1])
    assert (image.layout, image.axes, image.scales, image.divide_by_scale) == ("NCHW", None, (2, 3), True)
    assert (rows.axes, rows.scales) == ((2,), (2,))


def test_squeeze_without_axes_does_not_guess_at_a_size_that_varies(tmp_path):
    nodes = [make_node("Squeeze", ["x"], ["unused"])]
    network = load(make_model(nodes, {"x": ("n", 1)}, ["x"]), tmp_path)
    (refusal,) = refusals(network)
    assert "needs fixed sizes" in refusal and "shapes=" in refusal


def branching(constants):
    inner = make_node(
        "If",
        ["c"],
        ["t"],
        then_branch=make_graph([make_node("Add", ["r", "w"], ["sum"])], {}, ["sum"]),
        else_branch=make_graph([make_node("Neg", ["x"], ["negative"])], {}, ["negative"]),
    )
    otherwise = make_graph([make_node("ReduceSum", ["x", "axes"], ["e"])], {}, ["e"])
    nodes = [
        make_node("If", ["c"], ["y"], then_branch=make_graph([inner], {}, ["t"]), else_branch=otherwise),
        make_node("Relu", ["x"], ["r"]),
    ]
    inputs = {"x": MATRIX} | ({} if constants else {"c": np.array(True)})
    return make_model(nodes, inputs, ["y"], {"w": random(4), "axes": [0], **constants})


@pytest.mark.parametrize("condition", [True, False])
def test_if_captures_outer_tensors(condition, tmp_path):
    network = assert_matches_onnxruntime(branching({}), {"x": MATRIX, "c": np.array(condition)}, tmp_path)
    assert {source.name for source in network.tensor("y").layer.sources} == {"c", "r", "x"}


def test_if_with_a_known_condition_is_its_branch(tmp_path):
    network = assert_matches_onnxruntime(branching({"c": True}), {"x": MATRIX}, tmp_path)
    assert layer_types(network) == ["Activation", "ElementwiseBinary"]


@pytest.mark.parametrize("size", [1, 5])
def test_a_crop_at_a_named_size_may_reach_into_the_padding(size, tmp_path):
    constants = {"pads": np.array([-3, 4]), "value": np.float32(9)}
    model = make_model([make_node("Pad", ["x", *constants], ["y"])], {"x": ("n",)}, ["y"], constants)
    x = np.arange(size, dtype=np.float32)
    np.testing.assert_array_equal(run(load(model, tmp_path), {"x": x})[0], np.pad(x, (0, 4), constant_values=9)[3:])
