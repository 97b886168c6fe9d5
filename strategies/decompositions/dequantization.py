"""A quantized layer as the float layer between Dequantize and Quantize."""

from netwright import layers as L
from netwright.core import BaseDescriptor, OutputSlot, Requantization, Rounding, TensorInfo
from netwright.strategies.decompositions.registry import Results

_CONVERSIONS = L.QuantizeDescriptor, L.DequantizeDescriptor, L.ReinterpretDescriptor, L.StandInDescriptor


def through_floats(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    if isinstance(descriptor, _CONVERSIONS) or not any(each is not None and each.info.quantization for each in inputs):
        return None
    infos = descriptor.output_infos([None if each is None else each.info for each in inputs])
    rounding = Rounding.HALF_AWAY
    if isinstance(descriptor, L.RequantizingDescriptor) and descriptor.requantize:
        rounding, descriptor = descriptor.requantize.rounding, descriptor.with_changes(requantize=None)
    reals = {each: L.dequantize(each) for each in dict.fromkeys(inputs) if each is not None and each.info.quantization}
    results = L.apply_many(descriptor, *(None if each is None else reals.get(each, each) for each in inputs))
    return [_stored(result, info, rounding) for result, info in zip(results, infos, strict=True)]


def _stored(real: OutputSlot, info: TensorInfo, rounding: Rounding) -> OutputSlot:
    if info.quantization is None:
        return real
    return L.apply(L.QuantizeDescriptor(requantize=Requantization(info.quantization, info.data_type, rounding)), real)
