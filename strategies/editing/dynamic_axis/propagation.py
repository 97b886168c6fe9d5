"""Carries a freed dimension through a network, and rewrites the layers that have its old size baked in."""

import contextlib
from collections.abc import Mapping

import attrs
import networkx as nx
import numpy as np

import netwright.layers as L
from netwright.backends.reference.evaluation import constant_value
from netwright.core import (
    UNKNOWN,
    ConstTensor,
    Dim,
    INetwork,
    InputSlot,
    InvalidArgumentError,
    Layer,
    NetwrightError,
    OutputSlot,
    Shape,
    SymbolicDim,
    TensorInfo,
    Trait,
    dims,
    require,
)
from netwright.core.graph.fields import replace_held
from netwright.core.graph.inference import rule_faults
from netwright.core.graph.traversal import remove_unused
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.strategies.editing.dynamic_axis.dimension import FreedDimension

Changes = Mapping[Layer, Mapping[int, Dim]]
"""New sizes for some axes of some Input layers."""

# Their `axis` or `axes` says nothing of working across the input's axis.
_OTHER_AXES = (L.ReshapingDescriptor, L.StackDescriptor, L.OneHotDescriptor, L.StridedSliceDescriptor)
_PER_SEQUENCE = ("hidden", "cell", "sequence_lengths")


class _StartAgainError(Exception):
    """Undoes an attempt that found more variables in need of a row for each item."""


def set_shape(input: Layer, sizes: Mapping[int, Dim]) -> None:
    """Change the sizes of some axes of an Input layer."""
    info = input.output.info
    shape = [sizes.get(axis, size) for axis, size in enumerate(info.shape)]
    input.descriptor = input.descriptor.with_changes(info=info.with_shape(shape))


