"""Writes Resize, in a form that ONNX Runtime has a kernel for and computes as we do."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, TensorInfo
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.reshape import given
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits

_C, _N, _METHOD = L.CoordinateMode, L.NearestRounding, L.ResizeMethod
MODES = {_METHOD.NEAREST: "nearest", _METHOD.BILINEAR: "linear", _METHOD.CUBIC: "cubic"}
_ROUNDINGS = {_N.FLOOR: "floor", _N.CEIL: "ceil", _N.HALF_UP: "round_prefer_ceil", _N.HALF_DOWN: "round_prefer_floor"}


@emits(L.ResizeDescriptor)
def resize(graph: Graph, resize: L.ResizeDescriptor, input: Value, size: Value | None, scales: Value | None) -> Value:
    axes, is_nearest = resize.resized_axes(input.info.rank), resize.method is _METHOD.NEAREST
    if not axes:
        return input
    by_size = size is not None or resize.size is not None
    if by_size:
        target = given(graph, resize.size, size)
    else:
        target = graph.cast(scales or graph.constant(resize.scales or (), DataType.FLOAT32), DataType.FLOAT32)
    if target.constant is not None and _is_beyond_runtime(resize, input, graph.output_infos[0]):
        raise Refusal("ONNX Runtime has no kernel for a Resize of this type and these sizes")
    if is_nearest and not _picks_alike(graph, resize, input, by_size):
        raise Refusal("ONNX Runtime would take other neighbours; give fixed sizes, or choose other coordinates")
    x = input if input.data_type.is_float or is_nearest else graph.cast(input, DataType.FLOAT32)
    if is_nearest or _has_kernel(resize, axes, input.info.rank, target):
        y = _resized(graph, resize, x, input.info.rank, axes, target, by_size)
    else:
        y = _axis_by_axis(graph, resize, x, axes, target, by_size)
    if x is not input:
        y = graph.clip(graph.op("Round", y), *map(float, input.data_type.integer_range))
    return graph.cast(y, input.data_type)


def _is_beyond_runtime(resize: L.ResizeDescriptor, input: Value, result: TensorInfo) -> bool:
    """Tell whether ONNX Runtime fails at a Resize of floats with fixed sizes.

    It copies a tensor that keeps its shape, makes no empty one, and has no float64 kernel.
    """
    if not (input.info.is_static and result.is_static and input.data_type.is_float):
        return False
    moves_in_place = result.shape == input.info.shape and resize.roi is not None
    return moves_in_place or 0 in result.shape or input.data_type is DataType.FLOAT64


def _has_kernel(resize: L.ResizeDescriptor, axes: Sequence[int], rank: int, target: Value) -> bool:
    """Tell whether ONNX Runtime interpolates along these axes at once. Which of all axes change shows only in a run."""
    ranks = (2, 3, 4, 5) if resize.method is _METHOD.BILINEAR else (2, 4)
    is_open = (len(axes) == rank and target.constant is None) or resize.aspect is not L.AspectPolicy.STRETCH
    return is_open or (rank in ranks and (rank < 4 or min(axes) >= 2))


def _resized(
    graph: Graph, resize: L.ResizeDescriptor, x: Value, rank: int, axes: Sequence[int], target: Value, by_size: bool
) -> Value:
    """Add one Resize or Upsample. `target` has a size, or else a scale, for each of `axes`."""
    mode, is_nearest = MODES[resize.method], resize.method is _METHOD.NEAREST
    if resize.coordinates is _C.ALIGN_CORNERS_HALF_PIXEL or (
        resize.coordinates is _C.TF_HALF_PIXEL_FOR_NN and not is_nearest
    ):
        raise Refusal(f"ONNX does not interpolate at {resize.coordinates} coordinates; choose others")
    if resize.coordinates is _C.HALF_PIXEL_SYMMETRIC:
        graph.require(19, "Resize with half_pixel_symmetric")
    keeps_aspect = by_size and resize.aspect is not L.AspectPolicy.STRETCH
    roi = dict(zip(axes, resize.roi or (), strict=False))
    listed = list(axes) if keeps_aspect else list(range(rank))
    if keeps_aspect:
        # ONNX Runtime's optimizer overlooks `axes` when it moves a Transpose past a Resize, and moves none past this.
        x = graph.reshape(graph.op("Flatten", x), graph.shape(x))
    else:
        target = _for_all_axes(graph, x, rank, axes, target, by_size)
    if graph.opset < 11:
        is_simple = resize.coordinates is _C.ASYMMETRIC and not (by_size or resize.antialias or resize.exclude_outside)
        grows = target.constant is not None and target.constant.min() >= 1
        if not (is_simple and mode != "cubic" and (not is_nearest or resize.nearest_rounding is _N.FLOOR) and grows):
            graph.require(11, "this Resize")
        assert target.constant is not None
        if graph.opset < 9:
            return graph.op("Upsample", x, mode=mode, scales=target.constant.tolist())
        return graph.op("Upsample" if graph.opset == 9 else "Resize", x, target, mode=mode)
    absent = np.zeros(0, np.float32) if graph.opset < 13 else None
    region = np.array([roi.get(axis, (0, 1)) for axis in listed], np.float32).T.ravel() if roi else absent
    return graph.op(
        "Resize",
        x,
        region,
        *((absent, target) if by_size else (target,)),
        mode=mode,
        coordinate_transformation_mode=resize.coordinates.value,
        nearest_mode=_ROUNDINGS[resize.nearest_rounding] if is_nearest else None,
        cubic_coeff_a=float(resize.cubic_coefficient) if mode == "cubic" else None,
        exclude_outside=1 if resize.exclude_outside and (mode == "cubic" or resize.antialias) else None,
        extrapolation_value=float(resize.extrapolation_value) if roi else None,
        antialias=1 if resize.antialias else None,
        axes=listed if keeps_aspect else None,
        keep_aspect_ratio_policy=resize.aspect.value if keeps_aspect else None,
    )


def _for_all_axes(graph: Graph, x: Value, rank: int, axes: Sequence[int], target: Value, by_size: bool) -> Value:
    """Extend `target` to every axis, with the present size or the scale 1 for those that are not resized."""
    others = [axis for axis in range(rank) if axis not in axes]
    neutral = graph.shape(x, others) if by_size else graph.constant(np.ones(len(others), np.float32))
    order = np.argsort([*others, *axes])
    if neutral.constant is not None and target.constant is not None:
        return graph.constant(np.concatenate([neutral.constant, target.constant])[order])
    joined = graph.op("Concat", neutral, target, axis=0) if others else target
    return joined if np.all(np.diff(order) > 0) else graph.op("Gather", joined, order)


def _axis_by_axis(
    graph: Graph, resize: L.ResizeDescriptor, x: Value, axes: Sequence[int], target: Value, by_size: bool
) -> Value:
    """Resize each axis in turn, as the width of an image that is one pixel high."""
    rank = x.info.rank
    for index, axis in enumerate(axes):
        order = [*(each for each in range(rank) if each != axis), axis]
        lines = graph.transpose(x, order)
        image = graph.unsqueeze(graph.op("Flatten", lines, axis=rank - 1), [0, 2])
        one = resize.with_changes(roi=resize.roi and resize.roi[index : index + 1])
        image = _resized(graph, one, image, 4, [3], graph.op("Gather", target, graph.integers([index])), by_size)
        lines = graph.reshape(image, [graph.shape(lines, range(rank - 1)), graph.shape(image, [3])])
        x = graph.transpose(lines, np.argsort(order).tolist())
    return x


def _picks_alike(graph: Graph, resize: L.ResizeDescriptor, input: Value, by_size: bool) -> bool:
    """Tell whether ONNX Runtime, which divides by the scale, takes the same nearest neighbours as we do."""
    if resize.coordinates is _C.ALIGN_CORNERS_HALF_PIXEL or (
        resize.coordinates is _C.TF_HALF_PIXEL_FOR_NN and graph.opset >= 13
    ):
        return False
    if resize.roi or resize.aspect is not L.AspectPolicy.STRETCH or resize.coordinates is _C.HALF_PIXEL_SYMMETRIC:
        return True
    if input.data_type.numpy.itemsize == 8 or input.data_type is DataType.UINT32:
        return False  # it has no kernel
    if resize.divide_by_scale or (not by_size and resize.coordinates is not _C.ALIGN_CORNERS):
        return True
    dividing = resize.with_changes(divide_by_scale=True)
    for index, axis in enumerate(resize.resized_axes(input.info.rank)):
        old, new = input.info.shape[axis], graph.output_infos[0].shape[axis]
        if not (isinstance(old, int) and isinstance(new, int)):
            return False
        ours, theirs = (each.sample_axis(index, old, new, None).indices for each in (resize, dividing))
        if not np.array_equal(ours, theirs):
            return False
    return True
