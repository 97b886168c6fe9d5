"""Packed weights as plain ones."""

from netwright import layers as L
from netwright.backends.reference.evaluation import evaluate
from netwright.core import OutputSlot
from netwright.strategies.decompositions.registry import PATCHES, decomposes


@decomposes(L.DequantizePackedDescriptor)
def decoded(descriptor: L.DequantizePackedDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Unlike `fold_constants`, however much the weights grow."""
    if input.const_tensor is None:
        return None
    (layer,) = PATCHES[input.network].replaced
    return input.network.add_constant(evaluate(layer, [input.const_tensor])[0])
