"""Writes the layers that deal in an image's positions: sampling, regions, Col2Im and pooling with indices."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.resize import MODES
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import decomposes, emits
from netwright.formats.onnx.writing.windows import channels_first, in_layout, window_attributes
from netwright.layers.checks import vector_of
from netwright.layers.tensor.shorthands import axis_size


@emits(L.GridSampleDescriptor)
def grid_sample(graph: Graph, descriptor: L.GridSampleDescriptor, input: Value, grid: Value) -> Value:
    rank, mode = input.info.rank, MODES[descriptor.method]
    if rank > 4:
        graph.require(20, "GridSample of more than two spatial axes")
    image, points = channels_first(graph, input, descriptor.layout), grid
    # ONNX Runtime wants one floating-point type for both, and two or three spatial axes.
    is_wide = DataType.FLOAT64 in (input.data_type, grid.data_type) or not np.can_cast(input.data_type.numpy, "f4")
    if is_wide:
        graph.require(20, "GridSample in float64")
    image, points = (graph.cast(each, DataType.FLOAT64 if is_wide else DataType.FLOAT32) for each in (image, points))
    if rank == 3:
        points = graph.unsqueeze(graph.op("Concat", points, graph.op("Mul", points, 0.0), axis=2), [1])
        image = graph.unsqueeze(image, [2])
    result = graph.op(
        "GridSample",
        image,
        points,
        mode=f"bi{mode}" if graph.opset < 20 and mode != "nearest" else mode,
        padding_mode=descriptor.padding.value,
        align_corners=int(descriptor.align_corners),
    )
    result = graph.cast(graph.squeeze(result, [2] * (rank == 3)), input.data_type)
    return in_layout(graph, result, descriptor.layout)


@emits(L.AffineGridDescriptor)
def affine_grid(graph: Graph, descriptor: L.AffineGridDescriptor, matrices: Value, sizes: Value) -> Value:
    if graph.output_infos[0].rank not in (4, 5):
        raise Refusal("ONNX's AffineGrid has two or three spatial axes; add an axis of size 1")
    shape = graph.integers([graph.shape(matrices, [0]), 1, graph.cast(sizes, DataType.INT64)])
    return graph.op("AffineGrid", matrices, shape, align_corners=int(descriptor.align_corners))


@emits(L.DeformableConvolutionDescriptor)
def deformable_convolution(
    graph: Graph,
    descriptor: L.DeformableConvolutionDescriptor,
    input: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
) -> Value:
    def prepared(value: Value) -> Value:
        return graph.cast(channels_first(graph, value, layout), input.data_type)

    layout = descriptor.layout
    window = window_attributes(descriptor, layout.unpack(input.info.shape)[1], layout.unpack(weights.info.shape)[1])
    operands = *map(prepared, (input, weights, offsets)), bias, mask and prepared(mask)
    result = graph.op("DeformConv", *operands, group=descriptor.groups, offset_group=descriptor.offset_groups, **window)
    return in_layout(graph, result, layout)


@emits(L.Col2ImDescriptor)
def col2im(graph: Graph, descriptor: L.Col2ImDescriptor, input: Value, image: Value, block: Value) -> Value:
    window = window_attributes(descriptor, vector_of("image_shape", image.info), vector_of("block_shape", block.info))
    result = graph.op("Col2Im", input, *(graph.cast(each, DataType.INT64) for each in (image, block)), **window)
    return in_layout(graph, result, descriptor.layout)


@emits(L.MaxPoolingWithIndicesDescriptor)
def max_pooling_with_indices(graph: Graph, pooling: L.MaxPoolingWithIndicesDescriptor, input: Value) -> list[Value]:
    _, sizes, _ = pooling.unpack_input(input.info)
    rounds_up = pooling.ceil_mode and not isinstance(pooling.padding, L.AutoPadding)
    window = window_attributes(pooling, sizes, pooling.window)
    if any(pad >= size for pad, size in zip(window["pads"], pooling.window * 2, strict=True)):
        raise Refusal("ONNX has no index for a window that sees only padding; pad by less than the window's size")
    if pooling.layout is not L.DataLayout.NCHW:
        raise Refusal("ONNX numbers the elements with channels first")
    if rounds_up and pooling.output_sizes(sizes, pooling.window, ceil=True) != graph.output_infos[0].shape[2:]:
        graph.require(22, "dropping a last window that starts after the data")
    if max(pooling.dilations) == 1:
        del window["dilations"]
    graph.require(8, "MaxPool with indices")
    return graph.ops(
        "MaxPool",
        input,
        outputs=2,
        kernel_shape=list(pooling.window),
        ceil_mode=1 if rounds_up else None,
        storage_order=int(pooling.column_major),
        **window,
    )


@decomposes(L.MaxPoolingWithIndicesDescriptor)
def indices_with_channels_last(
    pooling: L.MaxPoolingWithIndicesDescriptor, input: OutputSlot
) -> list[OutputSlot] | None:
    """Pool with the channels first, and renumber the indices for channels last."""
    if pooling.layout is L.DataLayout.NCHW:
        return None
    first, last, rank = L.DataLayout.NCHW, L.DataLayout.NHWC, input.info.rank
    results = L.apply_many(pooling.with_changes(layout=first), L.transpose(input, last.permutation_to(first, rank)))
    values, indices = (L.transpose(each, first.permutation_to(last, rank)) for each in results)
    channels, pixels = axis_size(input, -1), L.reduce_product(L.shape_of(input, start=1, end=-1))
    plane = indices // pixels
    return [values, (plane // channels * pixels + indices % pixels) * channels + plane % channels]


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
