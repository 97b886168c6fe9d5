"""Runs float convolutions and FullyConnected, and chooses the kernel for each."""

from collections.abc import Generator, Iterable
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call, ceil_divide
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import Convolution, NarrowConvolution, PanelPacking
from netwright.backends.cpu.kernels.depthwise import Depthwise, pack_taps
from netwright.backends.cpu.kernels.linalg import PackedProduct, narrowest_type
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.kernels.window import ZeroPad
from netwright.backends.cpu.kernels.winograd.convolution import Winograd, stack_planes
from netwright.backends.cpu.kernels.winograd.outliers import channel_scales
from netwright.backends.cpu.passes.convolution import FLOAT_CONVOLUTIONS, FusedDescriptor, Geometry, outputs_first
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import Array, BaseDescriptor, ConstTensorHandle, InvalidArgumentError, dims, require
from netwright.core.runtime.views import Span, View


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
    """Picks a matrix product, the depthwise kernel, Winograd's method or a direct kernel."""

    def calls(self) -> Iterable[Call]:
        layer = self.parameters
        fused = layer if isinstance(layer, FusedDescriptor) else FusedDescriptor(head=layer)
        require_channels_last(fused.head)
        geometry = geometry_of(self, fused.head)
        input, window = self.input(0), geometry.window
        is_constant = isinstance(self.handle(1), ConstTensorHandle)
        weights = outputs_first(fused.head, self.handle(1).map()) if is_constant else None
        epilogue, operands = fused.whole_epilogue(has_bias=bool(self.data.inputs[2])), self.inputs_from(2)
        if isinstance(fused.head, L.FullyConnectedDescriptor):
            if weights is None:
                raise InvalidArgumentError("CpuAcc packs weights; give them a ConstTensorHandle")
            stored = narrowest_type(weights, window.pixels, self.target)
            product = PackedProduct.of(window.pixels, weights.shape, epilogue, self.target, stored)
            yield product, [self.output, input, self.packed(weights, product.packing), *operands]
            return
        if geometry.is_depthwise:
            if weights is None:
                taps = yield from self._computed_panels(fused.head, PanelPacking(1, geometry.outputs))
            else:
                taps = View.of(self.packed(weights, pack_taps))
            yield Depthwise(window, epilogue), [self.output, input, taps, *operands]
            return
        kernel = Convolution(window, geometry.outputs, geometry.groups, epilogue)
        narrow = NarrowConvolution.instead_of(kernel, self.target)
        if self.fast_math and weights is not None and geometry.groups == 1:
            winograd = Winograd.fastest(window, geometry.outputs, epilogue, self.target, self.threads)
            if winograd and not (narrow and narrow.time(self.target) < winograd.time(self.target)):
                yield self._winograd_call(winograd, input, weights, operands)
                return
        if window.is_padded:
            padded = self.temporary(window.padded_shape)
            yield ZeroPad(window), [padded, input]
            input = padded
        kernel = narrow or kernel
        if weights is None:
            panels = yield from self._computed_panels(fused.head, kernel.packing(self.target))
        else:
            panels = View.of(self.packed(weights, kernel.packing(self.target)))
        yield kernel, [self.output, input, panels, *operands]

    def _computed_panels(self, head: BaseDescriptor, packing: PanelPacking) -> Generator[Call, None, View]:
        """Pack weights that are not constant in each run, as `packing` would. Return where they then lie."""
        assert head.weighted_sum
        weights, axis = self.input(1), head.weighted_sum.output_axis
        outputs = fixed(weights.shape[axis])
        depth = fixed(dims.product(size for n, size in enumerate(weights.shape) if n != axis))
        step, pace = (depth, 1) if axis == 0 else (1, outputs)  # the output channels come first or last
        each, width = outputs // packing.groups, packing.width
        whole, rest = divmod(each, width)
        panels = self.temporary((packing.groups, ceil_divide(each, width), depth, width))
        if rest:
            last = panels.along(1, Span(whole, 1))
            yield from copies(last, View.of(np.zeros((), np.float32)).broadcast_to(last.shape), self.target.lanes)
        strides = tuple(n * weights.itemsize for n in (each * step, width * step, pace, step))
        source = attrs.evolve(weights, shape=panels.shape, strides=strides)
        for span, lanes in ((Span(0, whole), width), (Span(whole, 1), rest)):
            to, of = (view.along(1, span).along(3, Span(0, lanes)) for view in (panels, source))
            yield from copies(to, of, self.target.lanes)
        return panels

    def _winograd_call(self, kernel: Winograd, input: View, weights: Array, operands: list[View]) -> Call:
        if weights.ndim == 5:
            weights = self.packed(weights, stack_planes)
        transformed, scales = self.packed(weights, kernel.packing(self.target)), self.packed(weights, channel_scales)
        own = weights if weights.flags.aligned else self.packed(weights, np.asarray)
        kernel = attrs.evolve(kernel, weight_strides=tuple(stride // own.itemsize for stride in own.strides))
        return kernel, [self.output, input, transformed, scales, View.of(own), *operands]
