import math

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.windows import channels_last, in_layout, taps
from netwright.core import Array
from netwright.layers import ConvolutionDescriptor, DepthwiseConvolution2dDescriptor

__all__ = ["RefConvolution2dWorkload", "RefDepthwiseConvolution2dWorkload"]


@ref_workload(ConvolutionDescriptor)
class RefConvolution2dWorkload(RefWorkload[ConvolutionDescriptor]):
    """The sum, over the kernel's positions, of one matrix product for each group."""

    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        layout, groups = self.parameters.layout, self.parameters.groups
        batch, counts, _ = layout.unpack(self.output_infos[0].static_shape)
        out_channels, kernel, group_channels = layout.unpack(weights.shape)
        weights, pixels = channels_last(weights, layout), batch * math.prod(counts)
        total = np.zeros((groups, pixels, out_channels // groups), input.dtype)
        for position, seen in taps(channels_last(input, layout), self.parameters, kernel, counts):
            rows = seen.reshape(pixels, groups, group_channels).transpose(1, 0, 2)
            columns = np.ascontiguousarray(weights[:, *position]).reshape(groups, -1, group_channels)
            total += rows @ columns.transpose(0, 2, 1)
        output = total.transpose(1, 0, 2).reshape(batch, *counts, out_channels)
        return in_layout(output if bias is None else output + bias, layout)


@ref_workload(DepthwiseConvolution2dDescriptor)
class RefDepthwiseConvolution2dWorkload(RefWorkload[DepthwiseConvolution2dDescriptor]):
    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        layout = self.parameters.layout
        batch, counts, out_channels = layout.unpack(self.output_infos[0].static_shape)
        x = channels_last(input, layout)
        x = x.repeat(out_channels // x.shape[-1], axis=-1)
        total = np.zeros((batch, *counts, out_channels), input.dtype)
        for position, seen in taps(x, self.parameters, weights.shape[1:3], counts):
            total += seen * weights[0, *position]
        return in_layout(total if bias is None else total + bias, layout)
