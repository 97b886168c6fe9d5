"""Finds the inputs and outputs that are NCHW images, and makes them NHWC, for the option `channels_last`."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.core import INetwork, Layer, Trait
from netwright.core.types.layout import Permutation, inverse
from netwright.strategies.layout.commutation import commuted

_NCHW, _NHWC = L.DataLayout.NCHW, L.DataLayout.NHWC
_IMAGE_RANKS = (4, 5)


def image_permutations(edges: Iterable[Layer]) -> dict[str, Permutation]:
    """Map the name of each of these Input or Output layers that is an NCHW image to the permutation to NHWC."""
    ranks = {edge: (edge.output if edge.outputs else edge.source()).info.rank for edge in edges}
    orders = {edge: _NCHW.permutation_to(_NHWC, rank) for edge, rank in ranks.items() if rank in _IMAGE_RANKS}
    return {edge.name: order for edge, order in orders.items() if _is_image(edge, order)}


def _is_image(edge: Layer, to_last: Permutation) -> bool:
    """Tell whether an NCHW layer reads this input or writes this output, perhaps past layers that keep the axes.

    A Transpose from or to NHWC counts as one.
    """
    step, telltale = (_readers, to_last) if edge.outputs else (_writers, inverse(to_last))
    pending, seen = step(edge), set()
    while pending:
        layer = pending.pop()
        if layer in seen or not layer.computes or not layer.outputs or layer.outputs[0].info.rank != len(to_last):
            continue
        seen.add(layer)
        descriptor = layer.descriptor
        if isinstance(descriptor, L.TransposeDescriptor):
            if descriptor.permutation == telltale:
                return True
        elif hasattr(descriptor, "layout") and getattr(descriptor, "axes", None) is None:
            if descriptor.layout is _NCHW:
                return True
        elif Trait.ELEMENTWISE in descriptor.traits or commuted(layer, to_last):
            pending += step(layer)
    return False


def _readers(layer: Layer) -> list[Layer]:
    """List the layers that take a layer's results as data, not as weights."""
    slots = [slot for output in layer.outputs for slot in output.consumers]
    return [slot.layer for slot in slots if not slot.index or not hasattr(slot.layer.descriptor, "layout")]


def _writers(layer: Layer) -> list[Layer]:
    return [source.layer for source in layer.connected_sources]


def transpose_edges(network: INetwork, inputs: dict[str, Permutation], outputs: dict[str, Permutation]) -> None:
    """Permute the named inputs and outputs, with Transposes that leave the layers between them as they are."""
    for name, order in inputs.items():
        layer = network.inputs[name]
        turned, readers = L.TransposeDescriptor(permutation=order).infer(layer.output.info), layer.output.consumers
        with network.edit():
            layer.descriptor = layer.descriptor.with_changes(info=turned)
            restored = L.transpose(layer.output, inverse(order))
            for reader in readers:
                reader.connect(restored)
    for name, order in outputs.items():
        layer = network.outputs[name]
        layer.inputs[0].connect(L.transpose(layer.source(), order))
