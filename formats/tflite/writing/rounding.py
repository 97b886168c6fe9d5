"""Tells whether LiteRT rounds a quantized layer as Netwright does, and finds the shifts that its int16 sums do."""

import math

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot, Quantization, Rounding, dims
from netwright.formats.common.rounding import only_picks
from netwright.formats.tflite.rounding import rounding_for
from netwright.formats.tflite.writing.graph import Graph, Tensor, constant


def keeps_rounding(layer: Layer, is_micro: bool) -> bool:
    """Tell whether LiteRT's reference kernels, or TFLite Micro's, give the very integers that a layer does."""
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
    is_dense = isinstance(descriptor, L.FullyConnectedDescriptor)
    operator = "FULLY_CONNECTED" if is_dense and not is_micro else ""  # TFLite Micro's is in fixed point, as the others
    return rounding is rounding_for(operator, result.data_type)


def is_shift(layer: Layer) -> bool:
    """Tell whether a layer divides int16 by a power of two, as ADD and SUB do with `pot_scale_int16`."""
    descriptor = layer.descriptor
    if not isinstance(descriptor, L.QuantizeDescriptor) or not descriptor.requantize:
        return False
    given, result = layer.source().info, layer.output.info
    return (
        descriptor.requantize.rounding is Rounding.HALF_AWAY
        and given.data_type is DataType.INT16
        and result.data_type is DataType.INT16
        and result.quantization == Quantization(1.0)
        and _is_power_of_two(given.quantization, below=1)
    )


def before_shift(graph: Graph, operand: OutputSlot, sum: Layer) -> Tensor | None:
    """Find the tensor that the kernel of `sum` would itself shift to give this operand, if there is one."""
    result = sum.output.info.quantization
    if not _is_power_of_two(result) or any(slot.info.quantization != result for slot in sum.connected_sources):
        return None
    if not dims.same_shape(sum.source(0).info.shape, sum.source(1).info.shape):
        return None  # that kernel does not broadcast
    shifted = operand.layer.source() if isinstance(operand.layer.descriptor, L.ReinterpretDescriptor) else operand
    if not is_shift(shifted.layer):
        return None
    finer = shifted.layer.source()
    assert result
    assert finer.info.quantization
    stated = Quantization(finer.info.quantization.scale * result.scale)
    if finer.constant is not None:
        return constant(finer.constant, stated, finer.name)
    origin = finer.layer.source() if isinstance(finer.layer.descriptor, L.ReinterpretDescriptor) else finer
    if origin.info.quantization == stated:
        return graph.tensor(origin)
    return graph.compute("BITCAST", [origin], origin.info.with_type(DataType.INT16, stated))


def _is_power_of_two(quantization: Quantization | None, below: float = math.inf) -> bool:
    if quantization is None or quantization.axis is not None or quantization.zero_point:
        return False
    return math.frexp(quantization.scale)[0] == 0.5 and quantization.scale < below
