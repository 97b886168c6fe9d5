"""Attention reads and writes its heads where they lie, so the layers that split and merge them go."""

from netwright import layers as L
from netwright.core import BaseDescriptor, IRule, Layer, OutputSlot, Patch, Proposal, TensorInfo, layer_type, rule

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
    """The permutation of a Transpose that moves whole rows."""
    order = layer.descriptor.permutation if isinstance(layer.descriptor, L.TransposeDescriptor) else None
    return order if order and order[-1] == UNMOVED[-1] else None


def _is_reshape(layer: Layer) -> bool:
    return isinstance(layer.descriptor, L.ReshapingDescriptor)


def _before_splitting(tensor: OutputSlot) -> tuple[OutputSlot, tuple[int, ...]]:
    if order := _row_order(tensor.layer):
        tensor = tensor.layer.source()
    return tensor.layer.source() if _is_reshape(tensor.layer) else tensor, order or UNMOVED


def _after_merging(tensor: OutputSlot) -> tuple[OutputSlot, tuple[int, ...]]:
    reader = tensor.sole_consumer
    if not (reader and (order := _row_order(reader.layer))):
        return tensor, UNMOVED
    tensor = reader.layer.output
    if (reader := tensor.sole_consumer) and _is_reshape(reader.layer):
        tensor = reader.layer.output
    return tensor, tuple(map(order.index, UNMOVED))


@rule(L.AttentionDescriptor)
def attend_in_place(layer: Layer) -> Proposal:
    assert isinstance(layer.descriptor, L.AttentionDescriptor)
    operands, mask = [layer.source(n) for n in range(3)], layer.sources[3]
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
    return patch.replace(
        result, L.apply(descriptor, *map(patch.tap, sources), None if mask is None else patch.tap(mask))
    )


RULES: tuple[IRule, ...] = (attend_in_place,)
