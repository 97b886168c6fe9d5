"""Transposed convolution."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.epilogue import ADD_BIAS
from netwright.backends.cpu.kernels.transposed import TransposedConvolution
from netwright.backends.cpu.kernels.windows import Axis, Window
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.core import ConstTensorHandle, Layer, require


@cpu_workload(L.TransposeConvolution2dDescriptor)
class CpuTransposeConvolution2dWorkload(CpuWorkload[L.TransposeConvolution2dDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        if reason := super().refusal(layer):
            return reason
        weights = layer.source("weights").constant
        if weights is None:
            return "its weights are not constant, so cannot be packed"
        # The kernel reads zeros beyond the image's edge, of which such a weight would make NaN.
        return None if np.isfinite(weights).all() else "some of its weights are infinite or NaN"

    def calls(self) -> Iterable[Call]:
        layer, input, weights = self.parameters, self.input(0), self.handle(1).map()
        require_channels_last(layer)
        require(isinstance(self.handle(1), ConstTensorHandle), "CpuAcc packs weights; give them a ConstTensorHandle")
        sizes, taps, counts = (array.shape[1:3] for array in (input, weights, self.output))
        y, x = (
            Axis(size=sizes[n], count=counts[n], taps=taps[n], stride=stride, dilation=layer.dilations[n], before=cut)
            for n, (stride, cut) in enumerate(
                zip(layer.strides, layer.cropped_before(sizes, taps, counts), strict=True)
            )
        )
        bias = [self.input(2)] if self.data.inputs[2] else []
        window = Window(len(input), y, x, input.shape[3])
        kernel = TransposedConvolution(window, len(weights), layer.groups, (ADD_BIAS,) * len(bias))
        packed = self.packed(weights, PanelPacking(kernel.panel_groups, kernel.tile(self.target).width))
        yield kernel, [self.output, input, packed, np.zeros(window.channels, np.float32), *bias]
