"""Convolutions and fully connected layers."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload
from netwright.backends.cpu.kernels.convolution import Convolution
from netwright.backends.cpu.kernels.depthwise import Depthwise, pack_taps
from netwright.backends.cpu.kernels.epilogue import ADD_BIAS
from netwright.backends.cpu.kernels.products import PackedProduct
from netwright.backends.cpu.kernels.windows import ZeroPad
from netwright.backends.cpu.kernels.winograd import Winograd
from netwright.backends.cpu.kernels.winograd_outliers import channel_scales
from netwright.backends.cpu.passes.descriptors import WEIGHTED, FusedDescriptor, Geometry
from netwright.core import (
    Array,
    BaseDescriptor,
    ConstTensorHandle,
    Layer,
    require,
)


def require_channels_last(descriptor: BaseDescriptor) -> None:
    require(
        not isinstance(descriptor, L.WindowDescriptor) or descriptor.layout is L.DataLayout.NHWC,
        "CpuAcc's workloads take NHWC tensors; use `compile`, which converts NCHW layers",
    )


@cpu_workload(FusedDescriptor, *WEIGHTED)
class CpuConvolutionWorkload(CpuWorkload[BaseDescriptor]):
    """Convolutions and FullyConnected, with their epilogues."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        is_constant = layer.source("weights").const_tensor is not None
        return super().refusal(layer) or (None if is_constant else "its weights are not constant, so cannot be packed")

    def calls(self) -> Iterable[Call]:
        fused = (
            self.parameters if isinstance(self.parameters, FusedDescriptor) else FusedDescriptor(head=self.parameters)
        )
        require_channels_last(fused.head)
        require(isinstance(self.handle(1), ConstTensorHandle), "CpuAcc packs weights; give them a ConstTensorHandle")
        geometry = Geometry.of(fused.head, self.handle(0).info, self.handle(1).info, self.data.outputs[0].info)
        input, weights, window = self.input(0), self.handle(1).map(), geometry.window
        if isinstance(fused.head, L.DepthwiseConvolution2dDescriptor):
            weights = weights.swapaxes(0, 3)
        steps = (ADD_BIAS, *fused.steps) if self.data.inputs[2] else fused.steps
        operands = [self.input(index) for index in range(2, len(self.data.inputs)) if self.data.inputs[index]]
        if isinstance(fused.head, L.FullyConnectedDescriptor):
            product = PackedProduct.of(window.pixels, weights.shape, steps, self.target)
            yield product, [self.output, input, self.packed(weights, product.packing), *operands]
            return
        if geometry.is_depthwise:
            yield Depthwise(window, steps), [self.output, input, self.packed(weights, pack_taps), *operands]
            return
        options = self._cpu.options
        if options.fast_math and geometry.groups == 1:
            winograd = Winograd.fastest(window, geometry.outputs, steps, self.target, options.threads)
            if winograd:
                yield self._winograd_call(winograd, weights, operands)
                return
        if geometry.needs_padded_copy:
            scratch = self.data.outputs[1:]
            padded = scratch[0].map() if scratch else np.empty(window.padded_shape, np.float32)
            yield ZeroPad(window), [padded, input]
            input = padded
        kernel = Convolution(window, geometry.outputs, geometry.groups, steps)
        yield kernel, [self.output, input, self.packed(weights, kernel.packing(self.target)), *operands]

    def _winograd_call(self, kernel: Winograd, weights: Array, operands: list[Array]) -> Call:
        transformed, scales = self.packed(weights, kernel.packing(self.target)), self.packed(weights, channel_scales)
        own = weights if weights.flags.aligned else self.packed(weights, np.asarray)
        kernel = attrs.evolve(kernel, weight_strides=tuple(stride // own.itemsize for stride in own.strides))
        return kernel, [self.output, self.input(0), transformed, scales, own[:1, :1, :1, :1], *operands]
