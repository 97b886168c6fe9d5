"""Changes the layout of layers, and moves the resulting transposes until they cancel.

A layer with the wrong layout becomes its counterpart between two transposes. The second sinks through the layers
that commute with it, until it meets the first transpose of the next such layer and both go.

The rules end whatever the shapes are. A layer changes its layout once and never changes back, and a transpose crosses
it once, which its provenance records. Every other step removes a transpose, or shortens a chain of them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, IRule, Layer, OutputSlot, Patch, Proposal, dims, rule
from netwright.core.types.layout import (
    Permutation,
    inverse,
    is_identity,
    keeps_order,
    other_layout,
    permuted,
    permuted_quantization,
)
from netwright.strategies.layout.commutation import Commuted, commuted, data_rank

Reader = Callable[[OutputSlot, Permutation], OutputSlot]
"""Gives the slot of a patch that holds a tensor of the target, transposed."""


class _ConfinedRule(IRule):
    """A rule that neither starts at nor replaces a layer that `may_change` refuses."""

    def __init__(self, name: str, function: Callable[[Layer], Proposal], may_change: Callable[[Layer], bool]) -> None:
        self.name, self._function, self._may_change = name, function, may_change

    def propose(self, layer: Layer) -> Proposal:
        proposal = self._function(layer) if self._may_change(layer) else f"{layer} is to be left alone"
        if isinstance(proposal, Patch) and not all(map(self._may_change, proposal.replaced)):
            return "a layer that it would replace is to be left alone"
        return proposal


def layout_rules(layout: L.DataLayout, may_change: Callable[[Layer], bool] = lambda _: True) -> list[IRule]:
    """Rules that take layers to `layout`, and replace none that `may_change` refuses."""

    def cancel(layer: Layer) -> Proposal:
        if not isinstance(layer.descriptor, L.TransposeDescriptor) or not may_change(layer.source().layer):
            return "it is not a Transpose after a layer that may change"
        return merge_transposes.propose(layer)

    using, raising, sinking = rule_names(layout)
    functions: dict[str, Callable[[Layer], Proposal]] = {
        "cancel_transposes": cancel,
        "share_transposes": _share_transpose,
        raising: lambda layer: _raise_transpose(layer, layout),
        using: lambda layer: _change_layout(layer, layout, may_change),
        sinking: lambda layer: _sink_transpose(layer, layout, may_change),
    }
    return [_ConfinedRule(name, function, may_change) for name, function in functions.items()]


def transposed(patch: Patch, tensor: OutputSlot, permutation: Permutation) -> OutputSlot:
    """Build `tensor`, broadcast to the rank of `permutation` and transposed, in `patch`. A constant gives a view."""
    info, missing = tensor.info, len(permutation) - tensor.info.rank
    is_number = info.size == 1 and not (info.quantization and info.quantization.axis is not None)
    # A single number needs no transpose, unless that cancels the one before it.
    if is_identity(permutation) or (is_number and not _undoes(tensor, permutation)):
        return patch.tap(tensor)
    if (constant := tensor.constant) is not None:
        view = constant[(None,) * missing + (...,)].transpose(permutation)
        quantization = info.quantization and permuted_quantization(info.quantization, permutation, missing)
        return patch.network.add_constant(ConstTensor(view, quantization))
    tap = patch.tap(tensor)
    return L.transpose(L.expand_dims(tap, range(missing)) if missing else tap, permutation)


def transposed_once(patch: Patch, tensor: OutputSlot, permutation: Permutation) -> OutputSlot:
    """As `transposed`, but merged with the Transpose that gives `tensor`, if one does."""
    before = tensor.layer.descriptor
    if isinstance(before, L.TransposeDescriptor) and len(before.permutation) == len(permutation):
        return transposed(patch, tensor.layer.source(), permuted(before.permutation, permutation))
    return transposed(patch, tensor, permutation)


def rebuilt(patch: Patch, layer: Layer, found: Commuted, read: Reader | None = None) -> Sequence[OutputSlot]:
    """Add the counterpart of `layer` to the patch under the same name, and return its outputs.

    `read` supplies the transposed inputs; by default, `transposed` does.
    """
    inputs: list[OutputSlot | None] = []
    for index, source in enumerate(layer.sources):
        if source is None or index in found.dropped:
            inputs.append(None)
        elif order := found.inputs.get(index):
            inputs.append(read(source, order) if read else transposed(patch, source, order))
        elif index not in found.lists:
            inputs.append(patch.tap(source))
        elif (constant := source.constant) is not None:
            inputs.append(patch.network.add_constant(constant[list(found.inputs[0])]))
        else:
            inputs.append(L.gather(patch.tap(source), np.array(found.inputs[0])))
    return L.apply_many(found.descriptor, *inputs, name=patch.network.unique_name(layer.name))


def restored(patch: Patch, layer: Layer, found: Commuted, read: Reader | None = None) -> Patch:
    """Replace `layer` with its counterpart, whose results are transposed back."""
    for old, new, order in zip(layer.outputs, rebuilt(patch, layer, found, read), found.outputs, strict=True):
        patch.replace(old, new if is_identity(order) else L.transpose(new, inverse(order)))
    return patch


@rule(L.TransposeDescriptor)
def merge_transposes(layer: Layer) -> Proposal:
    """Two transposes become one, and one that moves nothing goes."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    source, permutation = layer.source(), layer.descriptor.permutation
    if not is_identity(permutation) and not isinstance(source.layer.descriptor, L.TransposeDescriptor):
        return "it does not follow a Transpose"
    patch = Patch(layer)
    if isinstance(source.layer.descriptor, L.TransposeDescriptor) and _undoes(source, permutation):
        return patch.replace(layer.output, source.layer.source())  # the usual case needs no scratch network
    return patch.replace(layer.output, transposed_once(patch, source, permutation))


