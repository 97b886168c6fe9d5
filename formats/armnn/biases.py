"""Chooses the scale of a quantized bias, in the same way for reading and for writing."""

import numpy as np

from netwright.core import Quantization

_ROUNDING = 1e-6


def bias_quantization(input: Quantization, weights: Quantization, given: Quantization | None) -> Quantization:
    """Return the input's scale times the weights', or the `given` one if it differs only by rounding.

    CpuRef sums floats, so the last bit of a bias's scale can change a deep network's results by several steps.
    """
    product = Quantization(input.scale * np.array(weights.scales), axis=None if weights.axis is None else 0)
    is_alike = given and given.axis == product.axis and len(given.scales) == len(product.scales)
    return given if given and is_alike and np.allclose(given.scales, product.scales, _ROUNDING, 0) else product
