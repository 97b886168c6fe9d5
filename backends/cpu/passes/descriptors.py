"""Layers with weights as CpuAcc runs them: one convolution, and the elementwise layers after it."""

import math

import attrs

from netwright import layers as L
from netwright.backends.cpu.kernels.epilogue import Step
from netwright.backends.cpu.kernels.windows import Axis, Window
from netwright.core import BaseDescriptor, TensorInfo, layer_type

WEIGHTED = L.Convolution2dDescriptor, L.DepthwiseConvolution2dDescriptor, L.FullyConnectedDescriptor


@attrs.frozen
class Geometry:
    """Any channels-last `WEIGHTED` layer, seen as a grouped convolution."""

    window: Window
    groups: int
    outputs: int

    @staticmethod
    def of(head: BaseDescriptor, input: TensorInfo, weights: TensorInfo, output: TensorInfo) -> "Geometry":
        shape, result = input.static_shape, output.static_shape
        if not isinstance(head, L.WindowDescriptor):
            point = Axis(size=1, count=1)
            return Geometry(Window(math.prod(shape[:-1]), point, point, shape[-1]), 1, result[-1])
        groups = head.groups if isinstance(head, L.ConvolutionDescriptor) else shape[-1]
        return Geometry(Window.of(head, weights.static_shape[1:3], shape, result), groups, result[-1])

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.window.channels == self.outputs

    @property
    def needs_padded_copy(self) -> bool:
        return self.window.is_padded and not self.is_depthwise


@layer_type()
class FusedDescriptor(BaseDescriptor):
    """`head` and then `steps`. Nothing reads the second output: it is scratch memory that the planner shares."""

    head: BaseDescriptor
    steps: tuple[Step, ...] = ()

    def output_names(self) -> tuple[str, ...]:
        return "output", "scratch"

    def infer(
        self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None, *operands: TensorInfo
    ) -> tuple[TensorInfo, TensorInfo]:
        (output,) = self.head.output_infos([input, weights, bias])
        geometry = Geometry.of(self.head, input, weights, output)
        return output, TensorInfo(geometry.window.padded_shape if geometry.needs_padded_copy else (0,))