@rule(L.ReshapingDescriptor)
def shuffle_in_any_layout(layer: Layer) -> Proposal:
    """Splitting an axis in two, swapping those and joining them is a ChannelShuffle, which transposes can cross."""
    swap = layer.source().layer
    if not isinstance(swap.descriptor, L.TransposeDescriptor):
        return "it does not follow a Transpose"
    split = swap.source().layer
    moved = [axis for axis, origin in enumerate(swap.descriptor.permutation) if axis != origin]
    if not isinstance(split.descriptor, L.ReshapingDescriptor) or len(moved) != 2 or moved[1] != moved[0] + 1:
        return "the Transpose does not swap two neighbouring axes of a reshape"
    source, factors, axis = split.source(), split.output.info.shape, moved[0]
    joined = (*factors[:axis], factors[axis] * factors[axis + 1], *factors[axis + 2 :])
    only_splits = all(dims.same_shape(joined, each.info.shape) for each in (source, layer.output))
    if not (only_splits and isinstance(groups := factors[axis], int) and groups):
        return "the reshapes do more than split and join those axes"
    patch = Patch(split, swap, layer)
    return patch.replace(layer.output, L.apply(L.ChannelShuffleDescriptor(groups=groups, axis=axis), patch.tap(source)))


def _crossed(layer: Layer, found: Commuted, may_change: Callable[[Layer], bool]) -> Patch:
    """Replace `layer` with its counterpart. Transposes that would cancel straight away are never built."""
    patch = Patch(layer)

    def read(tensor: OutputSlot, order: Permutation) -> OutputSlot:
        cancels = may_change(tensor.layer) and _undoes(tensor, order)
        return (transposed_once if cancels else transposed)(patch, tensor, order)

    return restored(patch, layer, found, read)


def _change_layout(layer: Layer, layout: L.DataLayout, may_change: Callable[[Layer], bool]) -> Proposal:
    """Replace a layer of the other layout by its counterpart in `layout`, between two transposes."""
    descriptor = layer.descriptor
    if getattr(descriptor, "layout", None) is not other_layout(layout) or (rank := data_rank(layer) or 0) < 2:
        return "it has no layout to change"
    if isinstance(descriptor, L.ResizeDescriptor) and descriptor.axes is not None:
        # Its own axes count instead, so it follows whatever layout reaches it.
        return _crossed(layer, Commuted(descriptor.with_changes(layout=layout), {}, [tuple(range(rank))]), may_change)
    found = commuted(layer, other_layout(layout).permutation_to(layout, rank))
    return _crossed(layer, found, may_change) if found else "it has no counterpart in the other layout"


def _sink_transpose(layer: Layer, layout: L.DataLayout, may_change: Callable[[Layer], bool]) -> Proposal:
    """Move a transpose that leads out of `layout` from the inputs of `layer` to its outputs."""
    if (rank := data_rank(layer) or 0) < 3:
        return "its data has no layout"
    order = other_layout(layout).permutation_to(layout, rank)
    if not any(_undoes(source, order) for source in layer.connected_sources):
        return "no input comes from that layout"
    if isinstance(layer.descriptor, L.ShapeDescriptor):
        return _shape_before_transpose(layer, layer.descriptor, order)
    if _was_crossed(layer, layout):
        return "a transpose has crossed it already"
    found = commuted(layer, order)
    if not found or _leaves_layout(layer, found, layout):
        return "it does not commute with the transpose"
    data = [layer.source(index) for index in found.inputs]
    arriving = [source for source in data if _undoes(source, order)]
    if not arriving or (
        _costly_to_transpose(data, order) and all(keeps_order(each.info.shape, order) for each in arriving)
    ):
        return "its data is not in that layout"
    return _crossed(layer, found, may_change)


