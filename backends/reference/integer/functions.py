"""Functions of one element, as LiteRT computes them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer import tables
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.backends.reference.quantized import rounded
from netwright.core import Array, DataType, Rounding
from netwright.layers import ActivationFunction as F
from netwright.layers import UnaryOperation as U

_LARGEST = 2**31
"""More steps than any output has."""


def clamp_steps(bounds: tuple[float, float], scale: float) -> tuple[int, int]:
    """The lowest and the highest result of a clamp, in steps from the zero point."""
    steps = rounded(np.array(bounds, np.float32) / np.float32(scale), Rounding.HALF_AWAY).clip(-_LARGEST, _LARGEST)
    return int(steps[0]), int(steps[1])


@integer_kernel(L.QuantizeDescriptor)
def requantize(call: Call[L.QuantizeDescriptor], x: Array) -> Array:
    return fp.rescale(x, call.ratio)


@integer_kernel(L.ActivationDescriptor)
def activation(call: Call[L.ActivationDescriptor], x: Array) -> Array | None:
    parameters, scale, output_scale = call.parameters, call.scale(), call.output_scale
    function, alpha = parameters.function, np.float32(parameters.alpha)
    if parameters.bounds:
        return fp.rescale(x, call.ratio).clip(*clamp_steps(parameters.bounds, float(output_scale)))
    if function is F.LEAKY_RELU:
        return fp.rescale(x, np.where(x < 0, float(alpha), 1) * call.ratio)
    if function is F.HARD_SWISH:
        return _hard_swish(x, scale, output_scale) if call.bits == 8 and scale < 128 * output_scale else None
    if call.bits == 16 and output_scale == 2**-15:
        if function is F.SIGMOID:
            return tables.sigmoid(x, float(scale))
        if function is F.TANH and parameters.alpha == parameters.beta == 1:
            return tables.tanh(x, float(scale))
    return _by_table(call, call.compute, x) if call.bits == 8 or function in (F.GELU, F.GELU_TANH) else None


@integer_kernel(L.PreluDescriptor)
def prelu(call: Call[L.PreluDescriptor], x: Array, alpha: Array) -> Array | None:
    slopes = call.inputs[1]
    if not (slopes and slopes.quantization) or slopes.quantization.axis is not None:
        return None
    return np.where(x < 0, fp.rescale(x * alpha, call.ratio * slopes.quantization.scale), fp.rescale(x, call.ratio))


@integer_kernel(L.ElementwiseUnaryDescriptor)
def unary(call: Call[L.ElementwiseUnaryDescriptor], x: Array) -> Array | None:
    scale, output_scale = call.scale(), call.output_scale
    low, high = ((end - call.output_zero_point) * output_scale for end in call.output.data_type.integer_range)
    match call.parameters.operation:
        case U.ABSOLUTE:
            return fp.rescale(np.abs(x), call.ratio)
        case U.RSQRT if call.bits == 8:
            return _inverse_sqrt(x, 1 / float(np.sqrt(scale) * output_scale))
        case U.RSQRT:
            return _by_table(call, lambda real: np.where(real > 0, call.compute(real), high), x)
        case U.LOG:
            return _by_table(call, lambda real: np.where(real > 0, call.compute(real), low), x)
        case U.SQRT:
            return np.asarray(np.trunc(np.sqrt(x.clip(0).astype(np.float32) * scale) / output_scale))
        case U.EXP:
            return _by_table(call, call.compute, x)
    return None


def _by_table(call: Call[Any], function: Callable[[Array], Array], x: Array) -> Array | None:
    if call.bits == 8:
        steps = function(x.astype(np.float32) * call.scale()) * (1 / call.output_scale)
        return rounded(np.nan_to_num(steps), Rounding.HALF_AWAY)
    if call.output.data_type is not DataType.INT16 or call.output_zero_point or call.quantization().zero_point:
        return None
    return tables.look_up(tables.make_table(function, call.scale(), 0, call.output_scale), x)


def _inverse_sqrt(x: Array, multiplier: float) -> Array:
    fraction_bits = 20
    roots = fp.multiply(1, fp.inverse_sqrt(x).shifted(fraction_bits))
    return np.where(x > 0, fp.multiply(roots, fp.quantize_multiplier(multiplier).shifted(-fraction_bits)), _LARGEST)


def _hard_swish(x: Array, scale: np.float32, output_scale: np.float32) -> Array:
    """In 16 bits: x, times a gate that rises from 0 at -3 to 1 at 3."""
    x, scale = x * 128, scale / 128
    to_gate, gate_shift = fp.quantize_multiplier(scale / np.float32(3 / 32768)).narrowed()
    to_output, output_shift = fp.quantize_multiplier(scale / output_scale).narrowed()
    # The last doubling comes after the product, so that saturating early does no harm.
    early = np.maximum(gate_shift - 1, 0)
    gate = fp.high_multiply(fp.saturating_shift_left(x, early, 16), to_gate, 16)
    gate = (fp.saturating_shift_left(gate, gate_shift - early, 16) + 32768) >> 1
    product = gate * fp.high_multiply(x, to_output, 16)
    return fp.rounding_shift_right(np.sign(product) * (np.abs(product) >> 15), -output_shift)
