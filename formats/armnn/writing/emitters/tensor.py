"""Writes the layers that move, cut, join or repeat elements, and StandIns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.armnn.writing.graph import Graph, Tensor, origins_of
from netwright.formats.armnn.writing.helpers import IMAGE_RANK, sliced, stacked, taken, transposed
from netwright.formats.armnn.writing.registry import constant_input, emits, output_info, require_parameters
from netwright.formats.armnn.writing.support import is_per_axis, takes
from netwright.formats.common.conversion import Refusal
from netwright.layers.sizes import positions_taken
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


@emits(L.ReshapeDescriptor, L.FlattenDescriptor, L.SqueezeDescriptor, L.ExpandDimsDescriptor)
def reshape(graph: Graph, layer: Layer, _: L.ReshapingDescriptor) -> Tensor:
    require_parameters(layer)
    return graph.reshaped(graph.read(layer.source()), output_info(layer).static_shape)


@emits(L.TransposeDescriptor)
def transpose(graph: Graph, layer: Layer, descriptor: L.TransposeDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if is_per_axis(input.info.quantization):
        raise Refusal(f"only weights and biases can be quantized like {input.info}")
    return transposed(graph, input, descriptor.permutation)


@emits(L.OriginsDescriptor)
def concat(graph: Graph, layer: Layer, descriptor: L.OriginsDescriptor) -> Tensor:
    info, sources = output_info(layer), [slot for slot in layer.connected_sources if slot.info.size]
    inputs = [graph.read(slot) for slot in sources]
    views = descriptor.views([slot.info.static_shape for slot in layer.connected_sources])
    origins: Any = [origin for origin, shape in views if all(shape)]
    return graph.add("Concat", inputs, info, **origins_of(origins, (descriptor.axis or 0) % info.rank))


@emits(L.ViewsDescriptor)
def splitter(graph: Graph, layer: Layer, descriptor: L.ViewsDescriptor) -> Sequence[Tensor]:
    input = graph.read(layer.source())
    views: Any = descriptor.views_of(input.shape, [slot.info.static_shape for slot in layer.outputs])
    may_overlap = descriptor.axis is None  # CpuRef then leaves parts of some views unwritten
    if takes(graph.release, "Splitter", input.info.data_type) and not may_overlap:
        return graph.views(input, *zip(*views, strict=True))
    return [sliced(graph, input, [range(a, a + n) for a, n in zip(*view, strict=True)]) for view in views]


@emits(L.StackDescriptor)
def stack(graph: Graph, layer: Layer, descriptor: L.StackDescriptor) -> Tensor:
    info, inputs = output_info(layer), [graph.read(slot) for slot in layer.connected_sources]
    if info.rank == 1 or any(each.info.quantization != info.quantization for each in inputs):
        raise Refusal("its Stack takes no scalars, and does not requantize")
    return stacked(graph, inputs, descriptor.axis % info.rank, info)


@emits(L.StridedSliceDescriptor)
def strided_slice(graph: Graph, layer: Layer, descriptor: L.StridedSliceDescriptor) -> Tensor:
    require_parameters(layer)
    input = graph.read(layer.source())
    index = descriptor.index(input.shape, None, None, None, None)
    return sliced(graph, input, positions_taken(input.shape, index))


@emits(L.ReverseDescriptor)
def reverse(graph: Graph, layer: Layer, descriptor: L.ReverseDescriptor) -> Tensor:
    input = graph.read(layer.source())
    given = constant_input(layer, "axes").array.tolist() if descriptor.axes is None else descriptor.axes
    axes = sorted(axis % len(input.shape) for axis in given)
    if graph.is_old or not axes or len(input.shape) > IMAGE_RANK:
        return sliced(graph, input, [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(input.shape)])
    return graph.add("ReverseV2", [input, graph.constant(np.array(axes, np.int32))], input.info)


@emits(L.TileDescriptor, L.BroadcastToDescriptor)
def tile(graph: Graph, layer: Layer, _: L.TileDescriptor | L.BroadcastToDescriptor) -> Tensor:
    input, info = graph.read(layer.source()), output_info(layer)
    input = graph.reshaped(input, (1,) * (info.rank - len(input.shape)) + input.shape)
    sizes = list(zip(input.shape, info.static_shape, strict=True))
    if graph.is_old or info.rank > IMAGE_RANK or input.shape == info.shape:
        return taken(graph, input, [np.arange(new) % old for old, new in sizes])
    return graph.add("Tile", [input], info, m_Multiples=[new // old for old, new in sizes])


@emits(L.PadDescriptor)
def pad(graph: Graph, layer: Layer, descriptor: L.PadDescriptor) -> Tensor:
    require_parameters(layer)
    input, info, mode = graph.read(layer.source()), output_info(layer), descriptor.mode
    amounts = np.array(descriptor.pads or [(0, 0)], np.int64)
    crops, pads = (-amounts).clip(0).tolist(), amounts.clip(0)
    kept = [range(before, size - after) for size, (before, after) in zip(input.shape, crops, strict=True)]
    if not all(kept):
        raise Refusal("it crops a whole axis away, and tensors are never empty")
    input = sliced(graph, input, kept)
    if not pads.any():
        return input
    if mode is not L.PaddingMode.CONSTANT:
        fits = mode in ("reflect", "symmetric") and (pads.max(axis=1) < input.shape).all()
        if fits and not graph.is_old and info.rank <= IMAGE_RANK and takes(graph.release, "Pad", info.data_type):
            return graph.add("Pad", [input], info, padList=pads, paddingMode=mode.capitalize())
        name: Any = mode.value
        positions = [np.pad(np.arange(n), pair, name) for n, pair in zip(input.shape, pads, strict=True)]
        return taken(graph, input, positions)
    if info.rank > IMAGE_RANK:
        raise Refusal(f"it pads at most {IMAGE_RANK} axes")
    value = descriptor.value
    if quantization := info.quantization:
        steps = float(np.float32(value) / np.float32(quantization.scale))
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        value = np.clip(rounded + quantization.zero_point, *info.data_type.integer_range)
    return graph.add("Pad", [input], info, padList=pads, padValue=value)


@emits(L.SpaceToDepthDescriptor, L.DepthToSpaceDescriptor)
def depth_blocks(graph: Graph, layer: Layer, descriptor: L.SpaceToDepthDescriptor | L.DepthToSpaceDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if descriptor.order is not L.BlockOrder.DCR or len(input.shape) != IMAGE_RANK:
        return _regrouped(graph, input, descriptor)
    fields = {"blockSize": descriptor.block_size, "dataLayout": descriptor.layout.value}
    return graph.add(layer.type_name, [input], output_info(layer), **fields)


@emits(L.SpaceToBatchNdDescriptor, L.BatchToSpaceNdDescriptor)
def batch_blocks(
    graph: Graph, layer: Layer, descriptor: L.SpaceToBatchNdDescriptor | L.BatchToSpaceNdDescriptor
) -> Tensor:
    input, info = graph.read(layer.source()), output_info(layer)
    if info.rank != IMAGE_RANK or len(descriptor.block_shape) != 2:
        raise Refusal("its blocks have two axes")
    to_batch = isinstance(descriptor, L.SpaceToBatchNdDescriptor)
    margins = descriptor.pads if isinstance(descriptor, L.SpaceToBatchNdDescriptor) else descriptor.crops
    fields = {"blockShape": descriptor.block_shape, "padList" if to_batch else "crops": margins or [(0, 0)] * 2}
    return graph.add(layer.type_name, [input], info, dataLayout=descriptor.layout.value, **fields)


@emits(L.ChannelShuffleDescriptor)
def channel_shuffle(graph: Graph, layer: Layer, descriptor: L.ChannelShuffleDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if graph.is_old or len(input.shape) > IMAGE_RANK:
        return _regrouped(graph, input, descriptor)
    axis = descriptor.axis % len(input.shape)
    return graph.add("ChannelShuffle", [input], input.info, axis=axis, numGroups=descriptor.groups)


def _regrouped(graph: Graph, input: Tensor, descriptor: RegroupingDescriptor) -> Tensor:
    """Write a regrouping as transposes. Unlike the layer's expansion, they never make more than five axes."""
    steps: Any = descriptor.regrouping(input.info)
    return transposed(graph, input, steps.permutation, steps.factors)


