"""Computes mathematical functions of quantized elements, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer import tables
from netwright.backends.reference.integer.registry import BEYOND_RANGE, Call, integer_kernel
from netwright.core import Array
from netwright.layers import UnaryOperation as U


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
            return tables.apply(call, lambda real: np.where(real > 0, call.compute(real), high), x)
        case U.LOG:
            return tables.apply(call, lambda real: np.where(real > 0, call.compute(real), low), x)
        case U.SQRT:
            return np.asarray(np.trunc(np.sqrt(x.clip(0).astype(np.float32) * scale) / output_scale))
        case U.EXP:
            return tables.apply(call, call.compute, x)
    return None


def _inverse_sqrt(x: Array, multiplier: float) -> Array:
    """Compute `multiplier / sqrt(x)` in fixed point. It saturates where x is not positive."""
    fraction_bits = 20
    roots = fp.multiply(1, fp.inverse_sqrt(x).shifted(fraction_bits))
    return np.where(x > 0, fp.multiply(roots, fp.quantize_multiplier(multiplier).shifted(-fraction_bits)), BEYOND_RANGE)
