"""Which quantized layers give the same integers in ONNX, where ties always round to even."""

from netwright import layers as L
from netwright.core import Layer, Rounding
from netwright.formats.common.rounding import only_picks


def keeps_rounding(layer: Layer) -> bool:
    descriptor = layer.descriptor
    results = {slot.info.quantization for slot in layer.outputs} - {None}
    if not results or not isinstance(descriptor, L.RequantizingDescriptor | L.RecurrentDescriptor):
        return True
    requantize = descriptor.requantize if isinstance(descriptor, L.RequantizingDescriptor) else None
    if requantize and requantize.rounding is Rounding.HALF_EVEN:
        return True
    return only_picks(layer)
