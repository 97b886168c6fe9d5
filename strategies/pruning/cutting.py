"""Edits the constants and the parameters of layers whose channels go."""

import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import Array, ConstTensor, InputSlot, Layer, OutputSlot, Quantization, Trait, require
from netwright.core.graph.editor import editor_of
from netwright.core.graph.traversal import remove_unused
from netwright.core.types.layout import inverse
from netwright.strategies.pruning.coupling import Coupling, source_of


def cut(layers: tuple[Layer, ...], coupling: Coupling, stays: Array) -> None:
    """Remove each channel for whose number `stays` is false. Call it inside `edit()`."""
    shrunk = {tensor: each for tensor, each in coupling.channels.items() if not stays[each.ids].all()}
    touched = [layer for layer in layers if any(each in shrunk for each in [*layer.sources, *layer.outputs])]
    measured = {
        layer
        for layer in touched
        if isinstance(layer.descriptor, L.ShapeDescriptor) and _may_use(layer.output, len(shrunk[layer.source()].ids))
    }
    replaced: list[Layer] = []
    for layer in touched:  # producers come first, so the inputs of each layer have types
        _cut_constants(layer, coupling, stays)
        for parameter, position, ids in coupling.counts.get(layer, ()):
            replaced += _set_entry(layer, parameter, position, int(stays[ids].sum()))
        if layer in measured:
            axis, ids = shrunk[layer.source()]
            _keep_result(layer, axis, int((~stays[ids]).sum()))
        for output in (each for each in layer.outputs if each in shrunk):
            axis, ids = shrunk[output]
            _change_quantization(layer, functools.partial(_kept_scales, axis, stays[ids]))
            require(
                output.info.shape[axis] == stays[ids].sum(),
                f"{layer} gives {output.info} with fewer channels too; its `infer` must take sizes from its inputs",
            )
    remove_unused(replaced)


def _cut_constants(layer: Layer, coupling: Coupling, stays: Array) -> None:
    if (read := coupling.read.get(layer)) and not stays[read.ids].all():
        parts = np.split(_positions(read.slot), len(read.ids), read.output_axis)  # each group keeps its own columns
        kept = [part.compress(stays[ids], read.axis) for part, ids in zip(parts, read.ids, strict=True)]
        _select(read.slot, np.concatenate(kept, read.output_axis))
    axes = [(slot, *each) for slot in layer.inputs for each in coupling.constants.get(slot, ())]
    if made := coupling.made.get(layer):
        axes.append((made.slot, made.axis, made.ids.ravel()))
    for slot, axis, ids in axes:
        if not stays[ids].all():
            _select(slot, _positions(slot).compress(stays[ids], axis))


def _positions(slot: InputSlot) -> Array:
    """The flat index of each element of a constant input."""
    shape = source_of(slot).info.static_shape
    return np.arange(math.prod(shape)).reshape(shape)


def _select(slot: InputSlot, taken: Array) -> None:
    """Have a constant input give only the elements at the flat indices `taken`, by cutting what it is made from."""
    shape = source_of(slot).info.static_shape
    layer = _unshared(slot)
    match descriptor := layer.descriptor:
        case L.ConstantDescriptor():
            layer.descriptor = descriptor.with_changes(tensor=descriptor.tensor.rearranged(lambda a: a.take(taken)))
        case L.TransposeDescriptor(permutation=order):
            _select(layer.inputs[0], _positions(layer.inputs[0]).transpose(order).take(taken).transpose(inverse(order)))
        case L.ReshapingDescriptor():
            _select(layer.inputs[0], taken.reshape(_shape_before(layer.source().info.static_shape, shape, taken)))
        case _:  # elementwise, or a BroadcastTo
            for operand in [layer.inputs[0]] if isinstance(descriptor, L.BroadcastToDescriptor) else layer.inputs:
                if operand.source is not None and (positions := _positions(operand)).size > 1:
                    _select(operand, _unbroadcast(np.broadcast_to(positions, shape).take(taken), positions.shape))
            _change_quantization(layer, lambda old: old.after(lambda a: a.take(taken), shape))
    if isinstance(descriptor, L.ReshapeDescriptor | L.BroadcastToDescriptor):
        sizes = [each.layer for each in layer.connected_sources[1:]]
        layer.inputs["shape"].disconnect()
        layer.descriptor = descriptor.with_changes(shape=taken.shape)
        remove_unused(sizes)


def _shape_before(old: tuple[int, ...], reshaped: tuple[int, ...], taken: Array) -> list[int]:
    """The new shape for the input of a reshape, of whose output only `taken` stays."""
    if [size for size in old if size > 1] == [size for size in reshaped if size > 1]:
        sizes = (new for new, size in zip(taken.shape, reshaped, strict=True) if size > 1)
        shape = [next(sizes) if size > 1 else 1 for size in old]
    else:
        shape = [int(np.count_nonzero(np.bincount(each))) for each in np.unravel_index(taken.ravel(), old)]
    if math.prod(shape) == taken.size:
        return shape
    return [len(taken), *[1] * (len(old) - 2), -1][-len(old) :]  # they form no block of it, so any shape will do


