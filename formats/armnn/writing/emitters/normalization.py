"""Writes Softmax and the normalizations. Most of Arm NN's take images only."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, Quantization
from netwright.formats.armnn.writing.graph import Graph, Tensor
from netwright.formats.armnn.writing.helpers import IMAGE_RANK, around, combined, transposed
from netwright.formats.armnn.writing.registry import constant_input, emits, output_info
from netwright.formats.common.conversion import Refusal


@emits(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor)
def softmax(graph: Graph, layer: Layer, descriptor: L.SoftmaxDescriptor | L.LogSoftmaxDescriptor) -> Tensor:
    input, info, kind = graph.read(layer.source()), output_info(layer), layer.type_name
    if info.data_type is DataType.UINT8 and info.quantization != Quantization(1 / 256):
        raise Refusal("its Optimize gives a uint8 Softmax the scale 1 / 256 and the zero point 0")
    beta, axis, last = descriptor.beta, descriptor.axis % info.rank, info.rank - 1
    if beta < 0:  # CpuRef subtracts the largest input, which must then give the largest exponent
        if info.quantization:
            raise Refusal("its Softmax overflows with a negative beta")
        input, beta = combined(graph, "Mul", input, -1), -beta
    if axis == last or not (graph.is_old and kind == "Softmax"):
        return graph.add(kind, [input], info, beta=beta, axis=-1 if axis == last else axis)
    swap = [{axis: last, last: axis}.get(each, each) for each in range(info.rank)]
    input = transposed(graph, input, swap)
    return transposed(graph, graph.add(kind, [input], info.with_shape(input.shape), beta=beta), swap)


def _as_image(graph: Graph, layer: Layer, layout: L.DataLayout) -> Tensor:
    """Return the first input with four axes, its spatial ones merged into the height if there are not two."""
    input = graph.read(layer.source())
    if len(input.shape) == IMAGE_RANK:
        return input
    batch, sizes, channels = layout.unpack(input.shape)
    return graph.reshaped(input, layout.pack(batch, (math.prod(sizes), 1), channels))


@emits(L.BatchNormalizationDescriptor)
def batch_normalization(graph: Graph, layer: Layer, descriptor: L.BatchNormalizationDescriptor) -> Tensor:
    input = _as_image(graph, layer, descriptor.layout)
    held = {name: constant_input(layer, name) for name in ("mean", "variance", "beta", "gamma")}
    if input.info.quantization or any(data.array.dtype != input.info.data_type.numpy for data in held.values()):
        raise Refusal("its input and its parameters must have one floating-point type")
    fields = {"eps": descriptor.epsilon, "dataLayout": descriptor.layout.value}
    return graph.add_node("BatchNormalization", [input], [input.info], descriptor=fields, **held)[0]


@emits(L.InstanceNormalizationDescriptor)
def instance_normalization(graph: Graph, layer: Layer, descriptor: L.InstanceNormalizationDescriptor) -> Tensor:
    """Write an InstanceNormalization. Arm NN's gamma and beta are two numbers, so any others are applied afterwards."""
    input, layout, (_, scale, bias) = _as_image(graph, layer, descriptor.layout), descriptor.layout, layer.sources
    given = {name: slot for name, slot in (("gamma", scale), ("beta", bias)) if slot is not None}
    if any(slot.info.data_type is not input.info.data_type for slot in given.values()):
        raise Refusal("its input, scale and bias must have one type")
    numbers = {name: s.constant.item() for name, s in given.items() if s.constant is not None and s.constant.size == 1}
    later = given if len(numbers) < len(given) else {}
    fields = {"gamma": 1.0, "eps": descriptor.epsilon, "dataLayout": layout.value} | ({} if later else numbers)
    result = graph.add("InstanceNormalization", [input], input.info, **fields)
    for name, slot in later.items():
        factor = graph.read(slot)
        factor = graph.reshaped(factor, layout.pack(1, (1, 1), factor.shape[0]))
        result = combined(graph, "Mul" if name == "gamma" else "Add", result, factor)
    return result


@emits(L.L2NormalizationDescriptor)
def l2_normalization(graph: Graph, layer: Layer, descriptor: L.L2NormalizationDescriptor) -> Tensor:
    input = graph.read(layer.source())
    rank, axis = len(input.shape), descriptor.axis % len(input.shape)
    is_last = axis == rank - 1 and rank <= IMAGE_RANK
    if not is_last and (rank, axis) != (IMAGE_RANK, 1):
        input = graph.reshaped(input, (*around(input.shape, axis), 1))
    epsilon = descriptor.epsilon or np.finfo(np.float32).smallest_subnormal  # so that zeros stay zeros
    info = output_info(layer, input.shape)
    return graph.add("L2Normalization", [input], info, eps=epsilon, dataLayout="NHWC" if is_last else "NCHW")


@emits(L.NormalizationDescriptor)
def local_response_normalization(graph: Graph, layer: Layer, descriptor: L.NormalizationDescriptor) -> Tensor:
    layout, is_within = descriptor.layout, descriptor.channel == "within"
    input = _as_image(graph, layer, layout)
    if descriptor.size % 2 == 0 or (is_within and layer.source().info.rank > IMAGE_RANK):
        raise Refusal("its window has an odd size and at most two axes")
    if input.info.quantization:
        raise Refusal("its CpuRef miscalculates a quantized Normalization")
    used = L.DataLayout.NCHW if is_within else layout  # CpuRef takes no other for a window within a channel
    input = transposed(graph, input, layout.permutation_to(used, IMAGE_RANK))
    result = graph.add(
        "Normalization",
        [input],
        output_info(layer, input.shape),
        normChannelType=descriptor.channel.capitalize(),
        normSize=descriptor.size,
        alpha=descriptor.alpha,
        beta=descriptor.beta,
        k=descriptor.k,
        dataLayout=used.value,
    )
    return transposed(graph, result, used.permutation_to(layout, IMAGE_RANK))
