"""Follows channels from the weighted sums that make them to those that read them.

A handler follows a layer only if each output channel depends on no other channel of its inputs. That is why a channel
whose outgoing weights are zero has no effect. The channels of any input that no handler takes are pinned.
"""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import (
    Array,
    BaseDescriptor,
    Dim,
    INetwork,
    InputSlot,
    Layer,
    OutputSlot,
    Shape,
    Trait,
    WeightedSum,
    dims,
)
from netwright.strategies.layout.commutation import commuted, is_elementwise
from netwright.strategies.pruning.coupling import Channels, Count, Coupling, Weights, source_of
from netwright.strategies.toolkit.visitor import Visitor, visit


class ChannelTracer(Visitor):
    """Finds the `Coupling` of a network. A handler returns the channels of the layer's outputs, if it has any."""

    def start_strategy(self, network: INetwork) -> None:
        self.found = Coupling()
        self._constants: set[OutputSlot] = set()
        """Constants, and what is made of them in ways that `cutting` can undo."""
        self._taken: set[InputSlot] = set()

    def execute_strategy(self, layer: Layer, *_: Any, **__: Any) -> None:
        if self._is_constant(layer):
            self._constants.add(layer.output)
            return
        is_plain = Trait.STATEFUL not in layer.descriptor.traits and not layer.bodies
        is_typed = all(tensor.info.is_declared for tensor in [*layer.connected_sources, *layer.outputs])
        results = self.handler_of(layer)(layer) if is_plain and is_typed else None
        if isinstance(results, Channels):
            results = [results] * len(layer.outputs)
        for output, result in zip(layer.outputs, results or (), strict=False):
            self.found.channels[output] = result
            if len(result.ids) == 1:
                self._pin(result.ids, f"{layer} would be left with no channels")
        cause = "needs them all, or pruning cannot follow them through it" if layer.computes else "would change"
        for slot in layer.inputs:
            if slot not in self._taken and (channels := self._at(slot)):
                self._pin(channels.ids, f"{layer} {cause}")

    def finish_strategy(self) -> Coupling:
        return self.found

    def default(self, layer: Layer) -> Channels | None:
        """Go by what the layer declares."""
        if weighted := layer.descriptor.weighted_sum:
            return self._weighted_sum(layer, weighted, layer.inputs[0], weighted.channel_axis)
        if is_elementwise(layer) and layer.outputs:
            return self._broadcast(list(layer.inputs), layer.outputs[0].info.shape)
        return self._beside_axes(layer)

    @visit(L.BatchMatMulDescriptor)
    def matmul(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        left, right = layer.inputs
        left_depth, right_depth = -2 if descriptor.transpose_left else -1, -1 if descriptor.transpose_right else -2
        if right.source in self._constants and layer.source(1).info.rank > 1:
            # -3 - axis is the other of the last two.
            facts = WeightedSum(output_axis=-3 - right_depth, input_axis=right_depth, weights="right", bias=None)
            return self._weighted_sum(layer, facts, left, left_depth)
        if left.source in self._constants and min(each.info.rank for each in layer.connected_sources) > 1:
            facts = WeightedSum(
                output_axis=-3 - left_depth, input_axis=left_depth, channel_axis=-2, weights="left", bias=None
            )
            return self._weighted_sum(layer, facts, right, right_depth)
        return None

    @visit(L.PoolingDescriptor, L.BatchNormalizationDescriptor, L.InstanceNormalizationDescriptor)
    @visit(L.SpaceToBatchNdDescriptor, L.BatchToSpaceNdDescriptor, L.GroupNormalizationDescriptor)
    def per_channel(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        data, *parameters = layer.inputs
        if not (channels := self._at(data)) or channels.axis != descriptor.layout.channel_axis(layer.output.info.rank):
            return None
        if groups := getattr(descriptor, "groups", None):  # a group shares its statistics, so it goes only as a whole
            self._count(layer, "groups", 0, self._in_blocks(layer, channels.ids, groups, len(channels.ids) // groups))
        for slot in parameters:
            self._tie(slot, -1, channels.ids)
        return self._take(data)

    @visit(L.OriginsDescriptor)
    def concat(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        if descriptor.axis is None or not (first := next(filter(None, map(self._at, layer.inputs)), None)):
            return None
        axis, shape = first.axis, layer.output.info.shape
        if axis != descriptor.axis % len(shape):
            return self._broadcast(list(layer.inputs), shape)
        if not all(isinstance(source.info.shape[axis], int) for source in layer.connected_sources):
            return None
        return Channels(axis, np.concatenate([self._ids(slot, axis) for slot in layer.inputs]))

    @visit(L.ViewsDescriptor)
    def split(self, layer: Layer) -> Channels | list[Channels] | None:
        descriptor: Any = layer.descriptor
        if descriptor.axis is None or not (channels := self._at(layer.inputs[0])):
            return None
        if channels.axis != descriptor.axis % layer.source().info.rank:
            return self._take(layer.inputs[0])
        sizes: list[Any] = [output.info.shape[channels.axis] for output in layer.outputs]
        if not all(isinstance(size, int) for size in sizes):
            return None
        parts = np.split(self._take(layer.inputs[0]).ids, np.cumsum(sizes[:-1], dtype=int))
        for position, ids in enumerate(parts):
            self._count(layer, "sizes", position, ids)
        return [Channels(channels.axis, ids) for ids in parts]

    @visit(L.StridedSliceDescriptor)
    def slice(self, layer: Layer) -> Channels | None:
        shape = layer.source().info.shape
        if not (channels := self._at(layer.inputs[0])) or not (same := commuted(layer, tuple(range(len(shape))))):
            return None
        descriptor: Any = same.descriptor
        axis, ids = channels
        gone = [each for position, each in enumerate(descriptor.axes) if descriptor.shrink_axis_mask >> position & 1]
        if axis in descriptor.axes:
            lists = [None if source is None else source.info for source in layer.sources[1:4]]
            span = descriptor.spans(shape, layer.output.info.shape, *lists, None)[axis]
            if axis in gone or span.step != 1 or not (isinstance(span.start, int) and isinstance(span.length, int)):
                return None
            self._count(layer, "begin", descriptor.axes.index(axis), ids[: span.start])
            self._count(layer, "end", descriptor.axes.index(axis), ids[: span.start + span.length])
            ids = ids[span.start :][: span.length]
        self._take(layer.inputs[0])
        return Channels(axis - sum(each < axis for each in gone), ids)

    @visit(L.PadDescriptor)
    def pad(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        if not (channels := self._at(layer.inputs[0])):
            return None
        axis, ids = channels
        pads = (descriptor.pads or layer.source("pads").info.known_values())[axis]
        is_filled = descriptor.mode is L.PaddingMode.CONSTANT
        if not all(isinstance(each, int) and (each == 0 or (each > 0 and is_filled)) for each in pads):
            return None
        before, after = map(self.found.new, pads)
        self._count(layer, "pads", 2 * axis, before)
        self._count(layer, "pads", 2 * axis + 1, after)
        self._take(layer.inputs[0])
        return Channels(axis, np.concatenate([before, ids, after]))

    @visit(L.ResizeDescriptor)
    def resize(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        shape = layer.output.info.shape
        if not (channels := self._at(layer.inputs[0])):
            return None
        if channels.axis in (axes := descriptor.resized_axes(len(shape))):  # ONNX may list every axis
            is_sized = descriptor.size is not None or layer.inputs["size"].source is not None
            is_plain = descriptor.aspect is L.AspectPolicy.STRETCH and not descriptor.roi
            if not (is_sized and is_plain and shape[channels.axis] == len(channels.ids)):
                return None
            self._count(layer, "size", axes.index(channels.axis), channels.ids)
        return self._take(layer.inputs[0])

    @visit(L.TransposeDescriptor)
    def transpose(self, layer: Layer) -> Channels | None:
        descriptor: Any = layer.descriptor
        if not self._at(layer.inputs[0]):
            return None
        axis, ids = self._take(layer.inputs[0])
        return Channels(descriptor.permutation.index(axis), ids)

    @visit(L.ReshapingDescriptor)
    def reshape(self, layer: Layer) -> Channels | None:
        if not (old := self._at(layer.inputs[0])) or len(old.ids) < 2:
            return None
        shape = layer.output.info.shape
        if not (new := _merged(old, layer.source().info.shape, shape) or self._unflattened(layer, old)):
            return None
        self._take(layer.inputs[0])
        if isinstance(layer.descriptor, L.ReshapeDescriptor):
            self._count(layer, "shape", new.axis, new.ids)
            if new.axis != old.axis < len(shape) and shape[old.axis] == len(old.ids):
                self._count(layer, "shape", old.axis, self.found.new(len(old.ids)))  # a 0 there would copy the channels
        return new

    @visit(L.BroadcastToDescriptor)
    def broadcast_to(self, layer: Layer) -> Channels | None:
        shape = layer.output.info.shape
        channels = self._broadcast([layer.inputs[0]], shape)
        if channels and (position := channels.axis - len(shape) + _length(layer, "shape")) >= 0:
            self._count(layer, "shape", position, channels.ids)
        return channels

    @visit(L.ShapeDescriptor)
    def shape(self, layer: Layer) -> None:
        self._taken.add(layer.inputs[0])  # `cutting` keeps its result as it was

    def _weighted_sum(self, layer: Layer, facts: WeightedSum, data: InputSlot, data_axis: int) -> Channels | None:
        """Note the channels that a layer reads and makes. A depthwise one passes them on instead."""
        weights, descriptor = layer.inputs[facts.weights], layer.descriptor
        known = {data.name, facts.weights, facts.bias, *descriptor.parameter_inputs}
        has_others = any(slot.source is not None and slot.name not in known for slot in layer.inputs)
        if has_others or weights.source not in self._constants:
            return None
        shape, rank = layer.source(facts.weights).info.static_shape, layer.output.info.rank
        output_axis, size = facts.output_axis % len(shape), source_of(data).info.shape[data_axis]
        outputs = self.found.new(shape[output_axis])
        is_grouped = facts.groups > 1 and hasattr(descriptor, "groups")
        if facts.input_axis is not None and not (is_grouped and shape[facts.input_axis] == 1):
            if (channels := self._at(data)) and channels.axis == data_axis % source_of(data).info.rank:
                rows = self._take(data).ids.reshape(facts.groups, -1)
                self.found.read[layer] = Weights(weights, facts.input_axis % len(shape), rows, output_axis)
            self.found.made[layer] = Weights(weights, output_axis, outputs.reshape(facts.groups, -1), output_axis)
        elif isinstance(size, int):  # depthwise
            if size > 1:
                inputs = self._ids(data, data_axis)
                outputs = inputs.repeat(len(outputs) // size)
                if is_grouped:
                    self._count(layer, "groups", 0, inputs)
            self.found.made[layer] = Weights(weights, output_axis, outputs[None], output_axis)
        else:
            return None
        if facts.bias:
            self._tie(layer.inputs[facts.bias], -1, outputs)
        if isinstance(descriptor, L.TransposeConvolutionDescriptor) and _length(layer, "output_shape") == rank:
            self._count(layer, "output_shape", facts.channel_axis % rank, outputs)
        return Channels(facts.channel_axis % rank, outputs)

    def _unflattened(self, layer: Layer, channels: Channels) -> Channels | None:
        """Follow channels that a reshape spreads over several axes, to the one that the next layers take for theirs."""
        old, new = layer.source().info.shape, layer.output.info.shape
        if (axis := _expected_axis(layer.output)) is None or not isinstance(size := new[axis], int):
            return None
        inner = _ratio(dims.product(new[axis + 1 :]), dims.product(old[channels.axis + 1 :]))
        if not _ratio(len(channels.ids), size * inner):
            return None
        return Channels(axis, self._in_blocks(layer, channels.ids, size, inner))

    def _in_blocks(self, layer: Layer, ids: Array, count: int, length: int) -> Array:
        """Deal channels out to `count` blocks, `length` at a time, and couple those of each. Returns one of each."""
        blocks = ids.reshape(-1, count, length)
        self.found.join(ids, np.broadcast_to(blocks[:1, :, :1], blocks.shape).ravel(), layer)
        return blocks[0, :, 0]

    def _beside_axes(self, layer: Layer) -> Channels | None:
        """Follow a layer that works along `axis` or `axes`, and can `commute`, if the channels lie on another axis."""
        if not layer.inputs or not layer.outputs or not (channels := self._at(layer.inputs[0])):
            return None
        infos, shape = [None if each is None else each.info for each in layer.sources], layer.source().info.shape
        same = layer.descriptor.commute(tuple(range(len(shape))), *infos)
        if not same or (axes := _axes(same.descriptor)) is None or channels.axis in [a % len(shape) for a in axes]:
            return None
        self._broadcast([layer.inputs[index] for index in same.inputs], shape)
        return Channels(channels.axis - sum(a % len(shape) < channels.axis for a in same.removed_axes), channels.ids)

    def _broadcast(self, slots: list[InputSlot], shape: Shape) -> Channels | None:
        """Couple inputs that are broadcast to `shape`, along the first axis on which one of them has channels."""
        for slot in slots:
            if channels := self._at(slot):
                axis = channels.axis - source_of(slot).info.rank
                if len(channels.ids) > 1 or shape[axis] == 1:
                    for other in slots:
                        self._tie(other, axis, channels.ids)
                    return Channels(axis + len(shape), channels.ids)
        return None

    def _tie(self, slot: InputSlot, axis: int, ids: Array) -> None:
        """Couple channels to an axis of an input, counted from the end, unless it is broadcast along that."""
        source = slot.source
        if source is not None and source.info.rank >= -axis and (source.info.shape[axis] != 1 or len(ids) == 1):
            axis %= source.info.rank
            if (channels := self._at(slot)) and channels.axis == axis:
                self.found.join(ids, self._take(slot).ids, slot.layer)
            elif source in self._constants:
                self.found.constants[slot].append(Channels(axis, ids))
            else:
                self._pin(ids, f"{slot.layer} couples them to {self._origin(source)}, whose channels are fixed")

    def _ids(self, slot: InputSlot, axis: int) -> Array:
        """Take the channels on an axis of an input, which get numbers if they have none."""
        info = source_of(slot).info
        if (channels := self._at(slot)) and channels.axis == axis % info.rank:
            return self._take(slot).ids
        size: Any = info.shape[axis]
        ids = self.found.new(size)
        self._tie(slot, axis % info.rank - info.rank, ids)
        return ids

    def _origin(self, tensor: OutputSlot) -> Layer:
        """The layer that a tensor has its shape from, for messages. The search is short, to keep the time linear."""
        for _ in range(8):
            if not (is_elementwise(tensor.layer) and tensor.layer.source().info.shape == tensor.info.shape):
                break
            tensor = tensor.layer.source()
        return tensor.layer

    def _is_constant(self, layer: Layer) -> bool:
        if isinstance(layer.descriptor, L.ReshapingDescriptor | L.TransposeDescriptor | L.BroadcastToDescriptor):
            return layer.source() in self._constants and layer.output.info.is_static
        if is_elementwise(layer) and len(layer.outputs) == 1 and Trait.STATEFUL not in layer.descriptor.traits:
            return self._constants.issuperset(layer.connected_sources)
        return isinstance(layer.descriptor, L.ConstantDescriptor)

    def _at(self, slot: InputSlot) -> Channels | None:
        return None if slot.source is None else self.found.channels.get(slot.source)

    def _take(self, slot: InputSlot) -> Channels:
        self._taken.add(slot)
        return self.found.channels[source_of(slot)]

    def _pin(self, ids: Array, reason: str) -> None:
        self.found.pins.append((ids, reason))

    def _count(self, layer: Layer, parameter: str, position: int, ids: Array) -> None:
        self.found.counts[layer].append(Count(parameter, position, ids))


def _merged(channels: Channels, old: Shape, new: Shape) -> Channels | None:
    """Find the axis of a new shape that holds the channels whole, perhaps merged with their neighbours."""
    for axis, size in enumerate(new):
        if copies := _ratio(size, len(channels.ids)):
            # Either side will do, since the other may have sizes that are unknown.
            inner = _ratio(dims.product(old[channels.axis + 1 :]), dims.product(new[axis + 1 :]))
            outer = _ratio(dims.product(old[: channels.axis]), dims.product(new[:axis])) or _ratio(copies, inner)
            if repeats := _ratio(copies, outer):
                return Channels(axis, np.tile(channels.ids.repeat(repeats), outer))
    return None


def _expected_axis(tensor: OutputSlot) -> int | None:
    """The axis on which the first reader of a tensor, after any elementwise layers, expects channels."""
    rank = tensor.info.rank
    while (readers := tensor.consumers) and is_elementwise(readers[0].layer):
        if (tensor := readers[0].layer.outputs[0]).info.rank != rank:
            return None
    for slot in (each for each in readers if each.index == 0):
        descriptor: Any = slot.layer.descriptor
        if descriptor.weighted_sum:
            return int(descriptor.weighted_sum.channel_axis) % rank
        if Trait.HAS_LAYOUT in descriptor.traits:
            return int(descriptor.layout.channel_axis(rank))
    return None


def _ratio(whole: Dim, part: Dim) -> int:
    """How many times `part` goes into `whole`, or 0 unless that is certainly a whole number."""
    ratio = 0 if part == 0 else whole // part
    return ratio if isinstance(ratio, int) and dims.same_shape((ratio * part,), (whole,)) else 0


def _axes(descriptor: BaseDescriptor) -> Any:
    axis = getattr(descriptor, "axis", None)
    return getattr(descriptor, "axes", None) if axis is None else [axis]


def _length(layer: Layer, parameter: str) -> Any:
    """The length of a list that is a parameter or an input."""
    source = layer.inputs[parameter].source
    return len(getattr(layer.descriptor, parameter) or ()) if source is None else source.info.size
