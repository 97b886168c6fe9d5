"""Writes pooling, resizing and detection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, Layer
from netwright.formats.armnn.writing.emitters.convolution import window_fields
from netwright.formats.armnn.writing.graph import Graph, Tensor
from netwright.formats.armnn.writing.helpers import IMAGE_RANK, sliced, taken
from netwright.formats.armnn.writing.registry import constant_input, emits, output_info, require_parameters
from netwright.formats.armnn.writing.support import check_tensor
from netwright.formats.common.conversion import Refusal
from netwright.layers.vision.interpolation import AxisSamples, SamplingDescriptor

_COORDINATES = {
    L.CoordinateMode.ASYMMETRIC: {},
    L.CoordinateMode.HALF_PIXEL: {"halfPixelCenters": True},
    L.CoordinateMode.ALIGN_CORNERS: {"alignCorners": True},
}
_FLOAT32_STEP = 2.0**-22


@emits(L.Pooling2dDescriptor, L.Pooling3dDescriptor)
def pooling(graph: Graph, layer: Layer, descriptor: L.PoolingDescriptor) -> Tensor:
    input, info = graph.read(layer.source()), output_info(layer)
    if max(descriptor.dilations) > 1:
        raise Refusal("its pooling has no dilations")
    if graph.is_old and descriptor.algorithm == "l2":
        raise Refusal("its deserializer aborts on L2 pooling")
    sizes, counts = descriptor.layout.unpack(input.shape)[1], descriptor.layout.unpack(info.static_shape)[1]
    pads = descriptor.pads(sizes, descriptor.window)
    ceil = descriptor.ceil_mode and not isinstance(descriptor.padding, L.AutoPadding)
    for size, count, span, stride, (before, after) in zip(
        sizes, counts, descriptor.window, descriptor.strides, pads, strict=True
    ):
        if before >= span or (count - 1) * stride >= size + before or size + before + after < span:
            raise Refusal("a window lies wholly in the padding, or is larger than the padded input")
    window = dict(zip(("poolWidth", "poolHeight", "poolDepth"), reversed(descriptor.window), strict=False))
    return graph.add(
        f"Pooling{descriptor.spatial_rank}d",
        [input],
        info,
        poolType=descriptor.algorithm.capitalize(),
        outputShapeRounding="Ceiling" if ceil else "Floor",
        paddingMethod="IgnoreValue" if descriptor.count_padding else "Exclude",
        **window,
        **window_fields(descriptor, pads),
    )


@emits(L.ResizeDescriptor)
def resize(graph: Graph, layer: Layer, descriptor: L.ResizeDescriptor) -> Tensor:
    """Write a Resize in whichever of Arm NN's modes reads the same positions at these sizes, or else as Gathers."""
    require_parameters(layer)
    input, info = graph.read(layer.source()), output_info(layer)
    old, new, axes = input.shape, info.static_shape, descriptor.resized_axes(info.rank)
    scales = descriptor.targets([old[axis] for axis in axes], descriptor.size, descriptor.scales)[1]
    wanted = {axis: descriptor.sample_axis(i, old[axis], new[axis], scales[i]) for i, axis in enumerate(axes)}
    if any(samples.outside.any() for samples in wanted.values()):
        raise Refusal("its Resize does not extrapolate")
    is_nearest = descriptor.method is L.ResizeMethod.NEAREST
    if not (is_nearest or input.info.data_type.is_float or input.info.quantization):
        raise Refusal(f"it does not interpolate {input.info.data_type}")
    copies = {a: AxisSamples(np.arange(old[a])[:, None], np.ones((old[a], 1)), np.zeros(old[a], bool)) for a in axes}
    changed = {axis for axis, samples in wanted.items() if not _alike(samples, copies[axis], old[axis])}
    for layout in (descriptor.layout, *L.DataLayout) if info.rank == IMAGE_RANK else ():
        height, width = layout.spatial_axes(IMAGE_RANK)
        for coordinates, flags in _COORDINATES.items() if changed <= {height, width} else ():
            method = L.ResizeMethod.NEAREST if is_nearest else L.ResizeMethod.BILINEAR
            own = SamplingDescriptor(
                method=method, coordinates=coordinates, nearest_rounding=coordinates.usual_rounding
            )
            if all(_alike(wanted[a], own.sample_axis(0, old[a], new[a], None), old[a]) for a in changed):
                fields: dict[str, Any] = {"targetHeight": new[height], "targetWidth": new[width], **flags}
                name = "NearestNeighbor" if is_nearest else "Bilinear"
                return graph.add("Resize", [input], info, method=name, dataLayout=layout.value, **fields)
    if not is_nearest or info.quantization != input.info.quantization:
        raise Refusal(f"its Resize has no such {descriptor.method} interpolation of the axes {axes}")
    return taken(graph, input, [wanted[a].indices[:, 0] if a in wanted else np.arange(n) for a, n in enumerate(old)])


def _alike(first: AxisSamples, second: AxisSamples, size: int) -> bool:
    """Tell whether each position has the same weight in both, up to the rounding of float32 coordinates."""
    if len(first.indices) != len(second.indices):
        return False
    indices: Array = np.hstack([first.indices, second.indices])
    weights = np.hstack([first.weights, -second.weights])
    differences = ((indices[:, :, None] == indices[:, None, :]) * weights[:, None, :]).sum(axis=2)
    return bool(np.abs(differences).max() <= min(size * _FLOAT32_STEP, 0.01))


@emits(L.DetectionPostProcessDescriptor)
def detection(graph: Graph, layer: Layer, descriptor: L.DetectionPostProcessDescriptor) -> Sequence[Tensor]:
    encodings, scores = graph.read(layer.source(0)), graph.read(layer.source(1))
    check_tensor(graph.release, layer.source(2).info)
    if descriptor.max_classes_per_detection > 1:
        raise Refusal("its CpuRef mixes up the scores when a detection has several classes")
    _, count, columns = scores.shape
    if columns == descriptor.num_classes:  # Arm NN always skips a background column
        scores = taken(graph, scores, [np.arange(1), np.arange(count), np.arange(-1, columns).clip(0)])
    fields = {
        "maxDetections": descriptor.max_detections,
        "maxClassesPerDetection": 1,
        "detectionsPerClass": descriptor.detections_per_class,
        "nmsScoreThreshold": descriptor.score_threshold,
        "nmsIouThreshold": descriptor.iou_threshold,
        "numClasses": descriptor.num_classes,
        "useRegularNms": descriptor.use_regular_nms,
        **dict(zip(("scaleY", "scaleX", "scaleH", "scaleW"), descriptor.scales, strict=True)),
    }
    inputs = [sliced(graph, encodings, [range(1), range(count), range(4)]), scores]
    infos = [slot.info for slot in layer.outputs]
    return graph.add_node("DetectionPostProcess", inputs, infos, descriptor=fields, anchors=constant_input(layer, 2))
