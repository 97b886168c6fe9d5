"""Writes the layers that rearrange, join, split, repeat or pad tensors."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, TensorInfo, dims
from netwright.formats.common.conversion import Refusal
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, ints
from netwright.formats.tflite.writing.guards import check_alike, check_nhwc, check_rank, check_type, refuse_unless
from netwright.formats.tflite.writing.limits import BYTES, FLOAT, INDICES, MOVABLE, NARROW, XNNPACK_RANK
from netwright.formats.tflite.writing.operands import given_sizes, real_constant, rescaled
from netwright.formats.tflite.writing.registry import emits

_ANY = (*MOVABLE, DataType.BOOL)
_MIRRORS = {L.PaddingMode.REFLECT: 0, L.PaddingMode.SYMMETRIC: 1}


def _check_moves(layer: Layer, *types: DataType) -> OutputSlot:
    """Return the layer's first input, or refuse its type. Kernels that copy bytes take any quantization."""
    info = layer.source().info
    refuse_unless(info.data_type in types, f"LiteRT's kernel does not take {info.data_type}; cast the tensor")
    return layer.source()


@emits(L.ReshapingDescriptor)
def reshape(graph: Graph, layer: Layer, descriptor: L.ReshapingDescriptor) -> None:
    input, result = layer.source(), layer.output.info
    check_rank(layer.output, 8)
    sizes = [size if isinstance(size, int) else -1 for size in result.shape]
    if sizes.count(-1) + (0 in sizes) <= 1 or result.is_static:
        graph.add("RESHAPE", [input, ints(sizes)], layer.outputs)
    elif isinstance(descriptor, L.SqueezeDescriptor) and descriptor.axes:
        graph.add("SQUEEZE", [input], layer.outputs, squeeze_dims=descriptor.axes)
    elif isinstance(descriptor, L.ExpandDimsDescriptor) and descriptor.axes:
        *first, last = sorted(axis % result.rank for axis in descriptor.axes)
        tensor = graph.tensor(input)
        for axis in first:
            shape = (*tensor.info.shape[:axis], 1, *tensor.info.shape[axis:])
            tensor = graph.compute("EXPAND_DIMS", [tensor, ints(axis)], tensor.info.with_shape(shape))
        graph.add("EXPAND_DIMS", [tensor, ints(last)], layer.outputs)
    elif dims.same_shape(input.info.shape, result.shape):
        graph.copy(input, layer.output)
    elif isinstance(descriptor, L.ReshapeDescriptor) and not descriptor.copy_zeros:
        graph.add("RESHAPE", [input, given_sizes(graph, descriptor.shape, layer.sources[1])], layer.outputs)
    else:
        raise Refusal("several of its sizes vary; fix those of the network's inputs")


@emits(L.TransposeDescriptor)
def transpose(graph: Graph, layer: Layer, descriptor: L.TransposeDescriptor) -> None:
    check_rank(input := _check_moves(layer, *_ANY), 6, 1)
    graph.add("TRANSPOSE", [input, ints(descriptor.permutation)], layer.outputs)


def _rescaled_inputs(graph: Graph, layer: Layer, *, by_kernel: bool = False) -> list[Value]:
    """Return the inputs in the output's quantization, or as they are if the kernel brings them there."""
    result, inputs = layer.output.info, layer.connected_sources
    if any(slot.info.quantization != result.quantization for slot in inputs):
        for slot in inputs:
            check_type(slot, quantized=NARROW)
        check_alike(layer, *inputs)
    else:
        refuse_unless(result.data_type is inputs[0].info.data_type, "LiteRT's kernel keeps the data type")
    return [slot if by_kernel else rescaled(graph, slot, result) for slot in inputs]


@emits(L.OriginsDescriptor)
def concat(graph: Graph, layer: Layer, descriptor: L.OriginsDescriptor) -> None:
    data_type = _check_moves(layer, *_ANY, DataType.UINT32).info.data_type
    refuse_unless(descriptor.axis is not None, "LiteRT joins along one axis")
    check_rank(layer.output, XNNPACK_RANK)
    if data_type is DataType.INT16:
        check_type(layer.output, *NARROW)
    # The uint8 kernel reads scales even where there are none.
    refuse_unless(data_type is not DataType.UINT8 or layer.output.info.quantization, "it joins plain uint8")
    inputs = _rescaled_inputs(graph, layer, by_kernel=data_type is DataType.UINT8)
    graph.add("CONCATENATION", inputs, layer.outputs, axis=descriptor.axis)


@emits(L.StackDescriptor)
def stack(graph: Graph, layer: Layer, descriptor: L.StackDescriptor) -> None:
    _check_moves(layer, *MOVABLE, DataType.UINT32)
    inputs = _rescaled_inputs(graph, layer)
    graph.add("PACK", inputs, layer.outputs, values_count=len(inputs), axis=descriptor.axis)


@emits(L.ViewsDescriptor)
def split(graph: Graph, layer: Layer, descriptor: L.ViewsDescriptor) -> None:
    input, axis, count = _check_moves(layer, *MOVABLE), descriptor.axis, len(layer.outputs)
    if axis is None:
        raise Refusal("LiteRT splits along one axis")
    check_rank(input, XNNPACK_RANK)
    sizes = [slot.info.shape[axis] for slot in layer.outputs]
    if dims.same_shape(tuple(sizes), (sizes[0],) * count) and input.info.data_type is not DataType.INT64:
        graph.add("SPLIT", [ints(axis), input], layer.outputs, num_splits=count)
        return
    stated = [size if isinstance(size, int) else -1 for size in sizes]
    parts = ints(stated) if stated.count(-1) <= 1 else given_sizes(graph, descriptor.sizes, layer.sources[1])
    graph.add("SPLIT_V", [input, parts, ints(axis)], layer.outputs, num_splits=count)


