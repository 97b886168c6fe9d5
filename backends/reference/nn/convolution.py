"""Computes convolutions, as one matrix product for each position in the kernel."""

import functools
import math
import operator

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout, mix_channels, taps
from netwright.backends.reference.quantized import exact_float_type
from netwright.core import Array, TensorInfo
from netwright.layers import (
    ConvolutionDescriptor,
    DepthwiseConvolution2dDescriptor,
    IntegerConvolution2dDescriptor,
    WindowDescriptor,
)


@ref_workload(ConvolutionDescriptor)
class RefConvolution2dWorkload(RefWorkload[ConvolutionDescriptor]):
    """Convolves over any number of spatial axes."""

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        kernels = channels_last(weights, self.parameters.layout)
        return _convolve(self.parameters, input, kernels, bias, self.parameters.groups, self.output_infos[0])


@ref_workload(DepthwiseConvolution2dDescriptor)
class RefDepthwiseConvolution2dWorkload(RefWorkload[DepthwiseConvolution2dDescriptor]):
    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        _, _, channels = self.parameters.layout.unpack(input.shape)
        return _convolve(self.parameters, input, weights.swapaxes(0, 3), bias, channels, self.output_infos[0])


@ref_workload(IntegerConvolution2dDescriptor)
class RefIntegerConvolution2dWorkload(RefWorkload[IntegerConvolution2dDescriptor]):
    def compute(self, input: Array, weights: Array, *zero_points: Array | None) -> Array:
        window, real = self.parameters.as_convolution(), exact_float_type(255 * 255 * math.prod(weights.shape[1:]))
        input, weights = (
            np.subtract(x, 0 if zero_point is None else zero_point.reshape(-1, 1, 1, 1), dtype=real)
            for x, zero_point in zip((input, weights), zero_points, strict=True)
        )
        sums = _convolve(
            window, input, channels_last(weights, window.layout), None, window.groups, self.output_infos[0]
        )
        return sums.astype(np.int64).astype(np.int32)


def _convolve(
    window: WindowDescriptor, input: Array, kernels: Array, bias: Array | None, groups: int, output: TensorInfo
) -> Array:
    """The sum, over the positions of kernels [O, *kernel, I / groups], of one matrix product for each group."""
    _, counts, _ = window.layout.unpack(output.static_shape)
    seen = taps(np.ascontiguousarray(channels_last(input, window.layout)), window, kernels.shape[1:-1], counts)
    total = functools.reduce(operator.iadd, (mix_channels(x, kernels[:, *position], groups) for position, x in seen))
    return in_layout(total if bias is None else total + bias, window.layout)
