"""Builds the quantized layers whose types LiteRT's kernels lack.

Those kernels do not mix uint8 with int8. Moving values and their zero point by 128, a change of sign, turns one into
the other exactly.
"""

import attrs
import numpy as np

from netwright import layers as L
from netwright.core import BaseDescriptor, ConstTensor, DataType, Layer, OutputSlot, Quantization, Rounding
from netwright.formats.tflite.writing.limits import BYTES
from netwright.formats.tflite.writing.registry import decomposes
from netwright.strategies.decompositions.registry import Priority, Results

_HALF = 128
_WEIGHTED = (
    L.Convolution2dDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.TransposeConvolution2dDescriptor,
    L.FullyConnectedDescriptor,
    L.BatchMatMulDescriptor,
)


def _moved(quantization: Quantization, data_type: DataType) -> Quantization:
    """Return the quantization that bytes have after a change of sign to `data_type`."""
    offset = _HALF if data_type is DataType.UINT8 else -_HALF
    return Quantization(quantization.scales, np.add(quantization.zero_points, offset), quantization.axis)


def _as(tensor: OutputSlot, data_type: DataType) -> OutputSlot:
    """Change the sign of quantized bytes to `data_type`. Any other tensor stays as it is."""
    info = tensor.info
    if not info.quantization or info.data_type not in BYTES or info.data_type is data_type:
        return tensor
    quantization = _moved(info.quantization, data_type)
    if tensor.constant is None:
        return L.quantize(tensor, quantization, data_type, rounding=Rounding.FIXED_POINT)
    flipped = (tensor.constant.view(np.uint8) ^ np.uint8(_HALF)).view(data_type.numpy)
    return tensor.network.add_constant(ConstTensor(flipped, quantization))


def with_sign(data_type: DataType, descriptor: BaseDescriptor, *inputs: OutputSlot | None) -> list[OutputSlot]:
    """Build a layer with all its quantized bytes in `data_type`, int8 or uint8, between changes of sign."""
    wanted = descriptor.output_infos([None if each is None else each.info for each in inputs])
    stated = descriptor.requantize if isinstance(descriptor, L.RequantizingDescriptor) else None
    if stated and wanted[0].data_type in BYTES:
        moved = stated.quantization if wanted[0].data_type is data_type else _moved(stated.quantization, data_type)
        descriptor = descriptor.with_changes(requantize=attrs.evolve(stated, quantization=moved, data_type=data_type))
    results = L.apply_many(descriptor, *(None if each is None else _as(each, data_type) for each in inputs))
    return [_as(result, info.data_type) for result, info in zip(results, wanted, strict=True)]


@decomposes(*_WEIGHTED, priority=Priority.TYPE)
def with_one_sign(
    descriptor: BaseDescriptor, input: OutputSlot, weights: OutputSlot, *others: OutputSlot | None
) -> Results | None:
    """Give a layer's bytes one sign: int8 if its weights are symmetric or its kernel has no other, and else uint8."""
    stated, given = weights.info.quantization, (input, weights, *others)
    if not stated or input.info.data_type not in BYTES or weights.info.data_type not in BYTES:
        return None
    middle = _HALF * (weights.info.data_type is DataType.UINT8)
    has_uint8 = not isinstance(descriptor, L.BatchMatMulDescriptor)
    data_type = DataType.UINT8 if has_uint8 and set(stated.zero_points) != {middle} else DataType.INT8
    (result,) = descriptor.output_infos([None if each is None else each.info for each in given])
    types = {input.info.data_type, weights.info.data_type, result.data_type}
    if types == {data_type} or (has_uint8 and types == {DataType.UINT8} and stated.axis is None):
        return None
    return with_sign(data_type, descriptor, *given)


def is_sign_change(layer: Layer) -> bool:
    """Tell whether a layer only turns int8 into uint8, or the reverse, and keeps the real values."""
    if not isinstance(layer.descriptor, L.QuantizeDescriptor):
        return False
    given, result = layer.source().info, layer.output.info
    if not given.quantization or {given.data_type, result.data_type} != set(BYTES):
        return False
    return result.quantization == _moved(given.quantization, result.data_type)


@decomposes(L.DynamicQuantizeDescriptor)
def dynamic_quantize_by_arithmetic(_: L.DynamicQuantizeDescriptor, input: OutputSlot) -> list[OutputSlot]:
    """Spread the input's range, widened to hold 0, over the 256 values of uint8."""
    low, high = L.minimum(L.reduce_min(input), 0.0), L.maximum(L.reduce_max(input), 0.0)
    step = (high - low) / 255.0
    scale = L.where(L.equal(step, 0.0), 1.0, step)
    point = L.bounded_relu(L.round_even(-low / scale), 0, 255)
    values = L.bounded_relu(L.round_even(input / scale) + point, 0, 255)
    return [L.cast(values, DataType.UINT8), scale, L.cast(point, DataType.UINT8)]


@decomposes(L.DequantizeDescriptor)
def dequantize_by_arithmetic(descriptor: L.DequantizeDescriptor, input: OutputSlot) -> OutputSlot | None:
    """Dequantize as `(x - zero_point) * scale`, or to a 16-bit float by way of float32."""
    if descriptor.data_type in (DataType.FLOAT16, DataType.BFLOAT16):
        return L.cast(L.dequantize(input), descriptor.data_type)
    if not input.info.quantization or descriptor.data_type is not DataType.FLOAT32:
        return None
    scales, points = input.info.quantization.arrays(input.info.rank)
    return L.multiply(L.cast(L.cast(input, DataType.INT64) - points, DataType.FLOAT32), scales)
