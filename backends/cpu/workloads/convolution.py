"""Runs float convolutions and FullyConnected, and chooses the kernel for each."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import Convolution
from netwright.backends.cpu.kernels.depthwise import Depthwise, pack_taps
from netwright.backends.cpu.kernels.linalg import PackedProduct
from netwright.backends.cpu.kernels.window import ZeroPad
from netwright.backends.cpu.kernels.winograd.convolution import Winograd
from netwright.backends.cpu.kernels.winograd.outliers import channel_scales
from netwright.backends.cpu.passes.convolution import FLOAT_CONVOLUTIONS, FusedDescriptor, Geometry, outputs_first
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import Array, BaseDescriptor, ConstTensorHandle, Layer, require
from netwright.core.runtime.views import View


def require_channels_last(descriptor: BaseDescriptor) -> None:
    """Refuse a layer over NCHW tensors, which only a workload that is made by hand can meet."""
    require(
        getattr(descriptor, "layout", L.DataLayout.NHWC) is L.DataLayout.NHWC,
        "CpuAcc's workloads take NHWC tensors; use `compile`, which converts NCHW layers",
    )


def geometry_of(workload: AnySizeWorkload[Any], head: BaseDescriptor) -> Geometry:
    """Measure the layer with weights that a workload runs. The weights tell the channels, whatever their names."""
    input, weights, output = map(workload.info, (workload.handle(0), workload.handle(1), workload.data.outputs[0]))
    weighted = head.weighted_sum
    assert weighted
    axis = weighted.input_axis
    channels = input.shape[-1] if axis is None else weights.shape[axis] * weighted.groups
    return Geometry.of(head, input.with_shape((*input.shape[:-1], fixed(channels))), weights, output, workload.typical)


@cpu_workload(FusedDescriptor, *FLOAT_CONVOLUTIONS)
class CpuConvolutionWorkload(AnySizeWorkload[BaseDescriptor]):
    """Picks a matrix product, the depthwise kernel, Winograd's method or the direct kernel, in that order."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        is_constant = layer.source("weights").const_tensor is not None
        return super().refusal(layer) or (None if is_constant else "its weights are not constant, so cannot be packed")

    def calls(self) -> Iterable[Call]:
        layer = self.parameters
        fused = layer if isinstance(layer, FusedDescriptor) else FusedDescriptor(head=layer)
        require_channels_last(fused.head)
        require(isinstance(self.handle(1), ConstTensorHandle), "CpuAcc packs weights; give them a ConstTensorHandle")
        geometry = geometry_of(self, fused.head)
        input, weights, window = self.input(0), outputs_first(fused.head, self.handle(1).map()), geometry.window
        epilogue, operands = fused.whole_epilogue(has_bias=bool(self.data.inputs[2])), self.inputs_from(2)
        if isinstance(fused.head, L.FullyConnectedDescriptor):
            product = PackedProduct.of(window.pixels, weights.shape, epilogue, self.target)
            yield product, [self.output, input, self.packed(weights, product.packing), *operands]
            return
        if geometry.is_depthwise:
            yield Depthwise(window, epilogue), [self.output, input, self.packed(weights, pack_taps), *operands]
            return
        if self.fast_math and geometry.groups == 1:
            winograd = Winograd.fastest(window, geometry.outputs, epilogue, self.target, self.threads)
            if winograd:
                yield self._winograd_call(winograd, input, weights, operands)
                return
        if window.is_padded:
            padded = self.temporary(window.padded_shape)
            yield ZeroPad(window), [padded, input]
            input = padded
        kernel = Convolution(window, geometry.outputs, geometry.groups, epilogue)
        yield kernel, [self.output, input, self.packed(weights, kernel.packing(self.target)), *operands]

    def _winograd_call(self, kernel: Winograd, input: View, weights: Array, operands: list[View]) -> Call:
        weights = weights[:, 0] if weights.ndim == 5 else weights  # a single plane of taps
        transformed, scales = self.packed(weights, kernel.packing(self.target)), self.packed(weights, channel_scales)
        own = weights if weights.flags.aligned else self.packed(weights, np.asarray)
        kernel = attrs.evolve(kernel, weight_strides=tuple(stride // own.itemsize for stride in own.strides))
        return kernel, [self.output, input, transformed, scales, own[:1, :1, :1, :1], *operands]