@attrs.frozen
class Propagator:
    """Rewrites layers for a freed dimension, and refuses those whose types show that they cannot follow it."""

    freed: FreedDimension

    def propagate(self, network: INetwork, changes: Changes) -> None:
        """Change these axes of these inputs, and then the layers after them. Call it inside `edit()`."""
        before = {slot: slot.info for layer in network.layers for slot in layer.outputs}
        variables: dict[str, Shape] = {}
        # That a variable holds the batch shows only where it is written, after the layers that read it.
        while True:
            with contextlib.suppress(_StartAgainError), network.transaction():
                self._follow_all(network, changes, before, variables)
                return

    def _follow_all(
        self, network: INetwork, changes: Changes, before: Mapping[OutputSlot, TensorInfo], variables: dict[str, Shape]
    ) -> None:
        """Visit every layer once. `variables` has the shapes of those known to hold the batch, and gains any others."""
        layers, known = network.layers, set(variables)
        for layer, sizes in changes.items():
            set_shape(layer, sizes)
        noise: dict[OutputSlot, Layer] = {}  # random tensors without the dimension, and the layers that drew them
        for layer in layers:
            if layer not in network or not layer.computes:
                continue
            descriptor = layer.descriptor
            if isinstance(descriptor, L.ReadStateDescriptor) and descriptor.variable in known:
                self._repeat(layer.inputs[0], variables[descriptor.variable])
            elif isinstance(descriptor, L.WriteStateDescriptor) and descriptor.variable not in known:
                state, value = layer.source(0), layer.source(1)
                if self.freed.is_batch and self._holds(value) and not self._holds(state):
                    variables[descriptor.variable] = value.info.shape
                    continue
            drawn = next((noise[source] for source in layer.sources if source in noise), None)
            if any(map(self._holds, layer.sources)):
                if drawn and self.freed.was_one_row:
                    raise self.freed.refusal(drawn, "all rows would get the same random values")
                self._visit(layer, before)
            elif drawn or isinstance(descriptor, L.RandomDescriptor):
                noise.update(dict.fromkeys(layer.outputs, drawn or layer))
        if variables.keys() != known:
            raise _StartAgainError

    def _holds(self, tensor: OutputSlot | None) -> bool:
        """Tell whether a tensor's shape depends on the dimension."""
        return tensor is not None and bool(self.freed.axes(tensor.info.shape))

    def _visit(self, layer: Layer, before: Mapping[OutputSlot, TensorInfo]) -> None:
        try:
            self._follow(layer, before)
            self._check(layer)
        except InvalidArgumentError as error:
            raise self.freed.refusal(layer, error) from None
        self.freed.track(layer)

    def _follow(self, layer: Layer, before: Mapping[OutputSlot, TensorInfo]) -> None:
        """Rewrite a layer that reads the dimension, if its type is one that can have the old size baked in."""
        freed = self.freed
        match descriptor := layer.descriptor:
            case L.ReshapeDescriptor():
                self._follow_reshape(layer, descriptor, freed.old_shape(before[layer.output].shape))
            case L.StridedSliceDescriptor():
                self._follow_slice(layer, descriptor)
            case L.OriginsDescriptor() | L.StackDescriptor() if freed.old == 1:
                self._repeat_joined_inputs(layer)
            case L.RecurrentDescriptor():
                batch = descriptor.batch_size(layer.source().info, None)
                for slot in layer.inputs:
                    if slot.name in _PER_SEQUENCE and slot.source is not None:
                        self._repeat(slot, (batch,))
            case L.GatherNdDescriptor(batch_dims=0) if freed.was_one_row:
                self._gather_within_rows(layer)
            case L.GatherNdDescriptor() if freed.old == 1:
                self._check_coordinates(layer, descriptor, before)
            case L.GatherElementsDescriptor() if freed.was_one_row:
                self._repeat(layer.inputs["indices"], layer.source().info.shape)
            case L.IfDescriptor():
                for body in layer.bodies.values():
                    changes = {}
                    for input, source in zip(body.inputs, layer.connected_sources[1:], strict=True):
                        freed.pass_on(source, input.output)
                        changes[input] = self._fixed_in(input.output.info.shape, source.info.shape)
                    self.propagate(body, changes)
            case _ if Trait.ELEMENTWISE in descriptor.traits and freed.was_one_row:
                self._repeat_operands(layer)

    def _fixed_in(self, fixed: Shape, varying: Shape) -> dict[int, Dim]:
        """Find the axes where `fixed` has the size that `varying` had, each with the size that `varying` has now."""
        old = self.freed.old_shape(varying)
        return {axis: varying[axis] for axis in self.freed.axes(varying) if fixed[axis : axis + 1] == (old[axis],)}

    def _follow_reshape(self, layer: Layer, descriptor: L.ReshapeDescriptor, old_output: Shape) -> None:
        """Scale the axis of a Reshape's target that takes the dimension: [1, 6] becomes [batch, 6]."""
        shape, computed = layer.source().info.shape, layer.inputs["shape"].source
        wanted = computed.info.elements if computed is not None else descriptor.shape
        if wanted is None or UNKNOWN in wanted or self.freed.axes(wanted):
            return
        axes = [a for a in self.freed.axes(shape) if not (descriptor.copy_zeros and wanted[a : a + 1] == (0,))]
        target, old_input = list(wanted), self.freed.old_shape(shape)
        for axis in axes:
            place = self.freed.place_in_reshape(layer.source(), axis, old_output, wanted)
            if wanted[place] != -1:
                target[place] = shape[axis] * old_output[place] // old_input[axis]
        if tuple(target) != wanted:
            layer.inputs["shape"].disconnect()
            layer.descriptor = descriptor.with_changes(shape=tuple(target))
            remove_unused([computed.layer] if computed is not None else [])

    def _follow_slice(self, layer: Layer, descriptor: L.StridedSliceDescriptor) -> None:
        """Make a slice that ended exactly where the axis did go on doing so."""
        shape = layer.source().info.shape
        if descriptor.end is None or layer.inputs["axes"].source is not None:
            return
        ends, old = list(descriptor.end), self.freed.old_shape(shape)
        for index, axis in enumerate(descriptor.axes or range(len(ends))):
            if ends[index] == old[axis] and not descriptor.shrink_axis_mask >> index & 1:
                ends[index] = shape[axis]
        layer.descriptor = descriptor.with_changes(end=tuple(ends))

    def _gather_within_rows(self, layer: Layer) -> None:
        """Have each row's indices read their own row. With one row, the first coordinate could only name that row."""
        batch, (data, indices) = dims.as_dim(self.freed.name), (layer.source(index) for index in range(2))
        shape = indices.info.shape
        if data.info.shape[:1] == (batch,) and len(shape) > 1 and shape[0] in (1, batch) and shape[-1] not in (0, 1):
            self._repeat(layer.inputs["indices"], (batch,))
            rest = L.strided_slice(layer.source(1), [1], [shape[-1]], axes=[len(shape) - 1])
            layer.inputs["indices"].connect(rest)
            layer.descriptor = layer.descriptor.with_changes(batch_dims=1)

    def _check_coordinates(
        self, layer: Layer, descriptor: L.GatherNdDescriptor, before: Mapping[OutputSlot, TensorInfo]
    ) -> None:
        """Refuse a constant coordinate that was repeated along the axis, as every item would read the first."""
        data, indices = layer.source(0), layer.source(1)
        depth = indices.info.shape[-1]
        if isinstance(depth, int) and self.freed.axes(data.info.shape[descriptor.batch_dims :][:depth]):
            upstream = (slot for each in nx.ancestors(layer.network.graph, indices.layer) for slot in each.outputs)
            repeated = any(slot not in before and slot.info.data_type.is_integer for slot in upstream)
            require(not repeated, "its indices have a constant part, so every item would read the first")

    def _repeat_joined_inputs(self, layer: Layer) -> None:
        """Join each item to its own copy of what the one item was joined to, such as a class token."""
        varying = next(source.info.shape for source in layer.connected_sources if self._holds(source))
        along = layer.descriptor.axis if isinstance(layer.descriptor, L.OriginsDescriptor) else None
        if along is None or along % len(varying) not in self.freed.axes(varying):
            for slot in layer.inputs:
                self._repeat(slot, varying)

    def _repeat_operands(self, layer: Layer) -> None:
        """Repeat what broadcasting would not, such as a bias for each head beside [batch * heads]."""
        varying = next(source.info.shape for source in layer.connected_sources if self._holds(source))
        for slot in layer.inputs:
            if slot.source is not None and (rank := slot.source.info.rank):
                aligned = ((1,) * rank + varying)[-rank:]
                if 1 not in [self.freed.at(aligned[axis], 1) for axis in self.freed.axes(aligned)]:
                    self._repeat(slot, aligned)

    def _repeat(self, slot: InputSlot, varying: Shape) -> None:
        """Repeat a slot's tensor along the axes where it still has the old size of `varying`, if that is certain."""
        source = slot.layer.source(slot.index)
        shape = source.info.shape
        if not (sizes := self._fixed_in(shape, varying)):
            return
        target = [sizes.get(axis, 1) for axis in range(len(shape))]
        if all(shape[axis] == 1 for axis in sizes):
            slot.connect(L.broadcast_to(source, target))
        elif self.freed.was_one_row:
            slot.connect(L.tile(source, [target[a] // shape[a] if a in sizes else 1 for a in range(len(shape))]))
        elif (value := constant_value(source)) is not None:
            first = value.array[tuple(slice(1 if axis in sizes else None) for axis in range(len(shape)))]
            if np.all(value.array == first):
                row = source.network.add_constant(ConstTensor(first, value.info.quantization))
                slot.connect(L.broadcast_to(row, target))
                remove_unused([source.layer])

    def _check(self, layer: Layer) -> None:
        """Raise if the layer's types show that it works at the old size only.

        Shape rules accept whatever a name might be, so they are asked about other sizes too.
        """
        if faults := rule_faults(layer):
            raise InvalidArgumentError(faults[0].cause)
        if isinstance(layer.descriptor, L.StandInDescriptor):
            require(
                not any(info.is_static and info.rank for info in layer.descriptor.outputs),
                "what it computes is not known, and its descriptor's `outputs` have fixed sizes",
            )
        # Strided branches may meet only at even sizes, or only at odd ones.
        old = self.freed.old
        refusals = [self._fault_at_size(layer, size) for size in sorted({2 * old, 2 * old - 1} - {old})]
        require(not all(refusals), f"at another size, {refusals[0]}")
        if self.freed.was_one_row and not isinstance(layer.descriptor, MeasuringDescriptor):
            require(self._keeps_items_apart(layer), "it would drop or mix the items of a batch")

    def _fault_at_size(self, layer: Layer, size: int) -> str | None:
        """Return what the layer's shape rule objects to when the dimension has `size`, or None."""

        def at(dim: Dim) -> Dim:
            return self.freed.at(dim, size)

        def sized(info: TensorInfo) -> TensorInfo:
            values = info.elements and tuple(at(e) if isinstance(e, SymbolicDim) else e for e in info.elements)
            return attrs.evolve(info, shape=map(at, info.shape), elements=values)

        try:
            descriptor = replace_held(layer.descriptor, SymbolicDim, at)
            descriptor.output_infos([None if source is None else sized(source.info) for source in layer.sources])
        except NetwrightError as error:
            return str(error)
        return None

    def _keeps_items_apart(self, layer: Layer) -> bool:
        """Tell whether the layer works along other axes only, and each output has one axis that is k * batch."""
        descriptor, first, freed = layer.descriptor, layer.sources[0], self.freed
        if first is not None and first.info.rank and not isinstance(descriptor, _OTHER_AXES):
            along = getattr(descriptor, "axes", None) or [getattr(descriptor, "axis", None)]
            if any(axis is not None and axis % first.info.rank in freed.axes(first.info.shape) for axis in along):
                return False
        for shape in (slot.info.shape for slot in layer.outputs):
            sizes = [shape[axis] for axis in freed.axes(shape)]
            if len(sizes) != 1 or sizes[0] != freed.at(sizes[0], 1) * dims.as_dim(freed.name):
                return False
        return True
