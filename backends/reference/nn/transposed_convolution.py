"""Computes transposed convolutions and Col2Im, by adding up overlapping blocks."""

from typing import Any

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout, mix_channels, scatter_taps
from netwright.core import Array
from netwright.layers import Col2ImDescriptor, TransposeConvolutionDescriptor


@ref_workload(TransposeConvolutionDescriptor)
class RefTransposeConvolution2dWorkload(RefWorkload[TransposeConvolutionDescriptor]):
    def compute(self, input: Array, weights: Array, bias: Array | None, *_: Array | None) -> Array:
        window, layout = self.parameters, self.parameters.layout
        x, kernels = channels_last(input, layout).copy(), channels_last(weights, layout)
        kernel, counts = kernels.shape[1:-1], layout.unpack(self.output_infos[0].static_shape)[1]

        def products(position: Any) -> Array:
            return mix_channels(x, kernels[:, *position], window.groups)

        total = scatter_taps(window, kernel, products, window.cropped_before(x.shape[1:-1], kernel, counts), counts)
        return in_layout(total if bias is None else total + bias, layout)


@ref_workload(Col2ImDescriptor)
class RefCol2ImWorkload(RefWorkload[Col2ImDescriptor]):
    def compute(self, input: Array, _: Array, block_shape: Array) -> Array:
        window, block = self.parameters, block_shape.tolist()
        batch, sizes, channels = window.layout.unpack(self.output_infos[0].static_shape)
        counts: Any = window.output_sizes(sizes, block)
        blocks = input.swapaxes(1, 2).reshape(batch, *counts, channels, *block)
        starts = [before for before, _ in window.pads(sizes, block)]
        return in_layout(scatter_taps(window, block, lambda at: blocks[..., *at], starts, sizes), window.layout)
