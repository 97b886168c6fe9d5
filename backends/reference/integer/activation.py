"""Computes activations of quantized tensors, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer import tables
from netwright.backends.reference.integer.registry import BEYOND_RANGE, Call, integer_kernel
from netwright.backends.reference.quantized import rounded
from netwright.core import Array, Rounding
from netwright.layers import ActivationFunction as F


@integer_kernel(L.ActivationDescriptor)
def activation(call: Call[L.ActivationDescriptor], x: Array) -> Array | None:
    parameters, scale, output_scale = call.parameters, call.scale(), call.output_scale
    function, alpha = parameters.function, np.float32(parameters.alpha)
    if parameters.bounds:
        bounds = rounded(np.array(parameters.bounds, np.float32) / output_scale, Rounding.HALF_AWAY)
        low, high = map(int, bounds.clip(-BEYOND_RANGE, BEYOND_RANGE))
        return fp.rescale(x, call.ratio).clip(low, high)
    if function is F.LEAKY_RELU:
        return fp.rescale(x, np.where(x < 0, float(alpha), 1) * call.ratio)
    if function is F.HARD_SWISH:
        return _hard_swish(x, scale, output_scale) if call.bits == 8 and scale < 128 * output_scale else None
    if call.bits == 16 and output_scale == 2**-15:
        if function is F.SIGMOID:
            return tables.sigmoid(x, float(scale))
        if function is F.TANH and parameters.alpha == parameters.beta == 1:
            return tables.tanh(x, float(scale))
    return tables.apply(call, call.compute, x) if call.bits == 8 or function in (F.GELU, F.GELU_TANH) else None


@integer_kernel(L.PreluDescriptor)
def prelu(call: Call[L.PreluDescriptor], x: Array, alpha: Array) -> Array | None:
    slopes = call.inputs[1]
    if not (slopes and slopes.quantization) or slopes.quantization.axis is not None:
        return None
    return np.where(x < 0, fp.rescale(x * alpha, call.ratio * slopes.quantization.scale), fp.rescale(x, call.ratio))


def _hard_swish(x: Array, scale: np.float32, output_scale: np.float32) -> Array:
    """Compute hard swish in 16 bits: x, times a gate that rises from 0 at -3 to 1 at 3."""
    x, scale = x * 128, scale / 128
    to_gate, gate_shift = fp.quantize_multiplier(scale / np.float32(3 / 32768)).narrowed()
    to_output, output_shift = fp.quantize_multiplier(scale / output_scale).narrowed()
    # The last doubling comes after the product, so that saturating early does no harm.
    early = np.maximum(gate_shift - 1, 0)
    gate = fp.high_multiply(fp.saturating_shift_left(x, early, 16), to_gate, 16)
    gate = (fp.saturating_shift_left(gate, gate_shift - early, 16) + 32768) >> 1
    product = gate * fp.high_multiply(x, to_output, 16)
    return fp.rounding_shift_right(np.sign(product) * (np.abs(product) >> 15), -output_shift)