@emits(L.TileDescriptor)
def tile(graph: Graph, layer: Layer, descriptor: L.TileDescriptor) -> None:
    input = _check_moves(layer, *FLOAT, *INDICES, *BYTES, DataType.BOOL)
    check_rank(input, 8, 1)
    graph.add("TILE", [input, given_sizes(graph, descriptor.multiples, layer.sources[1])], layer.outputs)


@emits(L.BroadcastToDescriptor)
def broadcast_to(graph: Graph, layer: Layer, descriptor: L.BroadcastToDescriptor) -> None:
    input, result = layer.source(), layer.output.info
    check_rank(layer.output, 8)
    if result.is_static:
        shape = ints(result.static_shape)
    else:
        shapes = graph.shape(input), given_sizes(graph, descriptor.shape, layer.sources[1])
        shape = graph.compute("BROADCAST_ARGS", shapes, TensorInfo((result.rank,), DataType.INT32))
    graph.add("BROADCAST_TO", [input, shape], layer.outputs)


@emits(L.PadDescriptor)
def pad(graph: Graph, layer: Layer, descriptor: L.PadDescriptor) -> None:
    input, (_, computed, value) = _check_moves(layer, *MOVABLE), layer.sources
    check_rank(input, 5, 1)
    stated: Any = sum(descriptor.pads or (), ()) if computed is None else computed.info.elements
    is_known = stated is not None and all(isinstance(amount, int) for amount in stated)
    refuse_unless(computed is not None or is_known, "its amounts vary")
    refuse_unless(not is_known or min(stated) >= 0, "LiteRT's kernel does not crop")
    pads = ints(np.reshape(stated, (-1, 2))) if is_known else graph.cast(layer.source(1), DataType.INT32)
    source: Value = input
    if stated is None or not all(map(dims.is_nonnegative, stated)):
        source, pads = _cropped(graph, input, pads), graph.compute("MAXIMUM", [pads, ints(0)], pads.info)
    if descriptor.mode is L.PaddingMode.CONSTANT:
        filler: list[Value] = [real_constant(descriptor.value, input.info)] if descriptor.value else []
        if value is not None:
            refuse_unless(value.info.quantization == input.info.quantization, "its value has another scale")
            filler = [value]
        graph.add("PADV2" if filler else "PAD", [source, pads, *filler], layer.outputs)
        return
    refuse_unless(descriptor.mode in _MIRRORS, f"LiteRT does not pad in the mode '{descriptor.mode}'")
    for index, amount in enumerate(stated or ()):
        room = input.info.shape[index // 2] - amount - (descriptor.mode is L.PaddingMode.REFLECT)
        refuse_unless(not amount or not isinstance(room, int) or room >= 0, "LiteRT mirrors only once")
    graph.add("MIRROR_PAD", [source, pads], layer.outputs, mode=_MIRRORS[descriptor.mode])


def _cropped(graph: Graph, input: OutputSlot, pads: Tensor) -> Tensor:
    """Slice off what the negative amounts of padding remove."""
    vector = pads.info.with_shape((input.info.rank,))
    negative = graph.compute("MINIMUM", [pads, ints(0)], pads.info)
    before, after = graph.add("UNPACK", [negative], [Tensor(vector), Tensor(vector)], num=2, axis=1).outputs
    end = graph.compute("ADD", [graph.shape(input), after], vector)
    bounds = [graph.compute("NEG", [before], vector), end, ints([1] * input.info.rank)]
    return graph.compute("STRIDED_SLICE", [input, *bounds], input.info.with_shape([None] * input.info.rank))


@emits(L.SpaceToDepthDescriptor, L.DepthToSpaceDescriptor)
def regroup_depth(graph: Graph, layer: Layer, descriptor: L.SpaceToDepthDescriptor | L.DepthToSpaceDescriptor) -> None:
    check_nhwc(descriptor.layout)
    check_rank(_check_moves(layer, *FLOAT, *INDICES, *BYTES), 4, 4)
    refuse_unless(descriptor.order is L.BlockOrder.DCR, "LiteRT orders the channels as DCR")
    name = "SPACE_TO_DEPTH" if isinstance(descriptor, L.SpaceToDepthDescriptor) else "DEPTH_TO_SPACE"
    graph.add(name, layer.sources, layer.outputs, block_size=descriptor.block_size)


@emits(L.SpaceToBatchNdDescriptor, L.BatchToSpaceNdDescriptor)
def regroup_batch(
    graph: Graph, layer: Layer, descriptor: L.SpaceToBatchNdDescriptor | L.BatchToSpaceNdDescriptor
) -> None:
    check_nhwc(descriptor.layout)
    check_rank(input := layer.source(), 4, 3)
    check_type(input, *MOVABLE)
    if isinstance(descriptor, L.SpaceToBatchNdDescriptor):
        name, margins = "SPACE_TO_BATCH_ND", descriptor.pads
    else:
        name, margins = "BATCH_TO_SPACE_ND", descriptor.crops
    count = input.info.rank - 2
    refuse_unless(len(descriptor.block_shape) <= count, "LiteRT keeps the last axis whole")
    blocks, pairs = (*descriptor.block_shape, 1, 1)[:count], (*margins, (0, 0), (0, 0))[:count]
    graph.add(name, [input, ints(blocks), ints(pairs)], layer.outputs)
