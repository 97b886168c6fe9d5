"""Computes arithmetic on two quantized tensors, as LiteRT does."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.core import Array
from netwright.layers import BinaryOperation as B


def addition_scales(left: float, right: float, bits: int) -> tuple[int, float]:
    """The left shift that gives both addends fine steps, and the real size of a step of their sum before that shift."""
    return 20 if bits == 8 else 15, 2 * max(left, right)


@integer_kernel(L.ElementwiseBinaryDescriptor)
def binary(call: Call[L.ElementwiseBinaryDescriptor], left: Array, right: Array) -> Array | None:
    left_scale, right_scale, output_scale = call.scale(0), call.scale(1), call.output_scale
    shift, common = addition_scales(float(left_scale), float(right_scale), call.bits)

    def aligned(shift: int) -> tuple[Array, Array]:
        first = fp.rescale(left << shift, float(left_scale) / common)
        return first, fp.rescale(right << shift, float(right_scale) / common)

    match operation := call.parameters.operation:
        case B.ADD | B.SUBTRACT:
            total = (np.add if operation is B.ADD else np.subtract)(*aligned(shift))
            return fp.rescale(total, common / float(output_scale * 2**shift))
        case B.SQUARED_DIFFERENCE:
            shift = 7 if call.bits == 8 else 0
            return fp.rescale(np.subtract(*aligned(shift)) ** 2, common**2 / float(output_scale * 4**shift))
        case B.MULTIPLY:
            return fp.rescale(left * right, float(left_scale) * float(right_scale) / float(output_scale))
        case B.DIVIDE if right.all():
            return _divide(left * np.sign(right), np.abs(right), float(left_scale / (right_scale * output_scale)))
    return None


def _divide(dividend: Array, divisor: Array, multiplier: float) -> Array:
    """Compute `dividend / divisor * multiplier` through the fixed-point reciprocal of a positive divisor."""
    inverse, excess = fp.reciprocal(divisor, 31)
    headroom = 31 - fp.bit_length(np.where(dividend < 0, ~dividend, dividend))
    quotient = fp.high_multiply(dividend << headroom, inverse)
    return fp.multiply(quotient, fp.quantize_multiplier(multiplier).shifted(-excess - headroom))
