"""Resize, and Upsample before it."""

from collections.abc import Sequence
from typing import Any

from netwright import layers as L
from netwright.core import OutputSlot, dims, require
from netwright.formats.onnx.reading.node import Node, given_or
from netwright.formats.onnx.reading.registry import converts
from netwright.layers.checks import axes_of

_METHODS = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "cubic"}
_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}
_COORDINATES = {mode.value: mode for mode in L.CoordinateMode}
_ASPECTS = {policy.value: policy for policy in L.AspectPolicy}

_Target = tuple[Any, ...] | OutputSlot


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
