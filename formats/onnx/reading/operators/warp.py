"""Sampling at computed positions, regions of interest, and choosing among boxes."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims
from netwright.formats.onnx.reading.node import Node, given_or
from netwright.formats.onnx.reading.registry import converts
from netwright.layers.checks import require_rank

_METHODS = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "cubic", "bicubic": "cubic"}
_PADDINGS = {padding.value: padding for padding in L.GridPadding}
_HALF_PIXEL = {"half_pixel": True, "output_half_pixel": False}


@converts("GridSample")
def grid_sample(node: Node) -> OutputSlot:
    method, padding = node.choice("mode", _METHODS), node.choice("padding_mode", _PADDINGS)
    if method != "nearest" and not node.input().info.data_type.is_float:
        node.refuse("interpolation between integers")
    options = {"method": method, "padding": padding, "align_corners": node.flag("align_corners")}
    return L.grid_sample(node.input(), node.input(1), layout="NCHW", **options)


@converts("AffineGrid")
def affine_grid(node: Node) -> OutputSlot:
    matrices, shape = node.inputs
    require_rank("theta", matrices.info, 3, "a matrix for each image")
    axes = dims.most_specific(matrices.info.shape[1], shape.info.size - 2)
    if not isinstance(axes, int):
        node.refuse("a number of axes that varies")
    sizes = L.gather(shape, np.arange(2, 2 + axes))
    return L.affine_grid(matrices, sizes, align_corners=node.flag("align_corners"))


@converts("RoiAlign")
def roi_align(node: Node) -> OutputSlot:
    input, boxes, images = node.inputs
    return L.roi_align(
        input,
        boxes,
        images,
        (node.integer("output_height"), node.integer("output_width")),
        spatial_scale=node.real("spatial_scale"),
        samples=node.integer("sampling_ratio"),
        half_pixel=node.choice("coordinate_transformation_mode", _HALF_PIXEL, "output_half_pixel"),
        take_max=node.choice("mode", {"avg": False, "max": True}),
        layout="NCHW",
    )


@converts("MaxRoiPool")
def roi_pooling(node: Node) -> OutputSlot:
    input, rows = node.inputs
    boxes, images = L.gather(rows, np.arange(1, 5), axis=1), L.cast(L.gather(rows, 0, axis=1), "int64")
    size, scale = node.integers("pooled_shape"), node.real("spatial_scale")
    return L.roi_pooling(input, boxes, images, size, spatial_scale=scale, layout="NCHW")


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> OutputSlot:
    limits: list[Any] = [given_or(node.optional(2), 0), given_or(node.optional(3), 0.0), node.optional(4)]
    return L.non_max_suppression(node.input(), node.input(1), *limits, center_boxes=node.flag("center_point_box"))
