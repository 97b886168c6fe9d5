"""Lets Attention read and write its heads where they lie, so that the layers that split and merge them go.

Reshape -> Transpose -> Attention -> Transpose -> Reshape      becomes      StridedAttention
"""

from netwright import layers as L
from netwright.core import BaseDescriptor, Layer, OutputSlot, Patch, Proposal, TensorInfo, layer_type, rule

UNMOVED = 0, 1, 2, 3


@layer_type()
class StridedAttentionDescriptor(BaseDescriptor):
    """Attention, with any Reshape and then Transpose before each input, and the reverse after the output."""

    attention: L.AttentionDescriptor
    shapes: tuple[tuple[int, ...], ...]
    """Of the output, the query, the key and the value, as [batch, heads, sequence, size]."""
    orders: tuple[tuple[int, ...], ...]
    """For each of those, where each of its axes comes in memory."""
    output_shape: tuple[int, ...]

    def infer(
        self, query: TensorInfo, key: TensorInfo, value: TensorInfo, mask: TensorInfo | None = None
    ) -> TensorInfo:
        return TensorInfo(self.output_shape)


def _row_order(layer: Layer) -> tuple[int, ...] | None:
    """The permutation of a Transpose that keeps the last of four axes in place, or None for any other layer."""
    order = layer.descriptor.permutation if isinstance(layer.descriptor, L.TransposeDescriptor) else None
    return order if order and order[-1] == UNMOVED[-1] else None


def _is_reshape(layer: Layer) -> bool:
    return isinstance(layer.descriptor, L.ReshapingDescriptor)


def _before_splitting(tensor: OutputSlot) -> tuple[OutputSlot, tuple[int, ...]]:
    """The tensor before any Reshape and Transpose that lead to this one, and the order of the axes in it."""
    if order := _row_order(tensor.layer):
        tensor = tensor.layer.source()
    return tensor.layer.source() if _is_reshape(tensor.layer) else tensor, order or UNMOVED


def _after_merging(tensor: OutputSlot) -> tuple[OutputSlot, tuple[int, ...]]:
    """The tensor after any Transpose and Reshape that alone read this one, and the order of the axes in it."""
    reader = tensor.sole_consumer
    if not (reader and (order := _row_order(reader.layer))):
        return tensor, UNMOVED
    tensor = reader.layer.output
    if (reader := tensor.sole_consumer) and _is_reshape(reader.layer):
        tensor = reader.layer.output
    return tensor, tuple(map(order.index, UNMOVED))


@rule(L.AttentionDescriptor)
def attend_in_place(layer: Layer) -> Proposal:
    """Absorb the reshapes and transposes around an Attention into its strides."""
    assert isinstance(layer.descriptor, L.AttentionDescriptor)
    operands, mask = layer.connected_sources[:3], layer.connected_sources[3:]
    (result, *sources), orders = zip(_after_merging(layer.output), *map(_before_splitting, operands), strict=True)
    if result is layer.output and sources == operands:
        return "no layer splits or merges its heads"
    descriptor = StridedAttentionDescriptor(
        attention=layer.descriptor,
        shapes=tuple(tensor.info.static_shape for tensor in (layer.output, *operands)),
        orders=orders,
        output_shape=result.info.static_shape,
    )
    patch = Patch(layer)
    return patch.replace(result, L.apply(descriptor, *map(patch.tap, [*sources, *mask])))
