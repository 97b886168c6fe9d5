"""Replaces quantized layers with float ones, and packed weights with plain ones."""

from netwright import layers as L
from netwright.backends.reference.evaluation import evaluate
from netwright.core import BaseDescriptor, OutputSlot, Requantization, Rounding, TensorInfo
from netwright.core.rewriting.patch import PATCHES
from netwright.strategies.decompositions.helpers import is_quantized
from netwright.strategies.decompositions.registry import Decomposition, Results, decomposes

_CONVERSIONS = L.QuantizeDescriptor, L.DequantizeDescriptor, L.ReinterpretDescriptor, L.StandInDescriptor


@decomposes(L.DequantizePackedDescriptor, faster="many times, since it decodes once and not in every run")
def decoded(descriptor: L.DequantizePackedDescriptor, input: OutputSlot, *rest: OutputSlot | None) -> OutputSlot | None:
    """Decode constant packed weights, which `fold_constants` never does."""
    if any(each is not None and each.const_tensor is None for each in (input, *rest)):
        return None
    (layer,) = PATCHES[input.network].replaced
    constants = [None if each is None else each.const_tensor for each in (input, *rest)]
    return input.network.add_constant(evaluate(layer, constants)[0])


def through_floats(descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> Results | None:
    """Put the float form of a quantized layer between Dequantize and Quantize."""
    if isinstance(descriptor, _CONVERSIONS) or not is_quantized(*inputs):
        return None
    infos = descriptor.output_infos([None if each is None else each.info for each in inputs])
    rounding = Rounding.HALF_AWAY
    if isinstance(descriptor, L.RequantizingDescriptor) and descriptor.requantize:
        rounding, descriptor = descriptor.requantize.rounding, descriptor.with_changes(requantize=None)
    reals = {each: L.dequantize(each) for each in dict.fromkeys(inputs) if each is not None and each.info.quantization}
    results = L.apply_many(descriptor, *(None if each is None else reals.get(each, each) for each in inputs))
    return [_stored(result, info, rounding) for result, info in zip(results, infos, strict=True)]


THROUGH_FLOATS = Decomposition(through_floats, inexact="floats round otherwise than the layer's integers")
"""It is not registered, since it takes users' types too, and comes after all others."""


def _stored(real: OutputSlot, info: TensorInfo, rounding: Rounding) -> OutputSlot:
    if info.quantization is None:
        return real
    return L.apply(L.QuantizeDescriptor(requantize=Requantization(info.quantization, info.data_type, rounding)), real)
