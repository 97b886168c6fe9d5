"""Turns a group of elementwise layers on bytes into tables of CpuRef's results.

If the group reads just one tensor, and constants that differ at most by channel, its result follows from the channel
and that tensor's byte. `y * sigmoid(y * c)` is such a group.
"""

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.passes.integer import BYTES, ClampedBinaryDescriptor, every_byte, on_reference
from netwright.core import Array, BaseDescriptor, Layer, OutputSlot, Patch, Proposal, TensorInfo, dims, layer_type, rule

_ELEMENTWISE = L.ActivationDescriptor, L.QuantizeDescriptor, ClampedBinaryDescriptor
_MOST_LAYERS = 16
_LEAST_PIXELS = 16
"""With fewer, reading a table for each channel takes longer than the layers do."""


@layer_type()
class TabulatedDescriptor(BaseDescriptor):
    """Replaces bytes by those of `result`, from `tables` [any, 256]. `numbers` picks one for each channel."""

    result: TensorInfo

    def infer(self, input: TensorInfo, tables: TensorInfo, numbers: TensorInfo | None = None) -> TensorInfo:
        return self.result.with_shape(input.shape)


@rule(*_ELEMENTWISE)
def tabulate(layer: Layer) -> Proposal:
    """Merge an 8-bit elementwise layer with those after it that depend on nothing but its input and constants."""
    input = next((each for each in layer.connected_sources if each.constant is None), None)
    followers = _followers(layer, input) if input is not None else []
    group = next(filter(None, (_closed_group(last, followers) for last in reversed(followers))), [])
    if input is None or len(group) < 2:
        return "it starts no group of elementwise layers with one input and one result"
    tables, numbers = _tables(group, input)
    patch, output = Patch(*group), group[-1].output
    constants = map(patch.network.add_constant, [tables, numbers] if len(tables) > 1 else [tables])
    fused = TabulatedDescriptor(result=output.info.with_shape(()))
    return patch.replace(output, L.apply(fused, patch.tap(input), *constants))


def _followers(first: Layer, input: OutputSlot) -> list[Layer]:
    """The layers whose results follow from the channel and the byte of `input`, each after those that it reads."""
    found = [first] if _follows(first, [input]) else []
    known = [input, first.output]
    for tensor in known if found else ():  # it grows
        for reader in (slot.layer for slot in tensor.consumers):
            if len(found) < _MOST_LAYERS and reader not in found and _follows(reader, known):
                found.append(reader)
                known.append(reader.output)
    return found


def _follows(layer: Layer, known: list[OutputSlot]) -> bool:
    """Whether a layer is elementwise on bytes, and reads only `known` tensors and constants that a table can hold."""
    if not isinstance(layer.descriptor, _ELEMENTWISE) or layer.output.info.shape != known[0].info.shape:
        return False
    infos = [each.info for each in (*layer.connected_sources, layer.output)]
    if any(info.data_type not in BYTES or (info.quantization and info.quantization.axis is not None) for info in infos):
        return False
    pixels = dims.product(layer.output.info.shape[:-1])
    has_many_pixels = not isinstance(pixels, int) or pixels >= _LEAST_PIXELS
    return all(
        each is not None and (each.size == 1 or (has_many_pixels and 0 < each.size == each.shape[-1]))
        for each in (source.constant for source in layer.connected_sources if source not in known)
    )


def _closed_group(last: Layer, followers: list[Layer]) -> list[Layer]:
    """The followers that `last` needs, and itself. None of them, if some other layer needs them too."""
    group = [last]
    for layer in reversed(followers):
        inside = [slot.layer in group for slot in layer.output.consumers]
        if any(inside):
            if not all(inside):
                return []
            group.insert(0, layer)
    return group


def _tables(group: list[Layer], input: OutputSlot) -> tuple[Array, Array]:
    """Tabulate a group. Gives the tables, which channels with equal constants share, and each channel's number."""
    constants = {
        each: each.constant for layer in group for each in layer.connected_sources if each.constant is not None
    }
    columns = np.column_stack(np.broadcast_arrays([0], *(each.ravel() for each in constants.values())))
    distinct, numbers = np.unique(columns, axis=0, return_inverse=True)
    values = {each: distinct[:, [n]].astype(each.info.data_type.numpy) for n, each in enumerate(constants, 1)}
    values[input] = np.tile(every_byte(input.info.data_type), (len(distinct), 1))
    for layer in group:
        operands, function = [(each.info, values[each]) for each in layer.connected_sources], layer.descriptor
        head, bounds = (
            (function.head, function.bounds) if isinstance(function, ClampedBinaryDescriptor) else (function, None)
        )
        result = on_reference(head, *operands)
        values[layer.output] = result.clip(*bounds) if bounds else result
    return values[group[-1].output], numbers.ravel().astype(np.int32)
