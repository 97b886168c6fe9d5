"""Cancels and combines transposes and reshapes."""

import functools
from collections.abc import Collection

from netwright import layers as L
from netwright.core import Layer, OutputSlot, Patch, Proposal, dims, rule
from netwright.core.types.layout import Permutation, inverse, is_identity, keeps_order, permuted
from netwright.strategies.layout.commutation import commuted, is_elementwise
from netwright.strategies.layout.propagation import merge_transposes, rebuilt, restored, transposed_once
from netwright.strategies.rules.constant_folding import reshape_to

# How many elementwise layers a transpose crosses in search of another.
_MOST_CROSSED = 32


@rule(L.TransposeDescriptor)
def transpose_as_reshape(layer: Layer) -> Proposal:
    """A transpose that moves only axes of size 1 becomes a reshape."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    source = layer.source()
    if not keeps_order(source.info.shape, layer.descriptor.permutation):
        return "it changes the order of the elements"
    return _as_one_reshape(source, layer)


@rule(L.ReshapingDescriptor)
def merge_reshapes(layer: Layer) -> Proposal:
    """Consecutive reshapes become one, and any that end in the shape they began with go."""
    source = layer.source()
    follows_reshape = isinstance(source.layer.descriptor, L.ReshapingDescriptor)
    for origin in [source.layer.source(), source] if follows_reshape else [source]:
        if dims.same_shape(origin.info.shape, layer.output.info.shape):
            return Patch(layer).replace(layer.output, origin)
    if not follows_reshape:
        return "it changes the shape, and does not follow a reshape"
    return _as_one_reshape(source.layer.source(), layer)


@rule(L.ReshapingDescriptor)
def merge_reshapes_around_transpose(layer: Layer) -> Proposal:
    """A reshape of only the leading axes, which a transpose leaves in place, joins the reshape before it."""
    moved, shape = layer.source(), layer.output.info.shape
    if not (order := _permutation_of(moved)) or not moved.sole_consumer or moved.info.quantization:
        return "it is not the only reader of an unquantized Transpose"
    first = moved.layer.source().layer
    if not isinstance(first.descriptor, L.ReshapingDescriptor):
        return "the Transpose does not follow a reshape"
    unmoved = next((axis for axis, origin in enumerate(order) if axis != origin), len(order))
    leading = len(shape) - (len(order) - unmoved)
    if leading < 0 or not dims.same_shape(shape[leading:], moved.info.shape[unmoved:]):
        return "it changes axes that the Transpose moves"
    source, wanted = first.source(), (*shape[:leading], *first.output.info.shape[unmoved:])
    patch = Patch(moved.layer, layer)
    result = patch.tap(source)
    if not dims.same_shape(source.info.shape, wanted):
        if isinstance(descriptor := reshape_to(source, wanted), str):
            return descriptor
        result = L.apply(descriptor, result)
    order = (*range(leading), *(axis - unmoved + leading for axis in order[unmoved:]))
    return patch.replace(layer.output, L.transpose(result, order))


@rule(L.TransposeDescriptor)
def move_transpose_up(layer: Layer) -> Proposal:
    """A transpose crosses the elementwise layers before it, if it then cancels or merges on every path."""
    assert isinstance(layer.descriptor, L.TransposeDescriptor)
    order = layer.descriptor.permutation
    if not (crossed := _elementwise_before(layer)):
        return "it is not the only reader of an elementwise layer"
    inside = {layer, *crossed}
    edge = {s for each in crossed for s in each.connected_sources if s.layer not in inside and not _is_orderless(s)}
    orders = [_permutation_of(tensor) for tensor in edge]
    if not edge or any(len(each) != len(order) for each in orders):
        return "not every path to it begins with a Transpose"
    freed = sum(_is_read_only_by(tensor.layer, inside) for tensor in edge)
    if sum(not is_identity(permuted(each, order)) for each in orders) > freed:
        return "that would save no transpose"
    patch = Patch(*reversed(crossed), layer)
    moved: dict[OutputSlot, OutputSlot] = {}

    def read(tensor: OutputSlot, permutation: Permutation) -> OutputSlot:
        if tensor not in moved:
            moved[tensor] = transposed_once(patch, tensor, permutation)
        return moved[tensor]

    for each in reversed(crossed):
        if not (found := commuted(each, order)):
            return f"{each} does not commute with it"
        (moved[each.output],) = rebuilt(patch, each, found, read)
    return patch.replace(layer.output, moved[layer.source()])


@rule()
def transpose_result_once(layer: Layer) -> Proposal:
    """An elementwise layer whose inputs are transposed alike has its result transposed instead."""
    if len(layer.inputs) < 2 or not is_elementwise(layer):
        return "it is not an elementwise layer of several inputs"
    data = [source for source in dict.fromkeys(layer.connected_sources) if not _is_orderless(source)]
    orders = set(map(_permutation_of, data))
    if len(data) < 2 or len(orders) > 1 or not (order := orders.pop()):
        return "its inputs are not transposed alike"
    is_free = any(keeps_order(each.layer.source().info.shape, order) for each in data)
    if is_free or not all(_is_read_only_by(each.layer, {layer}) for each in data):
        return "that would save no transpose"
    if not (found := commuted(layer, inverse(order))):
        return "it does not commute with the transpose"
    patch = Patch(*(source.layer for source in data), layer)
    return restored(patch, layer, found, functools.partial(transposed_once, patch))


@rule(L.BatchMatMulDescriptor)
def transpose_into_matmul(layer: Layer) -> Proposal:
    """A transpose of the last two axes of a BatchMatMul's input becomes that layer's flag."""
    for index, flag in enumerate(("transpose_left", "transpose_right")):
        source = layer.source(index)
        rank, quantization = source.info.rank, source.info.quantization
        if _permutation_of(source) != (*range(rank - 2), rank - 1, rank - 2):
            continue
        if quantization is None or quantization.axis is None:
            patch = Patch(layer)
            inputs = patch.tap_inputs(layer)
            inputs[index] = patch.tap(source.layer.source())
            descriptor = layer.descriptor.with_changes(**{flag: not getattr(layer.descriptor, flag)})
            return patch.replace(layer.output, L.apply(descriptor, *inputs))
    return "no input with one scale has just its last two axes swapped"


def _elementwise_before(layer: Layer) -> list[Layer]:
    """The elementwise layers of full rank whose results lead only to `layer`, each before those that it reads."""
    found = [layer]
    for reader in found:
        for before in (source.layer for source in reader.connected_sources):
            fits = is_elementwise(before) and len(before.outputs) == 1 and before not in found
            if not fits or len(found) > _MOST_CROSSED or before.output.info.rank != layer.output.info.rank:
                continue
            if _is_read_only_by(before, found):
                found.append(before)
    return found[1:]


def _is_read_only_by(layer: Layer, readers: Collection[Layer]) -> bool:
    return all(reader in readers for reader in layer.network.graph.successors(layer))


def _is_orderless(tensor: OutputSlot) -> bool:
    """Whether `tensor` is a constant or a scalar, so that transposing it needs no layer."""
    return tensor.const_tensor is not None or tensor.info.rank == 0


def _permutation_of(tensor: OutputSlot) -> Permutation:
    """The permutation of the Transpose that gives `tensor`. It is empty if another layer does."""
    descriptor = tensor.layer.descriptor
    return descriptor.permutation if isinstance(descriptor, L.TransposeDescriptor) else ()


def _as_one_reshape(source: OutputSlot, layer: Layer) -> Proposal:
    """Replace `layer` by a Reshape of `source`, to plain integers and at most one -1, which every format can hold."""
    shape = [dim if isinstance(dim, int) else -1 for dim in layer.output.info.shape]
    quantization = source.info.quantization
    if shape.count(-1) > 1 or (-1 in shape and 0 in shape) or (quantization and quantization.axis is not None):
        return "a Reshape cannot express its result"
    patch = Patch(layer)
    return patch.replace(layer.output, L.reshape(patch.tap(source), shape))


RULES = (
    merge_transposes,
    transpose_as_reshape,
    merge_reshapes,
    merge_reshapes_around_transpose,
    move_transpose_up,
    transpose_result_once,
    transpose_into_matmul,
)
