"""Writes convolutions and transposed convolutions."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.common.conversion import Refusal
from netwright.formats.onnx.writing.emitters.reshape import given
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.traversal import Producers
from netwright.formats.onnx.writing.windows import auto_pad, channels_first, fixed_pads, flat, in_layout, measured_pads
from netwright.layers.sizes import are_fixed
from netwright.strategies.decompositions.convolution import gained_positions

_U8, _I8 = DataType.UINT8, DataType.INT8
_INTEGER_KERNELS = {(_U8, _U8, _U8), (_U8, _I8, _U8), (_I8, _I8, _I8)}


@emits(L.Convolution1dDescriptor, L.Convolution2dDescriptor, L.Convolution3dDescriptor)
def convolution(
    graph: Graph, descriptor: L.ConvolutionDescriptor, input: Value, weights: Value, bias: Value | None
) -> Value:
    kernels = channels_first(graph, weights, descriptor.layout)
    return _convolved(graph, descriptor, input, kernels, bias, descriptor.groups)


@emits(L.DepthwiseConvolution2dDescriptor)
def depthwise_convolution(
    graph: Graph, descriptor: L.DepthwiseConvolution2dDescriptor, input: Value, weights: Value, bias: Value | None
) -> Value:
    if not isinstance(channels := descriptor.layout.unpack(input.info.shape)[2], int):
        raise Refusal("ONNX states the number of groups; fix the number of channels")
    return _convolved(graph, descriptor, input, graph.transpose(weights, (3, 0, 1, 2)), bias, channels)


def _convolved(
    graph: Graph, window: L.WindowDescriptor, input: Value, weights: Value, bias: Value | None, groups: int
) -> Value:
    x, kernel = channels_first(graph, input, window.layout), weights.info.static_shape[2:]
    attributes = _attributes(window, kernel, groups)
    if (pads := fixed_pads(window, x, kernel)) is not None:
        attributes["pads"] = flat(pads)
    elif x.data_type is not DataType.FLOAT64 and (mode := auto_pad(window, kernel)):
        attributes["auto_pad"] = mode
    else:
        x = graph.pad(x, measured_pads(graph, window, x, kernel))
    if graph.opset < 13 and (real := _on_integers(graph, window, x, weights, bias, attributes)):
        return real
    if x.data_type is DataType.FLOAT64:
        y = _integer_convolution(graph, x, weights, attributes) or _as_product(graph, x, weights, attributes)
        y = graph.op("Add", y, graph.unsqueeze(bias, range(1, len(kernel) + 1))) if bias else y
        return in_layout(graph, y, window.layout)
    return in_layout(graph, graph.op("Conv", x, weights, bias, **attributes), window.layout)


def _attributes(window: L.WindowDescriptor, kernel: Sequence[int], groups: int) -> dict[str, Any]:
    steps = {"strides": list(window.strides), "dilations": list(window.dilations)}
    return {"kernel_shape": list(kernel), "group": groups, **steps}


def _on_integers(
    graph: Graph, window: L.WindowDescriptor, x: Value, weights: Value, bias: Value | None, attributes: dict[str, Any]
) -> Value | None:
    """Write a QLinearConv, if the types allow. Before opset 13, nothing else takes a scale for each channel."""
    result, sums = graph.layer.output.info, bias and bias.stored
    if not (x.stored and weights.stored and (not sums or sums.data_type is DataType.INT32)):
        return None
    types = (x.stored.data_type, weights.stored.data_type, result.data_type)
    if types not in _INTEGER_KERNELS or (result.quantization and result.quantization.axis is not None):
        return None
    operands = [
        each
        for v in (x.stored, weights.stored)
        for each in (v, *graph.scale_and_zero_point(v.info, v is weights.stored))
    ]
    stored = graph.op("QLinearConv", *operands, *graph.scale_and_zero_point(result), sums, **attributes)
    stored.known = result
    return graph.dequantize(stored)


def _as_product(graph: Graph, x: Value, weights: Value, attributes: dict[str, Any]) -> Value:
    """Convolve float64, which ONNX Runtime cannot, as the weights times a matrix with a column for each window."""
    (outputs, inputs, *kernel), groups = weights.info.static_shape, attributes["group"]
    axes, dilations = list(range(2, len(kernel) + 2)), attributes["dilations"]
    if any(pads := attributes.get("pads", ())):
        x = graph.pad(x, [0, 0, *pads[: len(kernel)], 0, 0, *pads[len(kernel) :]])
    taps = []
    for place in itertools.product(*map(range, kernel)):
        starts = [index * dilation for index, dilation in zip(place, dilations, strict=True)]
        ends = [(i + 1 - size) * step or 2**62 for i, size, step in zip(place, kernel, dilations, strict=True)]
        taps.append(graph.slice(x, starts, ends, axes, attributes["strides"]))
    depth, sizes = inputs * math.prod(kernel), graph.shape(taps[0], axes)
    stacked = graph.op("Concat", *(graph.unsqueeze(tap, [2]) for tap in taps), axis=2)
    columns = graph.reshape(stacked, [graph.shape(x, [0]), groups, depth, graph.reduce("ReduceProd", sizes, [0], True)])
    product = graph.op("MatMul", graph.reshape(weights, [groups, outputs // groups, depth]), columns)
    return graph.reshape(product, [graph.shape(x, [0]), outputs, sizes])


def _integer_convolution(graph: Graph, x: Value, weights: Value, attributes: dict[str, Any]) -> Value | None:
    """Write a ConvInteger, if both operands are 8-bit integers less a zero point, as the reader spells that."""
    producers = Producers(graph)
    image, kernels = _stored_and_zero_point(graph, producers, x), _stored_and_zero_point(graph, producers, weights)
    fits_int32 = math.prod(weights.info.static_shape[1:]) * 255**2 < 2**31
    if not (image and kernels and fits_int32 and graph.opset >= 10):
        return None
    operands = image[0], kernels[0], image[1], kernels[1]
    return graph.cast(graph.ops("ConvInteger", *operands, outputs=[DataType.INT32], **attributes)[0], x.data_type)


def _stored_and_zero_point(graph: Graph, producers: Producers, value: Value) -> tuple[Value, Value | None] | None:
    """Find the 8-bit integers and the one zero point, if any, whose difference is `value`."""
    node = producers.of(value)
    operands = [each for each in node.inputs if each] if node and node.op_type == "Sub" else [value]
    if any(not each.known or each.info.rank for each in operands[1:]):
        return None
    for data_type in _U8, _I8:
        stored, *point = (_narrowed(graph, producers, each, data_type) for each in operands)
        if stored and all(point):
            return stored, point[0] if point else None
    return None


def _narrowed(graph: Graph, producers: Producers, value: Value, data_type: DataType) -> Value | None:
    """Return `value` as `data_type`, if it was cast from that or is a constant that fits it."""
    if (array := value.constant) is not None:
        is_exact = np.array_equal(array, np.clip(np.rint(array), *data_type.integer_range))
        return graph.constant(array.astype(data_type.numpy)) if is_exact else None
    node = producers.of(value)
    source = node.inputs[0] if node and node.op_type == "Cast" else None
    return source if source and source.data_type is data_type else None


@emits(L.TransposeConvolution1dDescriptor, L.TransposeConvolution2dDescriptor, L.TransposeConvolution3dDescriptor)
def transpose_convolution(
    graph: Graph,
    descriptor: L.TransposeConvolutionDescriptor,
    input: Value,
    weights: Value,
    bias: Value | None,
    output_shape: Value | None,
) -> Value:
    layout = descriptor.layout
    x, weights = channels_first(graph, input, layout), channels_first(graph, weights, layout)
    kernel = weights.info.static_shape[2:]
    attributes = _attributes(descriptor, kernel, descriptor.groups)
    kernels = _by_input(graph, weights, descriptor.groups)
    is_free = descriptor.output_shape is None and output_shape is None
    counts = layout.unpack(graph.output_infos[0].shape)[1]
    gains: Any = gained_positions(descriptor, x.info.shape[2:], kernel, counts, is_free)
    crops = [(-before, -after) for before, after in gains] if gains and all(map(are_fixed, gains)) else None
    if crops and all(-after < stride for (_, after), stride in zip(crops, descriptor.strides, strict=True)):
        pads, extra = flat([(before, max(after, 0)) for before, after in crops]), [max(-after, 0) for _, after in crops]
        y = graph.op(
            "ConvTranspose", x, kernels, bias, pads=pads, output_padding=extra if any(extra) else None, **attributes
        )
        return in_layout(graph, y, layout)
    y = graph.op("ConvTranspose", x, kernels, **attributes)
    if crops:
        y = graph.pad(y, [-amount for amount in flat([(0, 0), (0, 0), *crops])])
    else:
        y = graph.pad(y, _measured_fit(graph, descriptor, y, output_shape))
    if bias:
        y = graph.op("Add", y, graph.unsqueeze(bias, range(1, len(kernel) + 1)))
    return in_layout(graph, y, layout)


def _by_input(graph: Graph, weights: Value, groups: int) -> Value:
    """Reorder weights from [out, in / groups, *kernel] to [in, out / groups, *kernel]."""
    outputs, inputs, *kernel = weights.info.static_shape
    order = (1, 0, *range(2, weights.info.rank))
    if groups == 1:
        return graph.transpose(weights, order)
    if outputs == groups and inputs == 1:
        return weights
    grouped, shape = (groups, outputs // groups, inputs, *kernel), (groups * inputs, outputs // groups, *kernel)
    if weights.constant is not None:
        return graph.constant(weights.constant.reshape(grouped).swapaxes(1, 2).reshape(shape))
    return graph.reshape(graph.transpose(graph.reshape(weights, grouped), (0, *(axis + 1 for axis in order))), shape)


def _measured_fit(graph: Graph, descriptor: L.TransposeConvolutionDescriptor, y: Value, shape: Value | None) -> Value:
    """Compute, in the graph, the `pads` that take the uncropped `y` to the wanted shape."""
    op, rank = graph.op, descriptor.spatial_rank + 2
    wanted = given(graph, descriptor.output_shape, shape)
    if (shape.info.size if shape else len(descriptor.output_shape or ())) == rank:
        wanted = op("Gather", wanted, graph.integers(descriptor.layout.spatial_axes(rank)))
    surplus = op("Sub", graph.shape(y, range(2, rank)), wanted)
    if isinstance(descriptor.padding, L.AutoPadding):
        total = op("Max", op("Add", surplus, graph.integers(descriptor.output_padding)), 0)
        before = op("Div", op("Add", total, int(descriptor.padding is L.AutoPadding.SAME_LOWER)), 2)
    else:
        before = graph.integers([pair[0] for pair in descriptor.padding])
    return graph.integers([0, 0, op("Neg", before), 0, 0, op("Sub", before, surplus)])
