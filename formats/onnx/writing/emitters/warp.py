"""Reading an image at computed positions, and moving blocks into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Dim
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import channels_first, flat, in_layout
from netwright.layers.checks import vector_of

_MODES = {L.ResizeMethod.NEAREST: "nearest", L.ResizeMethod.BILINEAR: "linear", L.ResizeMethod.CUBIC: "cubic"}


def _window(window: L.WindowDescriptor, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> dict[str, Any]:
    """The attributes of an operator that has no `auto_pad`."""
    if isinstance(window.padding, L.AutoPadding) and not all(isinstance(size, int) for size in (*sizes, *kernel)):
        raise Refusal("its 'same' padding depends on sizes that vary; fix them, or give the padding as numbers")
    pads = flat(window.pads(sizes, kernel))  # type: ignore[arg-type]
    return {"strides": list(window.strides), "dilations": list(window.dilations), "pads": pads}


@emits(L.GridSampleDescriptor)
def grid_sample(graph: Graph, descriptor: L.GridSampleDescriptor, input: Value, grid: Value) -> Value:
    rank, mode = input.info.rank, _MODES[descriptor.method]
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
    window = _window(descriptor, layout.unpack(input.info.shape)[1], layout.unpack(weights.info.shape)[1])
    operands = *map(prepared, (input, weights, offsets)), bias, mask and prepared(mask)
    result = graph.op("DeformConv", *operands, group=descriptor.groups, offset_group=descriptor.offset_groups, **window)
    return in_layout(graph, result, layout)


@emits(L.Col2ImDescriptor)
def col2im(graph: Graph, descriptor: L.Col2ImDescriptor, input: Value, image: Value, block: Value) -> Value:
    window = _window(descriptor, vector_of("image_shape", image.info), vector_of("block_shape", block.info))
    result = graph.op("Col2Im", input, *(graph.cast(each, DataType.INT64) for each in (image, block)), **window)
    return in_layout(graph, result, descriptor.layout)


@emits(L.MaxPoolingWithIndicesDescriptor)
def max_pooling_with_indices(graph: Graph, pooling: L.MaxPoolingWithIndicesDescriptor, input: Value) -> list[Value]:
    _, sizes, _ = pooling.unpack_input(input.info)
    rounds_up = pooling.ceil_mode and not isinstance(pooling.padding, L.AutoPadding)
    window = _window(pooling, sizes, pooling.window)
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
