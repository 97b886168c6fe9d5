"""Runs convolutions of any spatial rank, depthwise ones among them, and packs their constant weights."""

from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.convolution import Convolution, Operands, WindowAxis, convolution
from netwright.backends.opencl.kernels.depthwise import depthwise
from netwright.backends.opencl.kernels.tiles import Panels
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.base import ClWorkload
from netwright.core import DataType


@cl_workload(L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor)
class ClConvolutionWorkload(ClWorkload[L.WindowDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        window = self.parameters
        order = window.layout.permutation_to(L.DataLayout.NHWC, window.spatial_rank + 2)
        input, destination = self.input(0).transposed(order), self.destination.transposed(order)
        weights_order = order if isinstance(window, L.ConvolutionDescriptor) else (3, 1, 2, 0)
        shape, bias = self._shape(input, weights_order, destination.shape), self.optional_input(2)
        constant = self.constant(1)
        if shape.depth == 1 and shape.groups > 1 and len(shape.axes) <= 2 and input.size:
            if constant is None:
                weights = self.input(1).transposed(weights_order)
            else:
                outputs_last = self.uploaded(constant.transpose(*weights_order[1:], weights_order[0]))
                weights = outputs_last.transposed(range(-1, constant.ndim - 1))
            yield depthwise(shape, Operands(input, weights, bias), destination, self.tuning)
            return
        if constant is None:
            weights = self.input(1).transposed(weights_order)
        else:
            weights = self.uploaded(constant, Panels.of(shape.product, self.tuning, weights_order))
        operands = Operands(input, weights, bias, constant is not None, self._zeros(shape, input))
        yield convolution(shape, operands, destination, self.tuning)

    def _shape(self, input: View, weights_order: tuple[int, ...], output: tuple[int, ...]) -> Convolution:
        window = self.parameters
        outputs, *taps, depth = (self.input_shape(1)[axis] for axis in weights_order)
        batch, *sizes, channels = input.shape
        befores = [before for before, _ in window.pads(sizes, taps)]
        axes = tuple(map(WindowAxis, sizes, output[1:-1], taps, window.strides, window.dilations, befores))
        groups = window.groups if isinstance(window, L.ConvolutionDescriptor) else channels
        return Convolution(batch, axes, groups, depth, outputs // groups)

    def _zeros(self, shape: Convolution, input: View) -> View | None:
        """A pixel of zeros to read for padding, if the kernel can use one.

        It keeps the test out of the innermost loop.
        """
        is_plain = input.data_type is DataType.FLOAT32 and input.axes[-1] == ((input.shape[-1], 1),)
        if is_plain and not self.tuning.stages and any(axis.overhangs for axis in shape.axes):
            return self.uploaded(np.zeros(shape.depth, np.float32))
        return None
