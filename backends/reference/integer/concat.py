"""Joins quantized tensors whose scales differ, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.backends.reference.quantized import rounded
from netwright.core import Array, Rounding


@integer_kernel(L.OriginsDescriptor)
def concat(call: Call[L.OriginsDescriptor], *inputs: Array) -> Array:
    def rescaled(index: int, x: Array) -> Array:
        if call.quantization(index) == call.output.quantization:
            return x.astype(np.float64)
        zero_point, ratio = call.quantization(index).zero_point, call.scale(index) * (1 / call.output_scale)
        return rounded((x + zero_point).astype(np.float32) * ratio - zero_point * ratio, Rounding.HALF_AWAY)

    return np.asarray(call.compute(*(rescaled(index, x) for index, x in enumerate(inputs))))
