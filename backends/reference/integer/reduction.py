"""Computes sums and means of quantized tensors, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.core import Array


def mean_multiplier(ratio: float, count: int) -> fp.Multiplier:
    """Return `ratio / count` as a multiplier. The division rounds the significand down."""
    significand, shift = map(int, fp.quantize_multiplier(ratio))
    extra = min(count.bit_length() - 1, 32, 31 + shift)
    return fp.Multiplier((significand << extra) // count, shift - extra)


@integer_kernel(L.ReduceDescriptor)
def reduce(call: Call[L.ReduceDescriptor], x: Array) -> Array | None:
    parameters = call.parameters
    if parameters.operation not in (L.ReduceOperation.SUM, L.ReduceOperation.MEAN):
        return None
    sums = np.asarray(x.sum(parameters.reduced_axes(x.ndim), keepdims=parameters.keep_dims))
    count = x.size // sums.size if parameters.operation is L.ReduceOperation.MEAN else 1
    return fp.multiply(sums, mean_multiplier(call.ratio, count))
