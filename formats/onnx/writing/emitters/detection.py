"""Choosing among boxes. TFLite's two layers are rewritten."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.indexing import as_vector
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import channels_first, in_layout


@emits(L.NonMaxSuppressionDescriptor)
def non_max_suppression(
    graph: Graph,
    descriptor: L.NonMaxSuppressionDescriptor,
    boxes: Value,
    scores: Value,
    max_boxes: Value,
    *thresholds: Value | None,
) -> Value:
    if DataType.FLOAT64 in (boxes.data_type, scores.data_type):
        raise Refusal("ONNX's NonMaxSuppression works in float32; cast the boxes and the scores")
    return graph.op(
        "NonMaxSuppression",
        *(graph.cast(each, DataType.FLOAT32) for each in (boxes, scores)),
        as_vector(graph, max_boxes, DataType.INT64),
        *(each and as_vector(graph, each, DataType.FLOAT32) for each in thresholds),
        center_point_box=int(descriptor.center_boxes),
    )


@emits(L.RoiAlignDescriptor)
def roi_align(graph: Graph, descriptor: L.RoiAlignDescriptor, input: Value, boxes: Value, images: Value) -> Value:
    mode = "half_pixel" if descriptor.half_pixel else "output_half_pixel" if graph.opset >= 16 else None
    result = graph.op(
        "RoiAlign",
        channels_first(graph, input, descriptor.layout),
        graph.cast(boxes, input.data_type),
        graph.cast(images, DataType.INT64),
        output_height=descriptor.size[0],
        output_width=descriptor.size[1],
        spatial_scale=float(descriptor.spatial_scale),
        sampling_ratio=descriptor.samples,
        mode="max" if descriptor.take_max else "avg",
        coordinate_transformation_mode=mode,
    )
    return in_layout(graph, result, descriptor.layout)


@emits(L.RoiPoolingDescriptor)
def roi_pooling(graph: Graph, descriptor: L.RoiPoolingDescriptor, input: Value, boxes: Value, images: Value) -> Value:
    data_type = DataType.FLOAT64 if input.data_type is DataType.FLOAT64 else DataType.FLOAT32
    rows = graph.op("Concat", *(graph.cast(each, data_type) for each in (graph.unsqueeze(images, [1]), boxes)), axis=1)
    image = graph.cast(channels_first(graph, input, descriptor.layout), data_type)
    options = {"pooled_shape": list(descriptor.size), "spatial_scale": float(descriptor.spatial_scale)}
    result = graph.cast(graph.op("MaxRoiPool", image, rows, **options), input.data_type)
    return in_layout(graph, result, descriptor.layout)
