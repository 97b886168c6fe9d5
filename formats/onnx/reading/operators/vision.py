"""Converts resizing, sampling at computed positions, regions of interest and non-maximum suppression."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, converts, given_or
from netwright.layers.checks import axes_of, require_rank

_METHODS = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "cubic"}
_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}
_COORDINATES = {mode.value: mode for mode in L.CoordinateMode}
_ASPECTS = {policy.value: policy for policy in L.AspectPolicy}

_Target = tuple[Any, ...] | OutputSlot
_GRID_METHODS = {
    "nearest": "nearest",
    "linear": "bilinear",
    "bilinear": "bilinear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_PADDINGS = {padding.value: padding for padding in L.GridPadding}
_HALF_PIXEL = {"half_pixel": True, "output_half_pixel": False}


@converts("Resize", "Upsample")
def resize(node: Node) -> OutputSlot:
    if node.opset < 11 or node.op_type == "Upsample":
        return _upsample(node)
    input, scales, size = node.input(), given_or(node.parameter(2), None), given_or(node.parameter(3), None)
    require((scales is None) != (size is None), "it must have either scales or sizes")
    axes = axes_of(node.integers("axes", range(input.info.rank)), input.info.rank)
    method = node.choice("mode", _METHODS)
    options = {
        "method": method,
        "coordinates": node.choice("coordinate_transformation_mode", _COORDINATES),
        "nearest_rounding": node.choice("nearest_mode", _ROUNDINGS),
        "antialias": node.flag("antialias") and method != "nearest",
        "exclude_outside": node.flag("exclude_outside"),
        "cubic_coefficient": node.real("cubic_coeff_a"),
    }
    if size is not None:
        options["aspect"] = node.choice("keep_aspect_ratio_policy", _ASPECTS, "stretch")
    if options["coordinates"] is L.CoordinateMode.TF_CROP_AND_RESIZE:
        roi = node.fixed(1, "roi") or (0,) * len(axes) + (1,) * len(axes)
        require(len(roi) == 2 * len(axes), f"roi must have two entries for each of {len(axes)} axes")
        options["roi"] = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True))
        options["extrapolation_value"] = node.real("extrapolation_value")
    return _resize(input, "scales" if size is None else "size", given_or(size, scales), axes, **options)


def _upsample(node: Node) -> OutputSlot:
    input, scales = node.input(), given_or(node.parameter(1, "scales", input_since=9), ())
    if node.opset < 7:
        scales = (1.0, 1.0, node.real("height_scale"), node.real("width_scale"))
    axes, method = range(input.info.rank), node.choice("mode", _METHODS)
    options = {"method": method, "coordinates": "asymmetric"}
    if node.op_type == "Resize" and method == "nearest":
        # Opset 10 rounds up along the axes that shrink, and down along those that grow.
        shrinking: _Target
        if isinstance(scales, OutputSlot):
            shrinking, scales = L.minimum(scales, 1), L.maximum(scales, 1)
        else:
            shrinking, scales = tuple(min(each, 1) for each in scales), tuple(max(each, 1) for each in scales)
        input = _resize(input, "scales", shrinking, axes, nearest_rounding="ceil", **options)
    return _resize(input, "scales", scales, axes, nearest_rounding="floor", **options)


def _resize(input: OutputSlot, kind: str, target: _Target, axes: Sequence[int], **options: Any) -> OutputSlot:
    """Resize to a "size" or by "scales", naming only those of `axes` that may change."""
    length = target.info.size if isinstance(target, OutputSlot) else len(target)
    require(not dims.differ(length, len(axes)), f"it must have {len(axes)} {kind.rstrip('s')}s, not {length}")
    if isinstance(target, OutputSlot) and not target.info.is_static:
        target = L.reshape(target, len(axes))
    values = tuple(target.info.known_values()) if isinstance(target, OutputSlot) else target
    roi, stretches = options.get("roi"), options.get("aspect", "stretch") == "stretch"

    def stays(index: int) -> bool:
        neutral = input.info.shape[axes[index]] if kind == "size" else 1
        return stretches and dims.same_shape((values[index],), (neutral,)) and (not roi or roi[index] == (0, 1))

    if not (changing := [index for index in range(len(axes)) if not stays(index)]):
        return input
    if isinstance(target, OutputSlot):
        changing = list(range(changing[0], changing[-1] + 1))
        if len(changing) < len(axes):
            (target,) = L.splitter(target, [changing[:1]], [[len(changing)]])
    else:
        target = tuple(target[index] for index in changing)
    resized = tuple(axes[index] for index in changing)
    options |= {kind: target, "roi": [roi[index] for index in changing] if roi else None}
    is_image = resized == tuple(range(2, input.info.rank))
    return L.resize(input, axes=None if is_image else resized, layout="NCHW", divide_by_scale=True, **options)


@converts("GridSample")
def grid_sample(node: Node) -> OutputSlot:
    method, padding = node.choice("mode", _GRID_METHODS), node.choice("padding_mode", _PADDINGS)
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
