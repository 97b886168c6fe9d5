"""Computes quantized convolutions and matrix products: exact integer sums, and one rescaling of each."""

from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.backends.reference.quantized import exact_float_type, rounded
from netwright.core import Array, DataType, Rounding, TensorInfo


def sum_scales(input: TensorInfo, weights: TensorInfo, output: TensorInfo, rounding: Rounding) -> Array:
    """Output steps for each step of a sum, in the precision of the runtime that rounds this way.

    ONNX Runtime combines the three scales in float32. LiteRT does so in float64, for every operator and type.
    """
    assert input.quantization and weights.quantization and output.quantization
    products, step = input.quantization.scale * np.array(weights.quantization.scales), output.quantization.scale
    if rounding is Rounding.HALF_EVEN:
        return np.asarray(products.astype(np.float32) / np.float32(step))
    return np.asarray(products / np.float64(step))


def rescale_sums(sums: Array, scales: Array, rounding: Rounding, *, wide: bool = False) -> Array:
    """Turn integer sums into output steps. `wide` sums are those that LiteRT keeps in 64 bits."""
    if not rounding.is_fixed_point:
        return rounded(sums.astype(scales.dtype) * scales, rounding)
    multiply = fp.multiply_once if rounding is Rounding.FIXED_POINT_ONCE else fp.multiply
    return (fp.multiply_wide if wide else multiply)(sums, fp.quantize_multiplier(scales))


def _scales(call: Call[Any]) -> Array:
    input, weights = call.inputs[:2]
    assert input and weights
    return sum_scales(input, weights, call.output, call.rounding)


def _products(call: Call[Any], left: Array, right: Array, terms: int, *rest: None) -> Array:
    """Run the layer's own formula on integers, in a float type that holds any sum of `terms` products exactly."""
    real = exact_float_type(int(np.abs(left).max(initial=0)) * int(np.abs(right).max(initial=0)) * terms)
    return np.asarray(call.compute(left.astype(real), right.astype(real), *rest)).astype(np.int64)


@integer_kernel(
    L.ConvolutionDescriptor,
    L.DepthwiseConvolution2dDescriptor,
    L.TransposeConvolutionDescriptor,
    L.FullyConnectedDescriptor,
    any_rounding=True,
)
def weighted_sum(call: Call[Any], input: Array, weights: Array, bias: Array | None, *_: Array | None) -> Array:
    is_windowed = isinstance(call.parameters, L.WindowDescriptor)
    axis = call.parameters.layout.channel_axis(input.ndim) if is_windowed else -1
    terms = weights.size // call.output.static_shape[axis]
    sums = np.moveaxis(_products(call, input, weights, terms, None), axis, -1)
    bias_info = call.inputs[2]
    wide = call.bits == 16 and not (bias_info and bias_info.data_type is DataType.INT32)
    steps = rescale_sums(sums if bias is None else sums + bias, _scales(call), call.rounding, wide=wide)
    return np.moveaxis(steps, -1, axis)


@integer_kernel(L.BatchMatMulDescriptor, any_rounding=True)
def batch_matmul(call: Call[L.BatchMatMulDescriptor], left: Array, right: Array) -> Array | None:
    if call.quantization(1).axis is not None:
        return None
    sums = _products(call, left, right, left.shape[-2 if call.parameters.transpose_left else -1])
    return rescale_sums(sums, _scales(call)[0], call.rounding, wide=call.bits == 16)