def _unbroadcast(array: Array, like: tuple[int, ...]) -> Array:
    """Shorten the axes along which an array only repeats, if a tensor of the shape `like` is broadcast along them."""
    for axis, size in enumerate((1,) * (array.ndim - len(like)) + like):
        if size == 1 and not np.diff(array, axis=axis).any():
            array = array.take([0], axis)
    return array.reshape(array.shape[-len(like) :]) if array.size == math.prod(array.shape[-len(like) :]) else array


def _unshared(slot: InputSlot) -> Layer:
    """The layer that feeds `slot`, after giving the slot a copy of its own if others read it too."""
    source = source_of(slot)
    if source.sole_consumer:
        return source.layer
    copy = editor_of(source.network).add_copy(source.layer, source.layer.descriptor)
    for own, tensor in zip(copy.inputs, source.layer.sources, strict=True):
        if tensor is not None:
            own.connect(tensor)
    slot.connect(copy.output)
    return copy


def _change_quantization(layer: Layer, change: Callable[[Quantization], Quantization]) -> None:
    """Change the quantization that a layer states for its output."""
    descriptor: Any = layer.descriptor
    if requantize := getattr(descriptor, "requantize", None):
        changed = attrs.evolve(requantize, quantization=change(requantize.quantization))
        layer.descriptor = descriptor.with_changes(requantize=changed)
    elif isinstance(descriptor, L.ReinterpretDescriptor) and descriptor.quantization:
        layer.descriptor = descriptor.with_changes(quantization=change(descriptor.quantization))


def _kept_scales(axis: int, mask: Array, old: Quantization) -> Quantization:
    if old.axis != axis:
        return old
    return Quantization(np.compress(mask, old.scales), np.compress(mask, old.zero_points), axis)


def _set_entry(layer: Layer, parameter: str, position: int, value: int) -> list[Layer]:
    """Set one entry of a parameter, or of the input that stands for it. Returns layers that may now be unused."""
    descriptor: Any = layer.descriptor
    if parameter in layer.inputs.names and layer.inputs[parameter].source is not None:
        return _set_element(layer.inputs[parameter], position, value)
    if isinstance(descriptor, L.ViewsDescriptor) and descriptor.parts:  # the parts are no longer equal
        descriptor = descriptor.with_changes(parts=None, sizes=(0,) * descriptor.parts)
    entries = np.array(getattr(descriptor, parameter), object)
    if (parameter, entries.flat[position]) != ("shape", -1):
        entries.flat[position] = value
        layer.descriptor = descriptor.with_changes(**{parameter: entries.tolist()})
    return []


def _set_element(slot: InputSlot, position: int, value: int) -> list[Layer]:
    source = source_of(slot)
    info, chosen = source.info, _positions(slot) == position
    if info.elements and info.elements[position] == value:
        return []
    if source.constant is not None:
        tensor = ConstTensor(np.where(chosen, value, source.constant))
        _unshared(slot).descriptor = L.ConstantDescriptor(tensor=tensor)
    elif info.size == 1:
        slot.connect(np.full(info.static_shape, value, info.data_type.numpy))
    elif isinstance(source.layer.descriptor, L.OriginsDescriptor) and info.rank == 1:  # as exporters build shapes
        for part in _unshared(slot).inputs:
            if position < (size := _positions(part).size):
                return _set_element(part, position, value)
            position -= size
    else:
        slot.connect(L.where(chosen, np.array(value, info.data_type.numpy), source))
    return [source.layer]


def _may_use(sizes: OutputSlot, size: int) -> bool:
    """Whether any reader of a shape may use this size in it. Most only pick others, such as the batch."""
    for layer in (slot.layer for slot in sizes.consumers):
        if isinstance(layer.descriptor, L.CastDescriptor):
            if _may_use(layer.output, size):
                return True
        elif (
            Trait.REARRANGES not in layer.descriptor.traits
            or any(s.constant is None for s in layer.connected_sources[1:])
            or any(output.info.elements is None or size in output.info.elements for output in layer.outputs)
        ):
            return True
    return False


def _keep_result(layer: Layer, axis: int, lost: int) -> None:
    """Have the readers of a Shape layer get the old size of an axis. A model may compute with it."""
    descriptor: Any = layer.descriptor
    losses = descriptor.measure(tuple(lost if each == axis else 0 for each in range(layer.source().info.rank)))
    if any(losses):
        readers, restored = layer.output.consumers, L.add(layer.output, np.array(losses, descriptor.data_type.numpy))
        for slot in readers:
            slot.connect(restored)
