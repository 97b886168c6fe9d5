"""Writes a Resize, if it samples at the same positions as one of LiteRT's modes."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, Tensor, ints
from netwright.formats.tflite.writing.guards import check_alike, check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, NARROW
from netwright.formats.tflite.writing.operands import given_sizes, known_sizes
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.sizes import are_fixed

_C = L.CoordinateMode
_FLAGS = {
    _C.ASYMMETRIC: (False, False),
    _C.HALF_PIXEL: (False, True),
    _C.ALIGN_CORNERS: (True, False),
    _C.ALIGN_CORNERS_HALF_PIXEL: (True, True),
}
_PROBED_SIZES = (1, 2, 3, 7, 1021)
_ROUNDING_ERROR = 4 * np.finfo(np.float32).eps


@emits(L.ResizeDescriptor)
def resize(graph: Graph, layer: Layer, descriptor: L.ResizeDescriptor) -> None:
    input, result = layer.source(), layer.output.info
    is_nearest = descriptor.method is L.ResizeMethod.NEAREST
    check_rank(input, 4, 4)
    check_type(input, *FLOAT, *(NARROW if is_nearest else ()), quantized=NARROW)
    check_alike(layer, input, scales=True)
    refuse_unless(descriptor.method is not L.ResizeMethod.CUBIC and descriptor.roi is None, "LiteRT lacks this method")
    refuse_unless(descriptor.resized_axes(4) == (1, 2), "LiteRT resizes only the height and width of NHWC images")
    refuse_unless(layer.sources[2] is None and 0 not in result.shape, "its scales are computed, or its result is empty")
    modes = [mode for mode in _FLAGS if is_nearest or mode is not _C.ALIGN_CORNERS_HALF_PIXEL]
    modes.sort(key=lambda mode: mode is not descriptor.coordinates)
    mode = next((mode for mode in modes if _samples_alike(layer, descriptor, mode)), None)
    if mode is None:
        raise Refusal("none of LiteRT's modes samples at the same positions")
    corners, centers = _FLAGS[mode]
    name = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
    inputs = input, _size(graph, layer, descriptor)
    graph.add(name, inputs, layer.outputs, align_corners=corners, half_pixel_centers=centers)


def _size(graph: Graph, layer: Layer, descriptor: L.ResizeDescriptor) -> Tensor:
    """Make the vector of the new height and width."""
    sizes = layer.output.info.shape[1:3]
    if are_fixed(sizes):
        return ints(known_sizes(sizes))
    if descriptor.scales is None:
        return given_sizes(graph, descriptor.size, layer.sources[1])
    pair = TensorInfo((2,), DataType.INT32)
    old = graph.compute("SLICE", [graph.shape(layer.source()), ints([1]), ints([2])], pair)
    # Only the scale of an axis that varies is known to be whole.
    fixed = [size if isinstance(size, int) else 0 for size in sizes]
    factors = [0 if size else int(scale) for size, scale in zip(fixed, descriptor.scales, strict=True)]
    scaled = graph.compute("MUL", [old, ints(factors)], pair)
    return graph.compute("ADD", [scaled, ints(fixed)], pair) if any(fixed) else scaled


def _samples_alike(layer: Layer, ours: L.ResizeDescriptor, mode: L.CoordinateMode) -> bool:
    """Tell whether LiteRT's `mode` reads the same positions as the layer, at every size that the input may have."""
    theirs = L.ResizeDescriptor(method=ours.method, coordinates=mode, nearest_rounding=mode.usual_rounding)
    olds, news = layer.source().info.shape[1:3], layer.output.info.shape[1:3]
    stated = layer.sources[1].info.elements if layer.sources[1] is not None else ours.size
    if ours.aspect is not L.AspectPolicy.STRETCH and not (stated and are_fixed((*olds, *news))):
        return False
    _, scales = ours.targets(olds, stated or news, ours.scales)
    for old, new, scale in zip(olds, news, scales, strict=True):
        factor = scale or (new // old if dims.same_shape((new // old * old,), (new,)) else None) if old else None
        if isinstance(old, int) and isinstance(new, int):
            pairs = [(old, new)]
        elif isinstance(factor, int | float) and factor == int(factor):
            # With a whole factor, the samples repeat from one input position to the next.
            pairs = [(size, size * int(factor)) for size in _PROBED_SIZES]
        elif scale is None and _is_mode(ours, mode):
            continue
        else:
            return False
        if not all(_same_axis(ours, theirs, *pair, scale) for pair in pairs):
            return False
    return True


def _is_mode(descriptor: L.ResizeDescriptor, mode: L.CoordinateMode) -> bool:
    """Tell whether a Resize samples as LiteRT's `mode` does, whatever the sizes."""
    if descriptor.coordinates is not mode or descriptor.antialias:
        return False
    picks_alike = descriptor.nearest_rounding is mode.usual_rounding and not descriptor.divide_by_scale
    return descriptor.method is L.ResizeMethod.BILINEAR or picks_alike


def _same_axis(ours: L.ResizeDescriptor, theirs: L.ResizeDescriptor, old: int, new: int, scale: float | None) -> bool:
    first, second = ours.sample_axis(0, old, new, scale), theirs.sample_axis(0, old, new, None)
    if first.indices.shape != second.indices.shape:
        return False
    positions = [(each.indices * each.weights).sum(axis=1) for each in (first, second)]
    return bool(np.abs(positions[0] - positions[1]).max() <= min(_ROUNDING_ERROR * old, 0.5))