def _shape_before_transpose(layer: Layer, descriptor: L.ShapeDescriptor, order: Permutation) -> Patch:
    """Replace the Shape of a transposed tensor by that of the tensor before the transpose, reordered."""
    patch = Patch(layer)
    sizes = L.apply(descriptor.with_changes(start=0, end=None), patch.tap(layer.source().layer.source()))
    return patch.replace(layer.output, L.gather(sizes, np.array(descriptor.measure(inverse(order)), np.int64)))


def _raise_transpose(layer: Layer, layout: L.DataLayout) -> Proposal:
    """Move the Transpose `layer` into a constant, or else before the layer that it follows."""
    if not isinstance(layer.descriptor, L.TransposeDescriptor):
        return "it is not a Transpose"
    source, order = layer.source(), layer.descriptor.permutation
    before, patch = source.layer, Patch(layer)
    if source.const_tensor:
        return patch.replace(layer.output, transposed(patch, source, order))
    if isinstance(before.descriptor, L.ReshapingDescriptor) and source.info.is_static:
        if (constant := before.source().constant) is None:
            return "it follows a reshape"
        view = constant.reshape(source.info.static_shape).transpose(order)
        return patch.replace(layer.output, ConstTensor(view, source.info.quantization))
    found = commuted(before, order)
    if not found or list(found.outputs) != [order] or _leaves_layout(before, found, layout):
        return "the layer before it does not commute with it"
    if not _is_fixed(source):
        if len(order) < 4 or order != other_layout(layout).permutation_to(layout, len(order)):
            return "it does not lead to that layout"
        if _was_crossed(before, layout):
            return "a transpose has crossed the layer before it already"
        if (
            not source.sole_consumer
            or len(_costly_to_transpose([before.source(index) for index in found.inputs], order)) > 1
        ):
            return "that would add transposes"
        patch = Patch(before, layer)
    return patch.replace(layer.output, rebuilt(patch, before, found)[0])


def _share_transpose(layer: Layer) -> Proposal:
    """Replace the Transpose `layer` by an earlier one that does the same to the same tensor."""
    if not isinstance(layer.descriptor, L.TransposeDescriptor):
        return "it is not a Transpose"
    first = next(slot.layer for slot in layer.source().consumers if slot.layer.descriptor == layer.descriptor)
    return "it is the first of its kind" if first is layer else Patch(layer).replace(layer.output, first.output)


def rule_names(layout: L.DataLayout) -> list[str]:
    """The names of the rules that change a layer's layout, move a transpose up, and move one down."""
    return [f"{verb}_{layout.lower()}" for verb in ("use", "raise", "spread")]


def _was_crossed(layer: Layer, layout: L.DataLayout) -> bool:
    """Whether a transpose has moved past the layer on the way to `layout`.

    Shapes cannot tell: with three axes, or with axes of size 1, the transposes to and from a layout look the same.
    """
    return layer.provenance is not None and layer.provenance.rule in rule_names(layout)[1:]


def _leaves_layout(layer: Layer, found: Commuted, layout: L.DataLayout) -> bool:
    """Whether `layer` has `layout`, and its counterpart does not."""
    return getattr(layer.descriptor, "layout", None) is layout and getattr(found.descriptor, "layout", None) != layout


def _undoes(tensor: OutputSlot, order: Permutation) -> bool:
    """Whether transposing `tensor` gives back what its layer reads."""
    descriptor = tensor.layer.descriptor
    if isinstance(descriptor, L.TransposeDescriptor):
        return descriptor.permutation == inverse(order)
    if not isinstance(descriptor, L.ReshapingDescriptor) or tensor.info.rank != len(order):
        return False
    old, new = tensor.layer.source().info.shape, tensor.info.shape
    return old != new and keeps_order(new, order) and dims.same_shape(permuted(new, order), old)


def _is_fixed(tensor: OutputSlot) -> bool:
    """Whether `tensor` is a constant, or one layer away from constants, as dequantized weights are."""
    return tensor.const_tensor is not None or (
        tensor.layer.computes and all(source.const_tensor for source in tensor.layer.connected_sources)
    )


def _costly_to_transpose(tensors: Sequence[OutputSlot], order: Permutation) -> set[OutputSlot]:
    """Those of `tensors` that cannot be transposed by `order` without moving data at run time."""
    return {
        each for each in tensors if not (_is_fixed(each) or _undoes(each, order) or keeps_order(each.info.shape, order))
    }
