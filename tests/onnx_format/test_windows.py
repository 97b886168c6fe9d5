"""Convolutions, pooling, sampling and suppression against ONNX Runtime, in variants that ONNX's cases lack."""

import itertools

import numpy as np
import pytest
from onnx.helper import make_node

from support.onnx_models import assert_matches_onnxruntime, load, make_model, one_node, random, refusals

SIGNAL, IMAGE, VOLUME = random(2, 4, 9), random(2, 4, 7, 6), random(2, 4, 5, 4, 6)
BOXES = np.float32([[0, 0, 11, 13], [-4, 3.4, 5, 30], [5, 5, 5.5, 5.2], [2.2, 1, 9, 7]])
IMAGES = np.int64([1, 0, 0, 1])
CANDIDATES, SCORES = random(2, 40, 4), np.round(random(2, 3, 40))
OVERHANGING = {"kernel_shape": [2], "strides": [4], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}


def transposed(x, outputs=3, group=1, **attributes):
    weights = random(4, outputs, *(3, 2, 2)[: x.ndim - 2])
    return one_node("ConvTranspose", 11, x, weights, random(outputs * group), group=group, **attributes)


def unpooled(x, *shape, **attributes):
    nodes = [
        make_node("MaxPool", ["x"], ["best", "where"], **attributes),
        *[make_node("Shape", ["x"], [name]) for name in shape],
        make_node("MaxUnpool", ["best", "where", *shape], ["y"], **attributes),
    ]
    return make_model(nodes, {"x": ["n", 4, *"hw"[: x.ndim - 2]]}, ["y"]), {"x": x}


MODELS = {
    "conv 3-D": one_node("Conv", 11, VOLUME, random(6, 2, 2, 3, 2), group=2, strides=[2, 1, 2], auto_pad="SAME_UPPER"),
    "transposed 1-D": transposed(SIGNAL, group=2, strides=[3], pads=[2, 1], output_padding=[2], dilations=[2]),
    "transposed depthwise": transposed(IMAGE, 1, 4, strides=[2, 2], auto_pad="SAME_UPPER"),
    "transposed same lower": transposed(IMAGE, strides=[2, 1], auto_pad="SAME_LOWER"),
    "transposed valid": transposed(IMAGE, strides=[2, 3], auto_pad="VALID"),
    "transposed shape": transposed(IMAGE, strides=[2, 2], output_shape=[14, 11]),
    "transposed shape upper": transposed(IMAGE, strides=[2, 2], output_shape=[14, 11], auto_pad="SAME_UPPER"),
    "transposed 3-D": transposed(VOLUME, group=2, strides=[1, 2, 2], pads=[1, 0, 0, 0, 1, 0]),
    "average 3-D": one_node("AveragePool", 19, VOLUME, kernel_shape=[2, 3, 3], strides=[2] * 3, ceil_mode=1),
    "average overhanging": one_node("AveragePool", 19, SIGNAL, pads=[0, 0], **OVERHANGING),
    "lp ceil": one_node("LpPool", 18, IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 0], ceil_mode=1, p=3),
    "lp 3-D": one_node("LpPool", 11, VOLUME, kernel_shape=[2, 2, 3], pads=[1] * 6),
    **{
        f"indices {x.ndim - 2}-D order {order}": one_node(
            "MaxPool",
            12,
            np.round(x),
            outputs=2,
            kernel_shape=[3] * (x.ndim - 2),
            storage_order=order,
            auto_pad="SAME_UPPER",
        )
        for x, order in itertools.product((SIGNAL, IMAGE, VOLUME), (0, 1))
    },
    "unpool": unpooled(SIGNAL, kernel_shape=[3], strides=[2], pads=[1, 1]),
    "unpool to a shape": unpooled(IMAGE, "shape", kernel_shape=[2, 2], strides=[2, 2]),
    "col2im": one_node(
        "Col2Im", 18, random(2, 12, 12), [5, 6], [2, 3], fed=(0, 1, 2), strides=[2, 1], pads=[1, 0, 0, 0]
    ),
    "deformed": one_node(
        "DeformConv",
        19,
        IMAGE,
        random(6, 2, 2, 3),
        random(2, 24, 3, 4),
        random(6),
        random(2, 12, 3, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
    ),
    **{
        f"grid {mode} {padding} {aligned}": one_node(
            "GridSample", 16, IMAGE, random(2, 8, 9, 2) * 1.5, mode=mode, padding_mode=padding, align_corners=aligned
        )
        for mode, padding, aligned in itertools.product(
            ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    },
    "grid 3-D": one_node("GridSample", 20, VOLUME, random(2, 2, 3, 4, 3), padding_mode="reflection"),
    "affine 3-D": one_node("AffineGrid", 20, random(2, 3, 4), [2, 1, 2, 3, 4], fed=(0, 1)),
    **{
        f"roi align {opset} {mode} {ratio}": one_node(
            "RoiAlign",
            opset,
            IMAGE,
            BOXES,
            IMAGES,
            mode=mode,
            sampling_ratio=ratio,
            output_height=3,
            output_width=2,
            spatial_scale=0.5,
        )
        for opset, mode, ratio in itertools.product((10, 16), ("avg", "max"), (0, 2))
    },
    "roi pool": one_node(
        "MaxRoiPool", 7, IMAGE, np.float32(np.c_[IMAGES, BOXES]), pooled_shape=[3, 2], spatial_scale=0.5
    ),
    "suppression of ties": one_node("NonMaxSuppression", 10, CANDIDATES, SCORES, [2**62], np.float32([0.2])),
    "suppression above": one_node("NonMaxSuppression", 11, CANDIDATES, SCORES, [9], None, np.float32([0]), fed=(0, 2)),
    "suppression without a limit": one_node("NonMaxSuppression", 11, CANDIDATES, SCORES),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnxruntime(name, tmp_path):
    assert_matches_onnxruntime(*MODELS[name], tmp_path)


def test_an_average_on_which_runtimes_disagree_is_refused(tmp_path):
    (refusal,) = refusals(load(one_node("AveragePool", 19, SIGNAL, **OVERHANGING)[0], tmp_path))
    assert "state pads" in refusal


def test_four_spatial_axes_are_refused_by_name(tmp_path):
    model, _ = one_node("Conv", 11, random(1, 1, 2, 2, 2, 2), random(1, 1, 1, 1, 1, 1))
    assert refusals(load(model, tmp_path)) == ["Netwright lacks Conv with 4 spatial axes"]
