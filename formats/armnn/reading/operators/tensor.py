"""Converts the layers that move, pick, repeat or cast elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, DataType, OutputSlot, require
from netwright.formats.armnn.reading.node import Node, converts
from netwright.formats.armnn.reading.tensors import data_type_of, is_fixed, quantization_of, shape_of
from netwright.formats.common.conversion import Refusal

_SCATTERING = {"Update": "update", "Add": "add", "Sub": "subtract", "Max": "maximum", "Min": "minimum"}


def _pairs(flat: Array) -> Any:
    require(len(flat) % 2 == 0, f"{flat.tolist()} is not a list of (before, after) pairs")
    return [tuple(pair) for pair in flat.reshape(-1, 2).tolist()]


def _rows(vectors: Sequence[Any]) -> list[list[int]]:
    return [vector.data.tolist() for vector in vectors]


@converts("Reshape")
def reshape(node: Node) -> OutputSlot:
    return L.reshape(node.input(), node.descriptor.targetShape.view(np.int32).tolist())


@converts("Transpose", "Permute")
def transpose(node: Node) -> OutputSlot:
    mappings = node.descriptor.dimMappings.tolist()
    require(sorted(mappings) == list(range(len(mappings))), f"{mappings} is not a permutation")
    return L.transpose(node.input(), np.argsort(mappings) if node.entry.kind == "Permute" else mappings)


@converts("Concat", "Merger")
def concat(node: Node) -> OutputSlot:
    """Join the inputs at their origins.

    Where these merely follow one axis, naming that axis lets the other sizes vary.
    """
    inputs, origins = node.inputs(), _rows(node.descriptor.viewOrigins)
    axes = {axis for origin in origins for axis, start in enumerate(origin) if start} or {node.descriptor.concatAxis}
    if len(axes) == 1 and len(origins) == len(inputs) and max(axes) < node.input().info.rank:
        (axis,) = axes
        sizes = [slot.info.shape[axis] for slot in inputs[:-1]]
        steps = np.diff([0, *(origin[axis] for origin in origins)]).tolist()
        if steps == [0, *sizes] or not all(isinstance(size, int) for size in sizes):
            return L.concat(inputs, axis, requantize=node.requantize)
    return L.concat(inputs, origins=origins, requantize=node.requantize)


@converts("Splitter")
def splitter(node: Node) -> Sequence[OutputSlot]:
    return L.splitter(node.input(), _rows(node.descriptor.origins.viewOrigins), _rows(node.descriptor.viewSizes))


@converts("Stack")
def stack(node: Node) -> OutputSlot:
    return L.stack(node.inputs(), node.descriptor.axis, requantize=node.requantize)


@converts("Pad")
def pad(node: Node) -> OutputSlot:
    """Pad a tensor. For integers the value is the stored one, cut to a whole number."""
    input, descriptor = node.input(), node.descriptor
    value = descriptor.padValue if descriptor.paddingMode == "Constant" else 0.0
    if input.info.data_type.is_integer:
        value = float(np.clip(np.trunc(value), *input.info.data_type.integer_range))
    if quantization := input.info.quantization:
        if (output := quantization_of(node.entry.infos[0])) and output != quantization:
            input, quantization = L.quantize(input, output), output
        value = (value - quantization.zero_point) * quantization.scale
    return L.pad(input, _pairs(descriptor.padList), mode=descriptor.paddingMode.lower(), value=value)


@converts("Slice")
def slice_(node: Node) -> OutputSlot:
    begin, size = node.descriptor.begin.astype(np.int64), node.descriptor.size
    result = L.strided_slice(node.input(), begin.tolist(), (begin + size).tolist())
    fits = all(not isinstance(got, int) or got == wanted for got, wanted in zip(result.info.shape, size, strict=True))
    require(fits, f"{size.tolist()} elements from {begin.tolist()} do not lie inside {node.input().info}")
    return result


@converts("StridedSlice")
def strided_slice(node: Node) -> OutputSlot:
    """Slice as Arm NN does: never from outside an axis, and with no effect of the ellipsis and new-axis masks."""
    input, descriptor = node.input(), node.descriptor
    starts = zip(descriptor.begin.tolist(), input.info.shape, strict=False)
    used = (1 << len(descriptor.begin)) - 1
    return L.strided_slice(
        input,
        [min(max(start, -size), size - 1) if isinstance(size, int) else start for start, size in starts],
        descriptor.end.tolist(),
        descriptor.stride.tolist(),
        begin_mask=descriptor.beginMask & used,
        end_mask=descriptor.endMask & used,
        shrink_axis_mask=descriptor.shrinkAxisMask & used,
    )


@converts("SpaceToDepth", "DepthToSpace")
def depth_blocks(node: Node) -> OutputSlot:
    build = L.space_to_depth if node.entry.kind == "SpaceToDepth" else L.depth_to_space
    return build(node.input(), node.descriptor.blockSize, layout=node.layout)


@converts("SpaceToBatchNd")
def space_to_batch(node: Node) -> OutputSlot:
    block, pads = node.descriptor.blockShape.tolist(), _pairs(node.descriptor.padList)
    return L.space_to_batch_nd(node.input(), block, pads, layout=node.layout)


@converts("BatchToSpaceNd")
def batch_to_space(node: Node) -> OutputSlot:
    block, crops = node.descriptor.blockShape.tolist(), _pairs(node.descriptor.crops)
    return L.batch_to_space_nd(node.input(), block, crops, layout=node.layout)


@converts("ChannelShuffle")
def channel_shuffle(node: Node) -> OutputSlot:
    return L.channel_shuffle(node.input(), node.descriptor.numGroups, node.descriptor.axis)


@converts("Gather")
def gather(node: Node) -> OutputSlot:
    """Gather along the stated axis, or 0 in the first files with this layer, which had no descriptor for it."""
    return L.gather(node.input(0), node.input(1), node.descriptor.axis if node.entry.record.has("descriptor") else 0)


@converts("GatherNd")
def gather_nd(node: Node) -> OutputSlot:
    return L.gather_nd(node.input(0), node.input(1))


@converts("ScatterNd")
def scatter_nd(node: Node) -> OutputSlot:
    descriptor = node.descriptor
    if descriptor.m_AxisEnabled:
        raise Refusal("it scatters along an axis, which Arm NN names but does not compute")
    data = node.input(0) if descriptor.m_InputEnabled else _filled(node, 0.0)
    requantize = node.requantize if descriptor.m_InputEnabled else None
    return L.scatter_nd(
        data, node.input(1), node.input(2), function=_SCATTERING[descriptor.m_Function], requantize=requantize
    )


@converts("ReverseV2")
def reverse(node: Node) -> OutputSlot:
    return L.reverse(node.input(0), node.input(1))


@converts("Tile")
def tile(node: Node) -> OutputSlot:
    return L.tile(node.input(), node.descriptor.m_Multiples.tolist())


@converts("Fill")
def fill(node: Node) -> OutputSlot:
    return _filled(node, node.descriptor.value)


def _filled(node: Node, value: float) -> OutputSlot:
    """Make a tensor of one value.

    As in Arm NN, the output slot's shape counts rather than the sizes in input 0, unless it is open.
    """
    declared = node.entry.infos[0]
    data_type, quantization = data_type_of(declared), quantization_of(declared)
    sizes = (
        node.constant(ConstTensor(np.array(shape_of(declared), int)), "shape") if is_fixed(declared) else node.input()
    )
    if quantization:
        return L.quantize(L.fill(sizes, np.float32(value)), quantization, data_type)
    return L.fill(sizes, np.array(value).astype(data_type.numpy))


@converts("Shape", "Rank")
def shape(node: Node) -> OutputSlot:
    return (L.shape_of if node.entry.kind == "Shape" else L.rank_of)(node.input(), DataType.INT32)


@converts("Cast")
def cast(node: Node) -> OutputSlot:
    """Cast the stored values. Scales play no part on either side."""
    input = node.input()
    return L.cast(L.reinterpret(input) if input.info.quantization else input, data_type_of(node.entry.infos[0]))