@emits(L.FillDescriptor)
def fill(graph: Graph, layer: Layer, _: L.FillDescriptor) -> Tensor:
    """Write a Fill, or a constant for integers and for 20.08, which fills with 1 whatever the file says."""
    info, value = output_info(layer), constant_input(layer, "value").array.reshape(())
    if graph.is_old or not info.data_type.is_float:
        return graph.constant(np.broadcast_to(value, info.static_shape), info.quantization, layer.name)
    return graph.add("Fill", [graph.constant(np.array(info.shape, np.int32))], info, value=value)


@emits(L.ShapeDescriptor, L.RankDescriptor)
def measure(graph: Graph, layer: Layer, descriptor: L.ShapeDescriptor | L.RankDescriptor) -> Tensor:
    """Write a Shape or a Rank. A layer that is refused here is folded into a constant."""
    shape, info = layer.source().info.shape, layer.output.info
    if info.data_type is not DataType.INT32 or not shape or descriptor.measure(shape) not in (shape, len(shape)):
        raise Refusal("it measures all the axes of a tensor, in int32")
    return graph.add_node(layer.type_name, [graph.read(layer.source())], [info])[0]


@emits(L.StandInDescriptor)
def stand_in(graph: Graph, layer: Layer, descriptor: L.StandInDescriptor) -> Sequence[Tensor]:
    """Write Arm NN's StandIn, which is only a name that a custom backend recognizes."""
    has_more = descriptor.attributes or descriptor.tensors or descriptor.networks or descriptor.refusal
    if has_more or descriptor.source_format not in ("", ".armnn") or descriptor.operator != layer.name:
        raise Refusal(f"its StandIn keeps only the layer's name, so {descriptor.operator!r} would be lost")
    inputs = [graph.read(slot) for slot in layer.connected_sources]
    counts = {"numInputs": len(inputs), "numOutputs": len(layer.outputs)}
    return graph.add_node("StandIn", inputs, [slot.info for slot in layer.outputs], descriptor=counts)
