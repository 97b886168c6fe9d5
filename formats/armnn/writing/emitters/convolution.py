"""Writes convolutions, FullyConnected and matrix products."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, Quantization
from netwright.formats.armnn.biases import bias_quantization
from netwright.formats.armnn.writing.graph import Data, Graph, Tensor, origins_of
from netwright.formats.armnn.writing.helpers import of_equal_rank, transposed
from netwright.formats.armnn.writing.registry import constant_input, emits, output_info
from netwright.formats.armnn.writing.support import is_per_axis
from netwright.formats.common.conversion import Refusal

_SIDES = {"Z": ("Front", "Back"), "Y": ("Top", "Bottom"), "X": ("Left", "Right")}
_BYTES = {DataType.INT8, DataType.UINT8}


def window_fields(descriptor: L.WindowDescriptor, pads: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """Build a descriptor's fields for a window's layout, strides, dilations and padding."""
    layouts = {"NHWC": "NDHWC", "NCHW": "NCDHW"} if len(pads) == 3 else {}
    fields: dict[str, Any] = {"dataLayout": layouts.get(descriptor.layout, descriptor.layout.value)}
    geometry = zip(list(_SIDES)[-len(pads) :], descriptor.strides, descriptor.dilations, pads, strict=True)
    for axis, stride, dilation, pad in geometry:
        fields |= {f"stride{axis}": stride, f"dilation{axis}": dilation}
        fields |= {f"pad{side}": amount for side, amount in zip(_SIDES[axis], pad, strict=True)}
    return fields


def _parameters(graph: Graph, layer: Layer, per_channel: bool = True) -> tuple[Tensor, Tensor | None]:
    """Return the weights, and any bias with the scale of the sums, by which CpuRef multiplies it."""
    input, weights = graph.read(layer.source()).info, graph.read(layer.source(1))
    types, quantization = {input.data_type, weights.info.data_type}, weights.info.quantization
    is_usual = len(types) == 1 and not is_per_axis(quantization)
    if bool(input.quantization) != bool(quantization) or not (is_usual or (per_channel and types <= _BYTES)):
        raise Refusal(f"it cannot multiply {input} by the weights {weights.info}")
    if (source := layer.sources[2]) is None:
        return weights, None
    if not (input.quantization and quantization):
        return weights, graph.read(source)
    wanted = bias_quantization(input.quantization, quantization, source.info.quantization)
    if source.info.data_type is not DataType.INT32:
        raise Refusal(f"a quantized bias is int32, not {source.info.data_type}")
    if source.info.quantization == wanted:
        return weights, graph.read(source)
    return weights, graph.constant(constant_input(layer, 2).array, wanted, source.layer.name)


def _weighted(
    graph: Graph,
    layer: Layer,
    kind: str,
    tensors: tuple[Tensor, Tensor | Data, Tensor | None],
    fields: dict[str, Any],
    shape: Sequence[int] | None = None,
) -> Tensor:
    """Add a layer from an input, weights and a bias. It holds the last two itself in 20.08, or if given `Data`."""
    input, weights, bias = tensors
    descriptor, infos = fields | {"biasEnabled": bias is not None}, [output_info(layer, shape)]
    if isinstance(weights, Tensor) and not graph.is_old:
        return graph.add_node(kind, [input, weights, *filter(None, [bias])], infos, descriptor=descriptor)[0]
    held = {"weights": weights if isinstance(weights, Data) else _held(weights), "biases": bias and _held(bias)}
    return graph.add_node(kind, [input], infos, descriptor=descriptor, **held)[0]


def _held(tensor: Tensor) -> Data:
    if tensor.data is None:
        raise Refusal("its weights and bias must be constant")
    return tensor.data


def _with_scales_on(axis: int, quantization: Quantization | None) -> Quantization | None:
    return attrs.evolve(quantization, axis=axis) if quantization and quantization.axis is not None else quantization


def _reordered(graph: Graph, weights: Tensor, order: Sequence[int]) -> Tensor:
    """Transpose weights by an `order` that takes the output channels from the first axis to the last."""
    if (data := weights.data) is None:
        return transposed(graph, weights, order)
    quantization = _with_scales_on(len(order) - 1, data.quantization)
    return graph.constant(data.array.transpose(order), quantization, weights.node.name)


@emits(L.Convolution2dDescriptor, L.Convolution3dDescriptor)
def convolution(graph: Graph, layer: Layer, descriptor: L.ConvolutionDescriptor) -> Tensor:
    input, rank = graph.read(layer.source()), descriptor.spatial_rank + 2
    weights, bias = _parameters(graph, layer, per_channel=rank == 4)
    axes = (*descriptor.layout.spatial_axes(rank), descriptor.layout.channel_axis(rank))
    if rank == 4 and descriptor.groups == input.shape[axes[-1]] > 1:
        return _depthwise(graph, layer, _reordered(graph, weights, (axes[-1], *axes[:-1], 0)), bias)
    if descriptor.groups > 1:
        raise Refusal("it has no groups but those of a depthwise convolution")
    pads = descriptor.pads(descriptor.layout.unpack(input.shape)[1], descriptor.layout.unpack(weights.shape)[1])
    if rank == 5:
        weights = _reordered(graph, weights, (*axes, 0))
    return _weighted(graph, layer, f"Convolution{rank - 2}d", (input, weights, bias), window_fields(descriptor, pads))


@emits(L.DepthwiseConvolution2dDescriptor)
def depthwise_convolution(graph: Graph, layer: Layer, _: L.DepthwiseConvolution2dDescriptor) -> Tensor:
    return _depthwise(graph, layer, *_parameters(graph, layer))


def _depthwise(graph: Graph, layer: Layer, weights: Tensor, bias: Tensor | None) -> Tensor:
    input, descriptor, kernel = graph.read(layer.source()), layer.descriptor, weights.shape[1:3]
    assert isinstance(descriptor, L.WindowDescriptor)
    fields = window_fields(descriptor, descriptor.pads(descriptor.layout.unpack(input.shape)[1], kernel))
    stored: Tensor | Data = weights
    if graph.is_old:  # [M, I, H, W], with the scales of the I * M output channels said to be on axis 0
        data, channels = _held(weights), input.shape[descriptor.layout.channel_axis(4)]
        array = data.array.reshape(*kernel, channels, -1).transpose(3, 2, 0, 1)
        stored = Data(array, _with_scales_on(0, data.quantization))
    return _weighted(graph, layer, "DepthwiseConvolution2d", (input, stored, bias), fields)


@emits(L.TransposeConvolution2dDescriptor)
def transpose_convolution(graph: Graph, layer: Layer, descriptor: L.TransposeConvolution2dDescriptor) -> Tensor:
    """Write a TransposeConvolution2d. Files have no output shape, so zeros after the kernel make further positions."""
    input, (weights, bias) = graph.read(layer.source()), _parameters(graph, layer)
    if descriptor.groups > 1 or max(descriptor.dilations) > 1:
        raise Refusal("its transpose convolution has neither groups nor dilations")
    shapes = input.shape, weights.shape, output_info(layer).static_shape
    sizes, kernel, counts = (np.array(descriptor.layout.unpack(shape)[1]) for shape in shapes)
    before = np.array(descriptor.cropped_before(sizes.tolist(), kernel.tolist(), counts.tolist()))
    after = (sizes - 1) * descriptor.strides + kernel - before - counts
    data = _held(weights)
    if after.min() < 0:
        widths: Any = descriptor.layout.pack((0, 0), [(0, max(-each, 0)) for each in after], (0, 0))
        zero = data.quantization.zero_points[0] if data.quantization else 0
        data = Data(np.pad(data.array, widths, constant_values=zero), data.quantization)
    fields = window_fields(descriptor, list(zip(before, after.clip(0), strict=True)))
    batch, *item = output_info(layer).static_shape
    if batch == 1 or not graph.is_old:
        return _weighted(graph, layer, "TransposeConvolution2d", (input, data, bias), fields)
    # 20.08 divides the number of output channels by the size of the batch.
    origins = [(index, 0, 0, 0) for index in range(batch)]
    items = graph.views(input, origins, [(1, *input.shape[1:])] * batch)
    parts = [_weighted(graph, layer, "TransposeConvolution2d", (x, data, bias), fields, (1, *item)) for x in items]
    return graph.add("Concat", parts, output_info(layer), **origins_of(origins))


@emits(L.FullyConnectedDescriptor)
def fully_connected(graph: Graph, layer: Layer, _: L.FullyConnectedDescriptor) -> Tensor:
    input, (weights, bias) = graph.read(layer.source()), _parameters(graph, layer, per_channel=False)
    outputs, features = weights.shape
    rows = int(np.prod(input.shape)) // features
    fields = {"transposeWeightsMatrix": True, "constantWeights": weights.data is not None}
    tensors = graph.reshaped(input, (rows, features)), weights, bias
    return _weighted(graph, layer, "FullyConnected", tensors, fields, (rows, outputs))


@emits(L.BatchMatMulDescriptor)
def batch_matmul(graph: Graph, layer: Layer, descriptor: L.BatchMatMulDescriptor) -> Tensor:
    left, right = graph.read(layer.source(0)), graph.read(layer.source(1))
    if left.info.data_type is not right.info.data_type or is_per_axis(right.info.quantization):
        raise Refusal(f"it cannot multiply {left.info} by {right.info}")
    turns_left, turns_right = descriptor.transpose_left, descriptor.transpose_right
    if len(right.shape) == 1:
        right, turns_right = graph.reshaped(right, (*right.shape, 1)), False
    left, right = of_equal_rank(graph, left, right)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    info = output_info(layer, (*batch, left.shape[-1 if turns_left else -2], right.shape[-2 if turns_right else -1]))
    return graph.add("BatchMatMul", [left, right], info, transposeX=turns_left, transposeY=turns_right)
