"""Data, layers and targets for the tests of CpuAcc's 8-bit kernels."""

import numpy as np

from netwright import layers as L
from netwright.backends.cpu import host_target
from netwright.core import ConstTensor, Quantization, Requantization, Rounding

ROUNDINGS = list(Rounding)
# Without features, the host runs the portable forms.
TARGETS = [{"lanes": 8}, {"lanes": 4, "features": "", "at_end": False}, {"lanes": 16, "threads": 2}]


def without(lanes, *features):
    """The options for a width of the host that lacks some instruction sets."""
    kept = [each for each in host_target().features.split(",") if each[1:] not in features]
    return {"lanes": lanes, "features": ",".join([*kept, *(f"-{each}" for each in features)])}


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


def gated(x, factors, rounding):
    """`x * sigmoid(x * factors)`, as the quantizer leaves a Swish, for int8 factors."""
    dtype = x.info.data_type.numpy

    def result(scale, offset):
        return {"requantize": Requantization(grid(dtype, scale, offset), rounding=rounding)}

    x = L.reinterpret(x, grid(dtype, 0.07, 110))
    factors = ConstTensor(factors if dtype == np.int8 else factors.view(np.uint8), grid(dtype, 1 / 255, 0))
    scaled = L.multiply(x, x.network.add_constant(factors), **result(0.05, 125))
    return L.multiply(x, L.activation(scaled, "sigmoid", **result(2**-8, 0)), **result(0.045, 70))


def dynamic_block(x):
    """Layers as ONNX Runtime's dynamic quantizer leaves them, for NCHW images of 5 channels."""

    def scaled(sums, scale, bias):
        return L.cast(sums, "float32") * (scale * np.float32(2**-7)) + bias.astype(np.float32)

    def convolved(weights, zero_point, **options):
        sums = L.integer_convolution2d(steps, weights, zero, zero_point, layout="NCHW", padding="same", **options)
        return scaled(sums, scale, stored(np.int8, len(weights), 1, 1))

    steps, scale, zero = L.dynamic_quantize(x)
    y = L.relu(convolved(stored(np.uint8, 19, 5, 3, 3), np.uint8(119)) + convolved(stored(np.int8, 19, 5, 1, 1), None))
    steps, scale, zero = L.dynamic_quantize(y)
    return convolved(stored(np.int8, 19, 1, 3, 3), stored(np.int8, 19), groups=19)
