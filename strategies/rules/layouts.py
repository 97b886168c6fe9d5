"""Taking a whole network to channels-last or to channels-first."""

from netwright import layers as L
from netwright.core import ConstTensor, IRule, Layer, Patch, Proposal, dims, rule
from netwright.layers.commuting import inverse
from netwright.layers.transposing import layout_rules
from netwright.strategies.rules.rearranging import merge_reshapes, transpose_as_reshape

__all__ = ["to_layout"]


def to_layout(layout: L.DataLayout | str) -> list[IRule]:
    """Rules that take every layer to "NHWC" or "NCHW". Inputs and outputs keep their shapes.

    Transposes remain at the network's edges, and around layers that depend on the order of the elements.
    """
    moving = layout_rules(L.DataLayout(layout))
    return [*moving, transpose_as_reshape, merge_reshapes, shuffle_in_any_layout, transpose_into_weights]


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


@rule(L.FullyConnectedDescriptor)
def transpose_into_weights(layer: Layer) -> Proposal:
    """A FullyConnected reads a flattened image in the order in which it comes, with its weights reordered."""
    flat, weights = layer.source(), layer.source(1)
    if not isinstance(flat.layer.descriptor, L.ReshapingDescriptor) or flat.info.rank != 2 or weights.constant is None:
        return "it does not apply constant weights to a flattened tensor"
    image = flat.layer.source()
    if not isinstance(transpose := image.layer.descriptor, L.TransposeDescriptor) or transpose.permutation[:1] != (0,):
        return "the items of the batch are not transposed"
    sizes, (outputs, features) = image.info.shape[1:], weights.constant.shape
    if not all(isinstance(size, int) for size in sizes) or not features or dims.product(sizes) != features:
        return "a row is not one item of the batch"
    columns = weights.constant.reshape(image.info.with_shape((outputs, *sizes)).static_shape)
    columns = columns.transpose(inverse(transpose.permutation)).reshape(outputs, features)
    patch = Patch(image.layer, flat.layer, layer)
    rows, bias = L.reshape(patch.tap(image.layer.source()), (-1, features)), patch.tap_inputs(layer)[2]
    reordered = ConstTensor(columns, weights.info.quantization)
    return patch.replace(layer.output, L.apply(layer.descriptor, rows, reordered, bias))
