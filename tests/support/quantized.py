"""Data, layers and targets for the tests of CpuAcc's 8-bit kernels."""

import numpy as np

from netwright import layers as L
from netwright.core import ConstTensor, Quantization, Requantization, Rounding

ROUNDINGS = list(Rounding)
# Without features, the host runs the portable forms.
TARGETS = [{"lanes": 8}, {"lanes": 4, "features": "", "at_end": False}, {"lanes": 16, "threads": 2}]


def stored(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def grid(dtype, scale, offset):
    """A quantization whose zero point lies `offset` above the type's lowest value."""
    return Quantization(scale, np.iinfo(dtype).min + offset)


def weighted(layer, x, weights, scales, rounding, bias=None, **options):
    """The input and the output have steps of one, so that `scales` are the multipliers."""
    axis = 3 if layer is L.depthwise_convolution2d else 0
    count, dtype = weights.shape[axis], x.info.data_type.numpy
    scales = np.resize(scales, count)
    zero_points = 0 if weights.dtype == np.int8 else stored(np.uint8, count)
    bias = stored(np.int8, count).astype(np.int32) * 3 if bias is None else bias
    return layer(
        L.reinterpret(x, grid(dtype, 1, 100)),
        x.layer.network.add_constant(ConstTensor(weights, Quantization(scales, zero_points, axis))),
        x.layer.network.add_constant(ConstTensor(bias, Quantization(scales, 0, 0))),
        requantize=Requantization(grid(dtype, 1, 120), rounding=rounding),
        **options,
    )
