"""Rules that change the layout of layers, and move the resulting transposes until they cancel.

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


def layout_rules(layout: L.DataLayout, may_change: Callable[[Layer], bool] = lambda _: True) -> list[IRule]:
    """Rules that take layers to `layout`, and replace none that `may_change` refuses."""

    def confined(name: str, function: Callable[[Layer], Proposal], doc: str) -> IRule:
        def propose(layer: Layer) -> Proposal:
            proposal = function(layer) if may_change(layer) else f"{layer} is to be left alone"
            if isinstance(proposal, Patch) and not all(map(may_change, proposal.replaced)):
                return "a layer that it would replace is to be left alone"
            return proposal

        propose.__name__, propose.__doc__ = name, doc
        return rule()(propose)

    def merge(layer: Layer) -> Proposal:
        if not isinstance(layer.descriptor, L.TransposeDescriptor) or not may_change(layer.source().layer):
            return "it is not a Transpose after a layer that may change"
        return merged(layer)

    using, raising, sinking = rule_names(layout)
    return [
        confined("cancel_transposes", merge, "Two transposes become one or none."),
        confined("share_transposes", _shared, "A tensor is transposed in the same way only once."),
        confined(raising, lambda layer: _raised(layer, layout), "A transpose moves towards the inputs."),
        confined(using, lambda layer: _converted(layer, layout), "A layer changes its layout."),
        confined(sinking, lambda layer: _sunk(layer, layout), "A transpose moves towards the outputs."),
    ]


def transposed(patch: Patch, tensor: OutputSlot, permutation: Permutation) -> OutputSlot:
    """A tensor of the target, broadcast to the permutation's rank and transposed. A constant gives a view."""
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
    """Add the counterpart of `layer` to the patch, under the same name."""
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


def merged(layer: Layer) -> Proposal:
    """The Transpose `layer` as one with the Transpose before it; nothing at all, if it moves nothing."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    source, permutation = layer.source(), layer.descriptor.permutation
    if not is_identity(permutation) and not isinstance(source.layer.descriptor, L.TransposeDescriptor):
        return "it does not follow a Transpose"
    patch = Patch(layer)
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
    groups = factors[axis]
    if not (
        isinstance(groups, int)
        and groups
        and all(dims.same_shape(joined, t.info.shape) for t in (source, layer.output))
    ):
        return "the reshapes do more than split and join those axes"
    patch = Patch(split, swap, layer)
    return patch.replace(layer.output, L.apply(L.ChannelShuffleDescriptor(groups=groups, axis=axis), patch.tap(source)))


def _converted(layer: Layer, layout: L.DataLayout) -> Proposal:
    descriptor = layer.descriptor
    if getattr(descriptor, "layout", None) is not other_layout(layout) or (rank := data_rank(layer) or 0) < 2:
        return "it has no layout to change"
    patch = Patch(layer)
    if isinstance(descriptor, L.ResizeDescriptor) and descriptor.axes is not None:
        # Its own axes count instead, so it follows whatever layout reaches it.
        return restored(patch, layer, Commuted(descriptor.with_changes(layout=layout), {}, [tuple(range(rank))]))
    found = commuted(layer, other_layout(layout).permutation_to(layout, rank))
    return restored(patch, layer, found) if found else "it has no counterpart in the other layout"


def _sunk(layer: Layer, layout: L.DataLayout) -> Proposal:
    if (rank := data_rank(layer) or 0) < 3:
        return "its data has no layout"
    order = other_layout(layout).permutation_to(layout, rank)
    if not any(source is not None and _undoes(source, order) for source in layer.sources):
        return "no input comes from that layout"
    if isinstance(layer.descriptor, L.ShapeDescriptor):
        return _measured_earlier(layer, layer.descriptor, order)
    if _was_crossed(layer, layout):
        return "a transpose has crossed it already"
    found = commuted(layer, order)
    if not found or _leaves(layer, found, layout):
        return "it does not commute with the transpose"
    data = [layer.source(index) for index in found.inputs]
    arriving = [source for source in data if _undoes(source, order)]
    if not arriving or (_costly(data, order) and all(keeps_order(each.info.shape, order) for each in arriving)):
        return "its data is not in that layout"
    return restored(Patch(layer), layer, found)


def _measured_earlier(layer: Layer, descriptor: L.ShapeDescriptor, order: Permutation) -> Patch:
    patch = Patch(layer)
    sizes = L.apply(descriptor.with_changes(start=0, end=None), patch.tap(layer.source().layer.source()))
    return patch.replace(layer.output, L.gather(sizes, np.array(descriptor.measure(inverse(order)), np.int64)))


def _raised(layer: Layer, layout: L.DataLayout) -> Proposal:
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
    if not found or list(found.outputs) != [order] or _leaves(before, found, layout):
        return "the layer before it does not commute with it"
    if not _is_fixed(source):
        if len(order) < 4 or order != other_layout(layout).permutation_to(layout, len(order)):
            return "it does not lead to that layout"
        if _was_crossed(before, layout):
            return "a transpose has crossed the layer before it already"
        if not source.sole_consumer or len(_costly([before.source(index) for index in found.inputs], order)) > 1:
            return "that would add transposes"
        patch = Patch(before, layer)
    return patch.replace(layer.output, rebuilt(patch, before, found)[0])


def _shared(layer: Layer) -> Proposal:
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


def _leaves(layer: Layer, found: Commuted, layout: L.DataLayout) -> bool:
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
    """Whether it is a constant, or one layer away from constants, as dequantized weights are."""
    return tensor.const_tensor is not None or (
        tensor.layer.computes and all(source.const_tensor for source in tensor.layer.connected_sources)
    )


def _costly(tensors: Sequence[OutputSlot], order: Permutation) -> set[OutputSlot]:
    """Those that cannot be transposed without moving data at run time."""
    return {
        each for each in tensors if not (_is_fixed(each) or _undoes(each, order) or keeps_order(each.info.shape, order))
    }
