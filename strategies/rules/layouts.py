"""Takes a whole network to channels-last or to channels-first."""

from netwright import layers as L
from netwright.core import ConstTensor, IRule, Layer, Patch, Proposal, dims, rule
from netwright.core.types.layout import inverse
from netwright.core.types.storage import read_only
from netwright.strategies.layout.propagation import layout_rules, shuffle_in_any_layout
from netwright.strategies.rules.transposes import merge_reshapes, transpose_as_reshape


def to_layout(layout: L.DataLayout | str) -> list[IRule]:
    """Rules that take every layer to "NHWC" or "NCHW". Inputs and outputs keep their shapes.

    Transposes remain at the network's edges, and around layers that depend on the order of the elements.
    """
    moving = layout_rules(L.DataLayout(layout))
    return [*moving, transpose_as_reshape, merge_reshapes, shuffle_in_any_layout, transpose_into_weights]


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
    reordered = ConstTensor(read_only(columns), weights.info.quantization)
    return patch.replace(layer.output, L.apply(layer.descriptor, rows, reordered, bias))
