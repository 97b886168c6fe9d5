"""Computes quantized softmax and its kin as LiteRT does. Each needs the output scale that LiteRT fixes for it."""

import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer import tables
from netwright.backends.reference.integer.registry import Call, integer_kernel
from netwright.core import Array, DataType

_SCORE_BITS, SUM_BITS = 5, 12
"""Integer bits of the scores' differences, and of the sum of their exponentials."""
_EXP = tables.make_table(np.exp, np.float64(10 / 65535), 32767, np.float64(2 / 65535))
_RECIPROCAL = tables.make_table(lambda x: 1 / (1 + x), np.float64(1 / 65535), -32768, np.float64(2 / 65535))


def _score_scaling(scale: float) -> tuple[fp.Multiplier, int]:
    """What turns a difference of 8-bit scores into fixed point, and the lowest difference that then fits."""
    multiplier = fp.quantize_multiplier(min(scale * 2 ** (31 - _SCORE_BITS), 2**31 - 1))
    return multiplier, -math.floor((2**_SCORE_BITS - 1) * 2.0 ** (31 - _SCORE_BITS - multiplier.shift))


@integer_kernel(L.SoftmaxDescriptor)
def softmax(call: Call[L.SoftmaxDescriptor], x: Array) -> Array | None:
    axis, beta = call.parameters.axis, np.float32(call.parameters.beta)
    output_bits = 8 * call.output.data_type.numpy.itemsize
    differences = x - x.max(axis, keepdims=True)
    if beta > 0 and call.bits == 16 and _has_scale(call, 2**-15):
        return _softmax16(differences, float(call.scale()) * float(beta), axis)
    if beta > 0 and call.bits == 8 and _has_scale(call, 2**-output_bits):
        _, powers, sums = exponentials(differences, float(call.scale()) * float(beta), axis)
        inverse, excess = fp.reciprocal(sums, SUM_BITS)
        return fp.rounding_shift_right(fp.high_multiply(inverse, powers), excess + 31 - output_bits)
    return None


@integer_kernel(L.LogSoftmaxDescriptor)
def log_softmax(call: Call[L.LogSoftmaxDescriptor], x: Array) -> Array | None:
    axis, scale = call.parameters.axis, float(call.scale()) * call.parameters.beta
    if scale <= 0 or call.bits != 8 or not _has_scale(call, 2**-4):
        return None
    differences = x - x.max(axis, keepdims=True)
    scores, _, sums = exponentials(differences, scale, axis)
    steps = fp.rounding_shift_right(scores - fp.logarithm(sums, SUM_BITS, _SCORE_BITS), 31 - _SCORE_BITS - 4)
    return np.where(differences < _score_scaling(scale)[1], -(2**16), steps)


@integer_kernel(L.L2NormalizationDescriptor)
def l2_normalization(call: Call[L.L2NormalizationDescriptor], x: Array) -> Array | None:
    if call.bits != 8 or not _has_scale(call, 2**-7):
        return None
    inverse = fp.inverse_sqrt((x * x).sum(call.parameters.axis, keepdims=True))
    if call.output.data_type is DataType.UINT8:
        return fp.multiply(x << 7, inverse)
    return fp.multiply(x, inverse.shifted(7))


def exponentials(differences: Array, scale: float, axis: int) -> tuple[Array, Array, Array]:
    """Exponentiate 8-bit scores less their maximum: the differences in fixed point, their powers, and the sums."""
    multiplier, lowest = _score_scaling(scale)
    scores = fp.multiply(np.maximum(differences, lowest), multiplier)
    powers = np.where(differences < lowest, 0, fp.exp_of_negative(scores, _SCORE_BITS))
    return scores, powers, fp.rounding_shift_right(powers, SUM_BITS).sum(axis, keepdims=True)


def _softmax16(differences: Array, scale: float, axis: int) -> Array:
    powers = tables.look_up(_EXP, fp.rescale(differences, scale / (10 / 65535)) + 32767)
    sums = powers.sum(axis, keepdims=True)
    length = fp.bit_length(sums)
    inverse = tables.look_up(_RECIPROCAL, fp.rounding_shift_right(sums << 17, length) - (3 << 15))
    return fp.rounding_shift_right(powers * inverse, length - 1)


def _has_scale(call: Call[Any], scale: float) -> bool:
    return math.isclose(call.output_scale, scale, rel_tol=1e-3)
