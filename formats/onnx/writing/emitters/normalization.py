"""Writes the normalizations, Softmax and LogSoftmax."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.emitters.activation import scaled
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.formats.onnx.writing.windows import channels_first, flat, in_layout
from netwright.layers.checks import axes_of, axis_of


def _per_channel(graph: Graph, value: Value | None, default: float, x: Value) -> Value:
    """Give a parameter, or else `default`, one number for each channel of `x`, in the type of `x`."""
    channels = x.info.shape[1]
    if value and value.info.shape == (channels,):
        return graph.cast(value, x.data_type)
    if isinstance(channels, int) and (value is None or value.constant is not None):
        return graph.constant(np.full(channels, default if value is None else value.constant), x.data_type)
    given = graph.cast(value, x.data_type) if value else graph.constant(default, x.data_type)
    return graph.op("Expand", given, graph.shape(x, [1]))


def _affine(graph: Graph, y: Value, scale: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """Compute `y * scale + bias`, where a vector of either is followed by `trailing` axes."""
    for op_type, operand in (("Mul", scale), ("Add", bias)):
        if operand:
            shaped = graph.unsqueeze(operand, range(1, trailing + 1)) if operand.info.rank else operand
            y = graph.op(op_type, y, graph.cast(shaped, y.data_type))
    return y


def _standardized(graph: Graph, x: Value, axes: Sequence[int], epsilon: float, centered: bool = True) -> Value:
    """Compute (x - mean) / sqrt(variance + epsilon), in the form that runtimes recognize and fuse."""
    op, x = graph.op, graph.widened(x)
    if centered:
        x = op("Sub", x, graph.reduce("ReduceMean", x, axes, keep_dims=True))
    mean_square = graph.reduce("ReduceMean", op("Pow", x, 2), axes, keep_dims=True)
    return op("Div", x, op("Sqrt", op("Add", mean_square, epsilon)))


@emits(L.BatchNormalizationDescriptor)
def batch_normalization(graph: Graph, descriptor: L.BatchNormalizationDescriptor, input: Value, *rest: Value) -> Value:
    x = channels_first(graph, input, descriptor.layout)
    if any(each.data_type is not x.data_type for each in rest):
        x = graph.widened(x)
    mean, variance, beta, gamma = (_per_channel(graph, each, 0, x) for each in rest)
    y = graph.op("BatchNormalization", x, gamma, beta, mean, variance, epsilon=float(descriptor.epsilon))
    return in_layout(graph, graph.cast(y, input.data_type), descriptor.layout)


@emits(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor)
def softmax(graph: Graph, descriptor: L.SoftmaxDescriptor | L.LogSoftmaxDescriptor, input: Value) -> Value:
    rank, axis = input.info.rank, axis_of(descriptor.axis, input.info.rank)
    x = input if descriptor.beta == 1 else scaled(graph, graph.widened(input), descriptor.beta)
    order = list(range(rank))
    # Before opset 13 the operator takes `axis` and all after it together.
    if graph.opset < 13 and any(size != 1 for size in input.info.shape[axis + 1 :]):
        order[axis], order[-1], axis = rank - 1, axis, rank - 1
    y = graph.op(descriptor.type_name, graph.transpose(x, order), axis=axis)
    return graph.cast(graph.transpose(y, order), input.data_type)


@emits(L.LayerNormalizationDescriptor, L.RmsNormalizationDescriptor)
def layer_normalization(
    graph: Graph,
    descriptor: L.LayerNormalizationDescriptor | L.RmsNormalizationDescriptor,
    input: Value,
    scale: Value | None,
    bias: Value | None,
) -> Value:
    centered, rank = isinstance(descriptor, L.LayerNormalizationDescriptor), input.info.rank
    axes, epsilon = sorted(axes_of(descriptor.axes, rank)), float(descriptor.epsilon)
    is_trailing = bool(axes) and axes == list(range(axes[0], rank)) and input.data_type is not DataType.FLOAT64
    if not is_trailing or graph.opset < (17 if centered else 23):
        y = _standardized(graph, input, axes, epsilon, centered)
        return graph.cast(_affine(graph, y, scale, bias), input.data_type)

    def fits(operand: Value | None) -> Value | None:
        is_whole = operand and operand.info.shape == input.info.shape[axes[0] :]
        return operand if operand and is_whole and operand.data_type is input.data_type else None

    own_scale = fits(scale)
    own_bias = fits(bias) if centered and own_scale is scale else None
    gain = own_scale or graph.op("Expand", graph.constant(1, input.data_type), graph.shape(input, axes))
    op_type = "LayerNormalization" if centered else "RMSNormalization"
    y = graph.op(op_type, input, gain, own_bias, axis=axes[0] - rank, epsilon=epsilon)
    return _affine(graph, y, None if own_scale else scale, None if own_bias else bias)


@emits(L.InstanceNormalizationDescriptor, L.GroupNormalizationDescriptor)
def instance_normalization(
    graph: Graph,
    descriptor: L.InstanceNormalizationDescriptor | L.GroupNormalizationDescriptor,
    input: Value,
    scale: Value | None,
    bias: Value | None,
) -> Value:
    x, rank = channels_first(graph, input, descriptor.layout), input.info.rank
    groups = descriptor.groups if isinstance(descriptor, L.GroupNormalizationDescriptor) else None
    is_usual, epsilon = rank > 2 and x.data_type is not DataType.FLOAT64, float(descriptor.epsilon)
    if is_usual and (groups is None or graph.opset >= 21):
        op_type, operands = descriptor.type_name, (_per_channel(graph, scale, 1, x), _per_channel(graph, bias, 0, x))
        return in_layout(graph, graph.op(op_type, x, *operands, epsilon=epsilon, num_groups=groups), descriptor.layout)
    if groups is None:
        y = _standardized(graph, x, range(2, rank), epsilon)
    else:
        rows = graph.op("Reshape", graph.widened(x), graph.integers([0, groups, -1]))
        if is_usual:
            neutral = np.ones(groups, np.float32), np.zeros(groups, np.float32)
            rows = graph.op("InstanceNormalization", rows, *neutral, epsilon=epsilon)
        else:
            rows = _standardized(graph, rows, [2], epsilon)
        y = graph.reshape(rows, graph.shape(x))
    return in_layout(graph, graph.cast(_affine(graph, y, scale, bias, rank - 2), input.data_type), descriptor.layout)


@emits(L.L2NormalizationDescriptor)
def l2_normalization(graph: Graph, descriptor: L.L2NormalizationDescriptor, input: Value) -> Value:
    op, x, axis = graph.op, graph.widened(input), axis_of(descriptor.axis, input.info.rank)
    if not descriptor.epsilon:
        return graph.cast(op("LpNormalization", x, axis=axis, p=2), input.data_type)
    length = graph.clip(graph.reduce("ReduceL2", x, [axis], keep_dims=True), math.sqrt(descriptor.epsilon), math.inf)
    return graph.cast(op("Div", x, length), input.data_type)


@emits(L.NormalizationDescriptor)
def local_response_normalization(graph: Graph, descriptor: L.NormalizationDescriptor, input: Value) -> Value:
    op, x, size, rank = graph.op, channels_first(graph, input, descriptor.layout), descriptor.size, input.info.rank
    alpha, beta, k = map(float, (descriptor.alpha, descriptor.beta, descriptor.k))
    is_across = descriptor.channel is L.NormalizationAlgorithmChannel.ACROSS
    # ONNX Runtime takes no other.
    if is_across and rank == 4 and size % 2 and min(alpha, beta) > 0 and x.data_type is not DataType.FLOAT64:
        return in_layout(graph, op("LRN", x, size=size, alpha=alpha * size, beta=beta, bias=k), descriptor.layout)
    x = graph.widened(x)
    sums = op("Mul", x, x)
    for axis in [1] if is_across else range(2, rank):
        pads = flat([((size - 1) // 2, size // 2) if each == axis else (0, 0) for each in range(rank)])
        padded = graph.pad(sums, pads)
        shifted = [graph.slice(padded, [step], [step + 1 - size or 2**62], [axis]) for step in range(size)]
        sums = functools.reduce(lambda a, b: op("Add", a, b), shifted)
    y = op("Mul", x, op("Pow", op("Add", op("Mul", sums, alpha), k), -beta))
    return in_layout(graph, graph.cast(y, input.data_type), descriptor.layout)
