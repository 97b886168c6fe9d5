"""Turns the bias of a layer that becomes a quantized one into 32-bit integers.

Such a layer sums products of integers, so one step of its sum is worth `input scale * weights scale`. The bias is added
to that sum, and must be counted in the same steps.
"""

import numpy as np

from netwright.core import Array, ConstTensor, DataType, Quantization, Requantization, TensorInfo, require
from netwright.core.types.storage import read_only

# In steps of the output: about this share of the results moves when a float bias is rounded to the sum's scale.
_BIAS_ERROR = 0.02
# In steps of the output, if the errors of all the weights add up. Those of ordinary inputs mostly cancel.
_WORST_WEIGHTS_ERROR = 0.25
# A bias below this leaves half of a 32-bit sum to the products.
_ROOMY = 2**30
# Quantizers give a nearly dead channel a bias of up to 2**31, and rounding its scale may add a little.
_LARGEST = 2**31 + 2**10
_TOO_LARGE = "its bias is too large for a 32-bit sum"


def integer_bias(
    data: ConstTensor, input: TensorInfo, weights: TensorInfo, axis: int, output: Requantization
) -> ConstTensor:
    """Convert the bias `data`, floating-point or quantized, to steps of the sum. A large one comes out as int64.

    `axis` is that of the output channels in the weights. It raises if the bias is too large, or rounding shows.
    """
    require(input.quantization and weights.quantization, "its input or its weights are plain integers")
    assert input.quantization and weights.quantization
    real = data.array.astype(np.float64)
    if data.info.quantization:
        scales, zero_points = data.info.quantization.arrays(real.ndim)
        real = (real - zero_points) * scales
    require(weights.quantization.axis in (None, axis), "its weights do not have a scale for each output channel")
    quantization = _sum_quantization(input.quantization, weights.quantization)
    steps = np.rint(real / quantization.scales)
    require(np.all(np.abs(steps) <= _LARGEST), _TOO_LARGE)
    error = np.abs(steps * quantization.scales - real) / output.quantization.scale
    require(np.all(error <= _BIAS_ERROR), "rounding its bias would change the results")
    return ConstTensor(steps.astype(np.int32 if np.all(np.abs(steps) < _ROOMY) else np.int64), quantization)


def within_32_bits(
    weights: ConstTensor | None, axis: int, bias: ConstTensor, input: TensorInfo, output: Requantization
) -> tuple[ConstTensor, ConstTensor]:
    """Change the weights and a large bias so that no 32-bit sum wraps around, or raise if the results would show it.

    A bias that saturates the result is cut short. Any other large one is halved, and the scale of its weights doubled:
    beside such a bias they hardly count. `axis` is that of the output channels in the weights.
    """
    require(weights is not None, _TOO_LARGE)
    assert weights and weights.info.quantization and bias.info.quantization and input.quantization and output.data_type
    given, farthest = weights.info.quantization, _farthest(input.data_type, input.quantization)
    zero_points = np.array(given.zero_points, np.int32)
    values = np.moveaxis(weights.array, axis, -1).astype(np.int32) - zero_points

    def reach(each: Array) -> Array:
        return np.asarray(np.abs(each).sum(tuple(range(each.ndim - 1)), np.float64) * farthest)

    ratios = np.array(bias.info.quantization.scales) / output.quantization.scale
    saturating = reach(values) + np.ceil((_farthest(output.data_type, output.quantization) + 1) / ratios)
    limit = np.maximum(saturating, _ROOMY - 1)
    steps = bias.array.clip(-limit, limit)
    is_large = np.abs(steps) >= _ROOMY
    factors = np.where(is_large.any(keepdims=True) if given.axis is None else is_large, 2, 1)
    coarse, steps = np.rint(values / factors), np.rint(steps / factors)
    error = (reach(coarse * factors - values) + factors - 1) * ratios
    require(np.all(error <= _WORST_WEIGHTS_ERROR) and np.all(np.abs(steps) + reach(coarse) < 2**31), _TOO_LARGE)
    quantization = Quantization(np.array(given.scales) * factors, given.zero_points, given.axis)
    stored = np.moveaxis(coarse + zero_points, -1, axis).astype(weights.array.dtype, order="C")
    return (
        ConstTensor(read_only(stored), quantization),
        ConstTensor(steps.astype(np.int32), _sum_quantization(input.quantization, quantization)),
    )


def _sum_quantization(input: Quantization, weights: Quantization) -> Quantization:
    scales = np.float32(input.scale) * np.array(weights.scales, np.float32)
    return Quantization(scales, 0, None if weights.axis is None else 0)


def _farthest(data_type: DataType, quantization: Quantization) -> int:
    """The most steps that a value can be from zero."""
    return max(abs(end - quantization.zero_point) for end in data_type.integer_range)
