"""Computes convolutions, as one matrix product for each position in the kernel."""

import functools
import operator

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout, mix_channels, taps
from netwright.core import Array, TensorInfo
from netwright.layers import ConvolutionDescriptor, DepthwiseConvolution2dDescriptor, WindowDescriptor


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


def _convolve(
    window: WindowDescriptor, input: Array, kernels: Array, bias: Array | None, groups: int, output: TensorInfo
) -> Array:
    """The sum, over the positions of kernels [O, *kernel, I / groups], of one matrix product for each group."""
    _, counts, _ = window.layout.unpack(output.static_shape)
    seen = taps(np.ascontiguousarray(channels_last(input, window.layout)), window, kernels.shape[1:-1], counts)
    total = functools.reduce(operator.iadd, (mix_channels(x, kernels[:, *position], groups) for position, x in seen))
    return in_layout(total if bias is None else total + bias, window.layout)
