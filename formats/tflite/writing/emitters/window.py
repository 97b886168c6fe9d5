"""Writes convolutions, transposed convolutions and pooling."""

import math
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, ints
from netwright.formats.tflite.writing.guards import check_alike, check_nhwc, check_type, fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, NARROW
from netwright.formats.tflite.writing.operands import given_sizes, known_sizes, permuted, real_constant
from netwright.formats.tflite.writing.registry import emits
from netwright.formats.tflite.writing.weights import bias_of, check_weighted, weighted_operands, weights_by_channel
from netwright.layers.sizes import are_fixed

_SAME, _VALID = 0, 1  # the schema's kinds of padding
_IMAGE_AXES = (1, 2, 3)
_Pads = list[tuple[int, int]]


def _strides(window: L.WindowDescriptor) -> dict[str, int]:
    return {f"stride_{axis}": step for axis, step in zip("dhw"[-window.spatial_rank :], window.strides, strict=True)}


def _steps(window: L.WindowDescriptor) -> dict[str, int]:
    dilations = zip("dhw"[-window.spatial_rank :], window.dilations, strict=True)
    return _strides(window) | {f"dilation_{axis}_factor": dilation for axis, dilation in dilations}


def _reached_pads(layer: Layer, window: L.WindowDescriptor, kernel: Sequence[int]) -> _Pads:
    """Work out how far the windows reach beyond each spatial axis, or may do so where its size varies."""
    sizes, counts, pads = layer.source().info.shape[1:-1], layer.output.info.shape[1:-1], []
    overhangs = isinstance(window, L.PoolingDescriptor) and window.ceil_mode
    stated = window.pads([size if isinstance(size, int) else 1 for size in sizes], kernel)
    for size, count, span, stride, (before, after) in zip(
        sizes, counts, window.spans(kernel), window.strides, stated, strict=True
    ):
        if isinstance(size, int) and isinstance(count, int):
            reach = max((count - 1) * stride + span - size - before, 0)
        else:
            refuse_unless(stride == 1 or not isinstance(window.padding, L.AutoPadding), "its padding varies")
            reach = after + (stride - 1) * overhangs
            if isinstance(window, L.PoolingDescriptor):
                refuse_unless(reach < span, "its last window may lie in the padding")
        pads.append((before, reach))
    return pads


def _padding(layer: Layer, window: L.WindowDescriptor, kernel: Sequence[int]) -> tuple[int, _Pads]:
    """Choose the operator's padding, SAME or VALID, and the amounts for a PAD before it if neither fits."""
    if window.padding is L.AutoPadding.SAME:
        return _SAME, []
    pads, sizes = _reached_pads(layer, window, kernel), layer.source().info.shape[1:-1]
    if not np.any(pads):
        return _VALID, []
    if all(isinstance(size, int) or stride == 1 for size, stride in zip(sizes, window.strides, strict=True)):
        same = window.with_changes(padding=L.AutoPadding.SAME)
        if list(same.pads([size if isinstance(size, int) else 1 for size in sizes], kernel)) == pads:
            return _SAME, []
    return _VALID, pads


@emits(L.Convolution2dDescriptor, L.DepthwiseConvolution2dDescriptor)
def convolution2d(
    graph: Graph, layer: Layer, descriptor: L.Convolution2dDescriptor | L.DepthwiseConvolution2dDescriptor
) -> None:
    check_nhwc(descriptor.layout)
    check_weighted(layer)
    shape, channels = layer.source(1).info.static_shape, layer.source().info.shape[-1]
    padding, pads = _padding(layer, descriptor, shape[1:3])
    if isinstance(descriptor, L.DepthwiseConvolution2dDescriptor):
        operands = weighted_operands(graph, layer, _IMAGE_AXES, True)
        weights, is_depthwise = weights_by_channel(operands, descriptor.weighted_sum.output_axis), True
    else:
        stored = layer.source(1).layer.sources
        scales = stored[0].info.quantization if stored and stored[0] is not None else None
        # The hybrid kernel is asymmetric if its weights have several scales.
        operands = weighted_operands(graph, layer, _IMAGE_AXES, bool(scales and len(set(scales.scales)) > 1))
        is_depthwise = descriptor.groups > 1 and shape[3] == 1 and not operands.is_hybrid
        weights = permuted(graph, layer.source(1), (3, 1, 2, 0)) if is_depthwise else operands.weights
    inputs = [_padded(graph, operands.input, pads), weights, bias_of(graph, layer, wide=is_depthwise)]
    options = _steps(descriptor)
    if is_depthwise and isinstance(channels, int):  # kernels go by the shapes, and only delegates read it
        options["depth_multiplier"] = fixed_size(layer.output, -1) // channels
    graph.add("DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", inputs, layer.outputs, padding=padding, **options)


@emits(L.Convolution3dDescriptor)
def convolution3d(graph: Graph, layer: Layer, descriptor: L.Convolution3dDescriptor) -> None:
    check_nhwc(descriptor.layout)
    check_type(layer.source(), *FLOAT)
    refuse_unless(descriptor.groups == 1, "LiteRT's kernel has no groups")
    padding, pads = _padding(layer, descriptor, layer.source(1).info.static_shape[1:-1])
    inputs = [_padded(graph, layer.source(), pads), permuted(graph, layer.source(1), (1, 2, 3, 4, 0))]
    graph.add("CONV_3D", [*inputs, bias_of(graph, layer)], layer.outputs, padding=padding, **_steps(descriptor))


