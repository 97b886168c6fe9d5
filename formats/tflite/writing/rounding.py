"""Whether LiteRT's reference kernels give a quantized layer's very integers."""

from netwright import layers as L
from netwright.core import Layer, Rounding
from netwright.formats.common.rounding import only_picks
from netwright.formats.tflite.rounding import rounding_for
from netwright.formats.tflite.writing.recognition import is_shift


def keeps_rounding(layer: Layer) -> bool:
    descriptor = layer.descriptor
    if not isinstance(descriptor, L.RequantizingDescriptor) or not (result := layer.outputs[0].info).quantization:
        return True
    inputs = [slot.info for slot in layer.connected_sources if slot.info.quantization]
    clamps = isinstance(descriptor, L.ActivationDescriptor) and descriptor.bounds
    if only_picks(layer) or is_shift(layer) or (clamps and inputs[0].quantization == result.quantization):
        return True
    rounding = descriptor.requantize.rounding if descriptor.requantize else Rounding.HALF_AWAY
    if isinstance(descriptor, L.QuantizeDescriptor):
        if not inputs:
            return rounding is not Rounding.HALF_EVEN
        if inputs[0].quantization and inputs[0].quantization.scales == result.quantization.scales:
            return True
    operator = "FULLY_CONNECTED" if isinstance(descriptor, L.FullyConnectedDescriptor) else ""
    return rounding is rounding_for(operator, result.data_type)
