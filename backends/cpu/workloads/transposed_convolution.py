"""Runs transposed convolutions over one, two or three axes, on floats."""

from collections.abc import Iterable

import numpy as np

from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.transposed_convolution import TransposedConvolution
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.cpu.passes.convolution import TRANSPOSED, FusedDescriptor, FusedTransposedDescriptor
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.core import BaseDescriptor, ConstTensorHandle, Layer, require


@cpu_workload(FusedTransposedDescriptor, *TRANSPOSED)
class CpuTransposeConvolutionWorkload(AnySizeWorkload[BaseDescriptor]):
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
        given = self.parameters
        fused = given if isinstance(given, FusedDescriptor) else FusedDescriptor(head=given)
        layer, input, weights = fused.head, self.input(0), self.handle(1).map()
        assert isinstance(layer, TRANSPOSED)
        require_channels_last(layer)
        require(isinstance(self.handle(1), ConstTensorHandle), "CpuAcc packs weights; give them a ConstTensorHandle")
        sizes, taps, counts = input.shape[1:-1], weights.shape[1:-1], self.output.shape[1:-1]
        strides, dilations = layer.strides, layer.dilations
        axes = [
            Axis(size=sizes[n], count=counts[n], taps=taps[n], stride=strides[n], dilation=dilations[n], before=cut)
            for n, cut in enumerate(layer.cropped_before(sizes, taps, counts))
        ]
        window = Window.along(input.shape[0], axes, weights.shape[-1] * layer.groups)
        kernel = TransposedConvolution(
            window, len(weights), layer.groups, fused.whole_epilogue(bool(self.data.inputs[2]))
        )
        packed = self.packed(weights, PanelPacking(kernel.panel_groups, kernel.tile(self.target).width))
        yield kernel, [self.output, input, packed, np.zeros(window.channels, np.float32), *self.inputs_from(2)]
