"""Pooling regions of interest."""

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import channels_first, in_layout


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
