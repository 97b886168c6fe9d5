"""Lets Attention read and write its heads where they lie, so that the layers that split and merge them go.

Reshape -> Transpose -> Attention -> Transpose -> Reshape      becomes      StridedAttention
"""

from netwright import layers as L
from netwright.backends.cpu.passes.halves import before_widening
from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    Dim,
    Layer,
    OutputSlot,
    Patch,
    Proposal,
    Shape,
    TensorInfo,
    dims,
    layer_type,
    rule,
)

UNMOVED = 0, 1, 2, 3


@layer_type()
class StridedAttentionDescriptor(BaseDescriptor):
    """Attention, with any Reshape and then Transpose before each input, and the reverse after the output."""

    attention: L.AttentionDescriptor
    shapes: tuple[tuple[Dim, ...] | None, ...] = (None,) * 4
    """For the output, the query, the key and the value: the four sizes to reshape it to, if it lacks them."""
    orders: tuple[tuple[int, ...], ...] = (UNMOVED,) * 4
    """For each of those, the permutation that then gives [batch, heads, sequence, size]."""
    output_shape: tuple[Dim, ...] = ()

    def infer(
        self, query: TensorInfo, key: TensorInfo, value: TensorInfo, mask: TensorInfo | None = None
    ) -> TensorInfo:
        return TensorInfo(self.output_shape)


def _row_order(layer: Layer) -> tuple[int, ...] | None:
    """The permutation of a Transpose that keeps the last of four axes in place, or None for any other layer."""
    order = layer.descriptor.permutation if isinstance(layer.descriptor, L.TransposeDescriptor) else None
    return order if order and order[-1] == UNMOVED[-1] else None


def _is_reshape(layer: Layer) -> bool:
    """Whether it is a reshape that can go: one whose sizes are known wherever those of its input are."""
    if not isinstance(layer.descriptor, L.ReshapingDescriptor):
        return False
    before, after = (set().union(*map(dims.names_in, each.info.shape)) for each in (layer.source(), layer.output))
    return after <= before and UNKNOWN not in (*layer.source().info.shape, *layer.output.info.shape)


def _before_splitting(tensor: OutputSlot) -> tuple[OutputSlot, Shape | None, tuple[int, ...]]:
    """The tensor before any Reshape and Transpose that lead to this one, with their shape and permutation."""
    if order := _row_order(tensor.layer):
        tensor = tensor.layer.source()
    if _is_reshape(tensor.layer):
        return tensor.layer.source(), tensor.info.shape, order or UNMOVED
    return tensor, None, order or UNMOVED


def _as_stored(key: OutputSlot, value: OutputSlot) -> tuple[OutputSlot, OutputSlot]:
    """The key and the value before their Casts, if both are stored in one 16-bit type, as a cache may be."""
    narrow_key, narrow_value = before_widening(key), before_widening(value)
    if narrow_key is None or narrow_value is None or narrow_key.info.data_type is not narrow_value.info.data_type:
        return key, value
    return narrow_key, narrow_value


def _after_merging(tensor: OutputSlot) -> tuple[OutputSlot, Shape | None, tuple[int, ...]]:
    """The tensor after any Transpose and Reshape that alone read this one, with what leads back from it."""
    reader = tensor.sole_consumer
    if not (reader and (order := _row_order(reader.layer))):
        return tensor, None, UNMOVED
    tensor, back = reader.layer.output, tuple(map(order.index, UNMOVED))
    if (reader := tensor.sole_consumer) and _is_reshape(reader.layer):
        return reader.layer.output, tensor.info.shape, back
    return tensor, None, back


@rule(L.AttentionDescriptor)
def attend_in_place(layer: Layer) -> Proposal:
    """Absorb the reshapes and transposes around an Attention into its strides, and Casts of its key and value."""
    assert isinstance(layer.descriptor, L.AttentionDescriptor)
    operands, mask = layer.connected_sources[:3], layer.connected_sources[3:]
    found = _after_merging(layer.output), *map(_before_splitting, [operands[0], *_as_stored(*operands[1:])])
    (result, *sources), shapes, orders = zip(*found, strict=True)
    if result is layer.output and sources == operands:
        return "no layer splits or merges its heads"
    if UNKNOWN in result.info.shape:
        return "its sizes are known only from those of its inputs"
    descriptor = StridedAttentionDescriptor(
        attention=layer.descriptor, shapes=shapes, orders=orders, output_shape=result.info.shape
    )
    patch = Patch(layer)
    return patch.replace(result, L.apply(descriptor, *map(patch.tap, [*sources, *mask])))
