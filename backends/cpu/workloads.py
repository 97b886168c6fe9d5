"""What CpuAcc supports, and the kernels that each layer runs."""

import math
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, CpuWorkload, cpu_workload, type_refusal
from netwright.backends.cpu.fused import WEIGHTED, FusedDescriptor, Geometry
from netwright.backends.cpu.kernels.convolution import Convolution
from netwright.backends.cpu.kernels.depthwise import Depthwise, pack_taps
from netwright.backends.cpu.kernels.elementwise import Elementwise, dense_strides
from netwright.backends.cpu.kernels.epilogue import Operand, Step
from netwright.backends.cpu.kernels.mean import Mean
from netwright.backends.cpu.kernels.pooling import Pooling
from netwright.backends.cpu.kernels.windows import Window, ZeroPad
from netwright.backends.formulas import ELEMENTWISE, formula
from netwright.core import (
    BaseDescriptor,
    BaseWorkload,
    ConstTensorHandle,
    Layer,
    QueueDescriptorWithParameters,
    require,
)

_ADD_BIAS = Step(L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.ADD), Operand.PER_CHANNEL)


def _require_channels_last(descriptor: BaseDescriptor) -> None:
    require(
        not isinstance(descriptor, L.WindowDescriptor) or descriptor.layout is L.DataLayout.NHWC,
        "CpuAcc's workloads take NHWC tensors; use `compile`, which converts NCHW layers",
    )


@cpu_workload(FusedDescriptor, *WEIGHTED)
class CpuConvolutionWorkload(CpuWorkload[BaseDescriptor]):
    """Convolutions, and FullyConnected as a convolution of single pixels."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        is_constant = layer.source("weights").const_tensor is not None
        return super().refusal(layer) or (None if is_constant else "its weights are not constant, so cannot be packed")

    def calls(self) -> Iterable[Call]:
        fused = (
            self.parameters if isinstance(self.parameters, FusedDescriptor) else FusedDescriptor(head=self.parameters)
        )
        _require_channels_last(fused.head)
        require(isinstance(self.handle(1), ConstTensorHandle), "CpuAcc packs weights; give them a ConstTensorHandle")
        geometry = Geometry.of(fused.head, self.handle(0).info, self.handle(1).info, self.data.outputs[0].info)
        input, weights, window = self.input(0), self.handle(1).map(), geometry.window
        if isinstance(fused.head, L.DepthwiseConvolution2dDescriptor):
            weights = weights.swapaxes(0, 3)
        steps = (_ADD_BIAS, *fused.steps) if self.data.inputs[2] else fused.steps
        operands = [self.input(index) for index in range(2, len(self.data.inputs)) if self.data.inputs[index]]
        if geometry.is_depthwise:
            yield Depthwise(window, steps), [self.output, input, self.packed(weights, pack_taps), *operands]
            return
        if geometry.needs_padded_copy:
            scratch = self.data.outputs[1:]
            padded = scratch[0].map() if scratch else np.empty(window.padded_shape, np.float32)
            yield ZeroPad(window), [padded, input]
            input = padded
        kernel = Convolution(window, geometry.outputs, geometry.groups, steps)
        yield kernel, [self.output, input, self.packed(weights, kernel.packing(self.target)), *operands]


@cpu_workload(L.Pooling2dDescriptor)
class CpuPooling2dWorkload(CpuWorkload[L.Pooling2dDescriptor]):
    def calls(self) -> Iterable[Call]:
        pooling, input = self.parameters, self.input(0)
        _require_channels_last(pooling)
        window = Window.of(pooling, pooling.window, input.shape, self.output.shape)
        yield Pooling(window, pooling.algorithm, pooling.count_padding), [self.output, input]


@cpu_workload(L.ReduceDescriptor)
class CpuMeanWorkload(CpuWorkload[L.ReduceDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        assert isinstance(layer.descriptor, L.ReduceDescriptor)
        return super().refusal(layer) or cls._unsupported(layer.descriptor, layer.source().info.rank)

    @staticmethod
    def _unsupported(reduce: L.ReduceDescriptor, rank: int) -> str | None:
        if reduce.operation is not L.ReduceOperation.MEAN:
            return f"it reduces only to the mean, not to the {reduce.operation}"
        axes = sorted(reduce.reduced_axes(rank))
        return f"it reduces only neighbouring axes, not {axes}" if axes and axes[-1] - axes[0] >= len(axes) else None

    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        reason = self._unsupported(self.parameters, input.ndim)
        require(not reason, f"CpuAcc cannot run this layer: {reason}")
        axes = self.parameters.reduced_axes(input.ndim)
        first = min(axes, default=0)
        parts = input.shape[:first], input.shape[first : first + len(axes)], input.shape[first + len(axes) :]
        yield Mean(*map(math.prod, parts)), [self.output, input]


@cpu_workload(*ELEMENTWISE)
class CpuElementwiseWorkload(CpuWorkload[BaseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        missing = None if formula(layer.descriptor) else f"it has no formula for {layer.descriptor.default_name()}"
        return super().refusal(layer) or missing

    def calls(self) -> Iterable[Call]:
        require(formula(self.parameters), f"CpuAcc has no formula for {self.parameters.default_name()}")
        inputs = [self.input(index) for index in range(len(self.data.inputs))]
        strides = [dense_strides(input.shape, self.output.ndim) for input in inputs]
        yield Elementwise.of(self.output.shape, strides, self.parameters), [self.output, *inputs]


@cpu_workload(L.TransposeDescriptor)
class CpuTransposeWorkload(CpuWorkload[L.TransposeDescriptor]):
    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        strides = dense_strides(input.shape, input.ndim)
        permuted = [strides[axis] for axis in self.parameters.permutation]
        yield Elementwise.of(self.output.shape, [permuted], None), [self.output, input]


@cpu_workload(L.ReshapingDescriptor)
class CpuReshapeWorkload(BaseWorkload[QueueDescriptorWithParameters[L.ReshapingDescriptor]]):
    """A plain copy, which needs no kernel."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([layer.source()])

    def execute(self) -> None:
        source, output = self.data.inputs[0], self.data.outputs[0].map()
        assert source is not None
        output[...] = source.read().reshape(output.shape)
