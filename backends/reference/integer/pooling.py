"""Averages windows of quantized tensors, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.backends.reference.quantized import rounded
from netwright.core import Array, Rounding


@integer_kernel(L.PoolingDescriptor)
def pool(call: Call[L.PoolingDescriptor], x: Array) -> Array | None:
    """Average the stored values, so that a tie goes away from 0 and not from the zero point."""
    if call.parameters.algorithm is not L.PoolingAlgorithm.AVERAGE or call.quantization() != call.output.quantization:
        return None
    means = call.compute(x.astype(np.float64)) + call.output_zero_point
    return rounded(means, Rounding.HALF_AWAY) - call.output_zero_point
