"""Resize against ONNX Runtime, and against the float32 formulas of Arm NN and TFLite, over many sizes."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import netwright as nw
from netwright import layers

f32 = np.float32
SIZES = [*itertools.product(range(1, 11), repeat=2), (14, 46), (22, 11), (26, 39), (49, 7), (82, 2), (3, 123)]
SCALES = list(itertools.product((4, 5, 7, 10), (0.3, 0.5, 0.7, 1.25, 1.5, 2.0, 7 / 3)))
ONNX_COORDINATES = [mode.value for mode in layers.CoordinateMode if mode != "align_corners_half_pixel"]
ONNX_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "half_up": "round_prefer_ceil", "half_down": "round_prefer_floor"}
ROI = (0.1, 1.2)


def row(length):
    """Two rows of distinct values, with no pattern that could hide a wrong weight."""
    return np.random.default_rng(length).permutation(2 * length).astype(f32).reshape(1, 1, 2, length)


def run_netwright(targets, **options):
    """A target is an old width, with a new width or a scale."""
    network = nw.INetwork()
    for index, (old, new) in enumerate(targets):
        target = {"size": [new]} if isinstance(new, int) else {"scales": new}
        network.add_output(f"y{index}", layers.resize(network.add_constant(row(old)), axes=3, **target, **options))
    return list(nw.compile(network, ["CpuRef"], optimize=False).run({}).values())


def run_onnxruntime(targets, **attributes):
    tensors, nodes = {"roi": np.array([0, 0, 0, ROI[0], 1, 1, 1, ROI[1]], f32)}, []
    for index, (old, new) in enumerate(targets):
        sized = isinstance(new, int)
        tensors[f"x{index}"] = row(old)
        tensors[f"t{index}"] = np.array([1, 1, 2, new]) if sized else np.array([1, 1, 1, new], f32)
        inputs = [f"x{index}", "roi", *[""] * sized, f"t{index}"]
        nodes.append(helper.make_node("Resize", inputs, [f"y{index}"], **attributes))
    outputs = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    graph = helper.make_graph(nodes, "resize", [], outputs, [numpy_helper.from_array(a, n) for n, a in tensors.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, {})


def differing(targets, ours, theirs):
    compared = zip(targets, ours, theirs, strict=True)
    return [target for target, a, b in compared if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=2e-3)]


def assert_agrees_with_onnxruntime(coordinates, options, attributes):
    # ONNX Runtime copies its input when the size stays the same, whatever the coordinates say.
    targets = [(old, new) for old, new in SIZES if old != new] + SCALES
    if coordinates == "tf_crop_and_resize":
        options, attributes = (
            options | {"roi": [ROI], "extrapolation_value": -9},
            attributes | {"extrapolation_value": -9.0},
        )
    ours = run_netwright(targets, coordinates=coordinates, divide_by_scale=True, **options)
    theirs = run_onnxruntime(targets, coordinate_transformation_mode=coordinates, **attributes)
    assert differing(targets, ours, theirs) == []


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize("rounding", ONNX_ROUNDINGS)
@pytest.mark.parametrize("coordinates", ONNX_COORDINATES)
def test_nearest_agrees_with_onnxruntime(coordinates, rounding):
    assert_agrees_with_onnxruntime(
        coordinates, {"nearest_rounding": rounding}, {"nearest_mode": ONNX_ROUNDINGS[rounding]}
    )


FILTERS = {
    "linear": ({"method": "bilinear"}, {"mode": "linear"}),
    "cubic": ({"method": "cubic"}, {"mode": "cubic"}),
    "cubic_exclude_outside": (
        {"method": "cubic", "cubic_coefficient": -0.5, "exclude_outside": True},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ),
    "linear_antialias": ({"method": "bilinear", "antialias": True}, {"mode": "linear", "antialias": 1}),
    "cubic_antialias": ({"method": "cubic", "antialias": True}, {"mode": "cubic", "antialias": 1}),
}


@pytest.mark.slow_except_every(13)
@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("coordinates", ONNX_COORDINATES)
def test_filters_agree_with_onnxruntime(coordinates, name):
    assert_agrees_with_onnxruntime(coordinates, *FILTERS[name])


def by_flags(old, new, method, align_corners, half_pixel):
    """What Arm NN's and TFLite's reference kernels compute."""
    x, columns = row(old), []
    step = f32(old - 1) / f32(new - 1) if align_corners and new > 1 else f32(old) / f32(new)
    for index in range(new):
        source = float((f32(index) + f32(0.5 * half_pixel)) * step)
        if method == "nearest":
            columns.append(x[..., min(math.floor(source + 0.5 * align_corners), old - 1)])
        else:
            source -= 0.5 * half_pixel
            low = math.floor(source)
            left, right = (x[..., min(max(position, 0), old - 1)] for position in (low, low + 1))
            columns.append(left + (right - left) * (source - low))
    return np.stack(columns, -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "coordinates"),
    [
        *itertools.product(("nearest", "bilinear"), ("asymmetric", "align_corners", "half_pixel")),
        ("nearest", "align_corners_half_pixel"),
    ],
)
def test_flags_agree_with_arm_nn_and_tflite(method, coordinates):
    targets = [*SIZES, *itertools.product(range(11, 50, 3), range(11, 50, 5))]
    flags = "align_corners" in coordinates, "half_pixel" in coordinates
    ours = run_netwright(targets, method=method, coordinates=coordinates)
    assert differing(targets, ours, [by_flags(old, new, method, *flags) for old, new in targets]) == []
