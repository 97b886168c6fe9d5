"""Runs float convolutions and FullyConnected, and chooses the kernel for each."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import Convolution
from netwright.backends.cpu.kernels.depthwise import Depthwise, pack_taps
from netwright.backends.cpu.kernels.linalg import PackedProduct
from netwright.backends.cpu.kernels.window import ZeroPad
from netwright.backends.cpu.kernels.winograd import Winograd
from netwright.backends.cpu.kernels.winograd_outliers import channel_scales
from netwright.backends.cpu.passes.convolution import CONVOLUTIONS, FusedDescriptor, Geometry, outputs_first
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.core import Array, BaseDescriptor, ConstTensorHandle, Layer, require


def require_channels_last(descriptor: BaseDescriptor) -> None:
    """Refuse a window over NCHW tensors, which only a workload that is made by hand can meet."""
    require(
        not isinstance(descriptor, L.WindowDescriptor) or descriptor.layout is L.DataLayout.NHWC,
        "CpuAcc's workloads take NHWC tensors; use `compile`, which converts NCHW layers",
    )


@cpu_workload(FusedDescriptor, *CONVOLUTIONS)
class CpuConvolutionWorkload(CpuWorkload[BaseDescriptor]):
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
        geometry = Geometry.of(fused.head, self.handle(0).info, self.handle(1).info, self.data.outputs[0].info)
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
                yield self._winograd_call(winograd, weights, operands)
                return
        if geometry.needs_padded_copy:
            scratch = self.data.outputs[1:]
            padded = scratch[0].map() if scratch else np.empty(window.padded_shape, np.float32)
            yield ZeroPad(window), [padded, input]
            input = padded
        kernel = Convolution(window, geometry.outputs, geometry.groups, epilogue)
        yield kernel, [self.output, input, self.packed(weights, kernel.packing(self.target)), *operands]

    def _winograd_call(self, kernel: Winograd, weights: Array, operands: list[Array]) -> Call:
        transformed, scales = self.packed(weights, kernel.packing(self.target)), self.packed(weights, channel_scales)
        own = weights if weights.flags.aligned else self.packed(weights, np.asarray)
        kernel = attrs.evolve(kernel, weight_strides=tuple(stride // own.itemsize for stride in own.strides))
        return kernel, [self.output, self.input(0), transformed, scales, own[:1, :1, :1, :1], *operands]