@emits(L.Pooling2dDescriptor)
def pooling2d(graph: Graph, layer: Layer, descriptor: L.Pooling2dDescriptor) -> None:
    input, name = layer.source(), f"{descriptor.algorithm.name}_POOL_2D"
    check_nhwc(descriptor.layout)
    check_type(input, *FLOAT, *BYTES, quantized=() if name == "L2_POOL_2D" else NARROW)
    check_alike(layer, input, scales=True)
    refuse_unless(descriptor.dilations == (1, 1), "LiteRT's pooling has no dilation")
    padding, pads = _padding(layer, descriptor, descriptor.window)
    if name == "MAX_POOL_2D":
        sees_input = all(max(pair) < size for pair, size in zip(pads, descriptor.window, strict=False))
        refuse_unless(sees_input, "a window lies in the padding")
    elif descriptor.count_padding:
        padding, pads = _VALID, _reached_pads(layer, descriptor, descriptor.window)
        if not isinstance(stated := descriptor.padding, L.AutoPadding):
            overhangs = any(reached[1] > given[1] for reached, given in zip(pads, stated, strict=True))
            refuse_unless(not overhangs, "a window overhangs the padding")
    else:
        refuse_unless(not pads, "LiteRT's averages leave out only 'same' padding")
    source = _padded(graph, input, pads, -math.inf if name == "MAX_POOL_2D" else 0.0)
    window = {"filter_height": descriptor.window[0], "filter_width": descriptor.window[1]}
    graph.add(name, [source], layer.outputs, padding=padding, **window, **_strides(descriptor))


@emits(L.TransposeConvolution2dDescriptor, L.TransposeConvolution3dDescriptor)
def transpose_convolution(graph: Graph, layer: Layer, descriptor: L.TransposeConvolutionDescriptor) -> None:
    check_nhwc(descriptor.layout)
    check_weighted(layer)
    refuse_unless(descriptor.groups == 1, "LiteRT's kernel has no groups")
    padding, shape = _transposed_geometry(graph, layer, descriptor)
    bias = [bias_of(graph, layer)] if layer.sources[2] is not None else []
    if descriptor.spatial_rank == 3:
        check_type(layer.source(), *FLOAT)
        inputs: list[Value] = [shape, permuted(graph, layer.source(1), (1, 2, 3, 0, 4)), layer.source(), *bias]
        graph.add("CONV_3D_TRANSPOSE", inputs, layer.outputs, padding=padding, **_steps(descriptor))
        return
    refuse_unless(descriptor.dilations == (1, 1), "LiteRT's kernel has no dilation")
    operands = weighted_operands(graph, layer, _IMAGE_AXES, True)
    inputs = [shape, weights_by_channel(operands, descriptor.weighted_sum.output_axis), operands.input, *bias]
    graph.add("TRANSPOSE_CONV", inputs, layer.outputs, padding=padding, **_strides(descriptor))


def _transposed_geometry(graph: Graph, layer: Layer, window: L.TransposeConvolutionDescriptor) -> tuple[int, Tensor]:
    """Return a transposed convolution's padding and the shape of its output.

    Kernels take only those of a forward convolution that would give the input's sizes.
    """
    input, result, kernel = layer.source(), layer.output.info, layer.source(1).info.static_shape[1:-1]
    geometry = zip(input.info.shape[1:-1], result.shape[1:-1], window.strides, strict=True)
    differences = [count - size * stride for size, count, stride in geometry]
    stated = layer.sources[3]
    if stated is not None and stated.info.shape == (result.rank,) and not are_fixed(differences):
        is_same = window.padding is L.AutoPadding.SAME and not any(window.output_padding)
        refuse_unless(is_same or window.padding == ((0, 0),) * len(kernel), "its padding varies")
        return _SAME if is_same else _VALID, given_sizes(graph, None, stated)
    extras = known_sizes(differences)
    cropped = window.cropped_before([1] * len(kernel), kernel, np.add(window.strides, extras).tolist())
    axes = list(zip(extras, cropped, window.spans(kernel), window.strides, strict=True))
    is_valid = all(not before and span - stride <= extra < span for extra, before, span, stride in axes)
    is_same = all(
        -stride < extra <= 0 and before == max(span - stride - extra, 0) // 2 for extra, before, span, stride in axes
    )
    refuse_unless(is_valid or is_same, "LiteRT's kernel crops only as 'same' does")
    padding = _SAME if is_same else _VALID
    if result.is_static:
        return padding, ints(result.static_shape)
    scaled = graph.elementwise("MUL", graph.shape(input), ints([1, *window.strides, 0]))
    return padding, graph.elementwise("ADD", scaled, ints([0, *extras, fixed_size(layer.output, -1)]))


def _padded(graph: Graph, input: Value, pads: _Pads, value: float = 0.0) -> Tensor:
    """Pad the spatial axes of an NHWC tensor with a real `value`, unless all the amounts are zero."""
    tensor, pairs = graph.tensor(input), [(0, 0), *pads, (0, 0)]
    if not np.any(pads):
        return tensor
    shape = (size + int(sum(pair)) for size, pair in zip(tensor.info.shape, pairs, strict=True))
    filler = [real_constant(value, tensor.info)] if value else []
    return graph.compute("PADV2" if filler else "PAD", [tensor, ints(pairs), *filler], tensor.info.with_shape(shape))
