"""Runs pooling, the mean and softmax on bytes."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.accumulation import is_long_sum
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer import mean, pooling, softmax
from netwright.backends.cpu.kernels.integer.requantization import (
    MOST_STEPS,
    Encoding,
    fits_32_bits,
)
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.cpu.passes.integer import (
    BYTES,
)
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.integer.base import (
    OVERFLOW,
    Constants,
    Infos,
    IntegerWorkload,
    byte_refusal,
    plain_multiplier,
    scale_of,
)
from netwright.backends.reference.integer.normalization import exponentials
from netwright.backends.reference.integer.reduction import mean_multiplier
from netwright.core import (
    Array,
    BaseDescriptor,
    Dim,
    Shape,
    TensorInfo,
    dims,
)
from netwright.core.runtime.binding import Binding
from netwright.layers.requantization import rounding_of


def _around(shape: Shape, first: int, last: int) -> tuple[Dim, Dim, Dim]:
    """The number of elements in the axes before `first`, in those up to `last`, and in those after it."""
    return dims.product(shape[:first]), dims.product(shape[first : last + 1]), dims.product(shape[last + 1 :])


def _mean_table(ratio: float, count: Dim, binding: Binding) -> Array:
    """The multiplier of a mean at these sizes, as `FixedPointMean` reads it."""
    return np.array(mean_multiplier(ratio, max(1, *binding.evaluate([count]))), np.int64)


@cpu_workload(L.Pooling2dDescriptor, data_types=BYTES)
class CpuIntegerPoolingWorkload(IntegerWorkload[L.Pooling2dDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.Pooling2dDescriptor)
        if head.algorithm is L.PoolingAlgorithm.L2:
            return "it has no integer kernel for L2 pooling"
        if head.algorithm is L.PoolingAlgorithm.AVERAGE and math.prod(head.window) * MOST_STEPS >= 2**31:
            return OVERFLOW
        if head.algorithm is L.PoolingAlgorithm.MAX and inputs[0].quantization != output.quantization:
            return "its maximum of bytes keeps the input's quantization"
        return byte_refusal(*inputs, output, allow_plain=True)

    def calls(self) -> Iterable[Call]:
        head, (input,), output = self.parameters, self.inputs, Encoding.of(self.result)
        window = Window.of(head, head.window, self.input(0).shape, self.output.shape, fixed(self.output.shape[3]))
        reducer: pooling.Reducer
        if head.algorithm is L.PoolingAlgorithm.MAX:
            reducer = pooling.Maximum()
        elif self.rounding.is_fixed_point and input.quantization == self.result.quantization:
            reducer = pooling.StoredAverage(output.zero_point)
        else:
            reducer = pooling.RealAverage(
                scale_of(input), scale_of(self.result), self.rounding, is_long_sum(window.taps)
            )
        kernel = pooling.IntegerPooling(window, reducer, head.count_padding, Encoding.of(input), output)
        yield kernel, [self.output, self.input(0)]


@cpu_workload(L.ReduceDescriptor, data_types=BYTES)
class CpuIntegerMeanWorkload(IntegerWorkload[L.ReduceDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.ReduceDescriptor)
        (input,), axes = inputs, sorted(head.reduced_axes(inputs[0].rank))
        if head.operation is not L.ReduceOperation.MEAN or not axes or axes[-1] - axes[0] >= len(axes):
            return "it reduces bytes only to the mean, over neighbouring axes"
        if reason := byte_refusal(input, output):
            return reason
        is_finite = rounding_of(head).is_fixed_point or scale_of(input) * MOST_STEPS <= float(np.finfo(np.float32).max)
        return None if is_finite else "its input's scale is too large for float32"

    def calls(self) -> Iterable[Call]:
        """A short mean of fixed size is one window of pooling, which finishes it in 32 bits."""
        (info,), input = self.inputs, self.input(0)
        axes, buffers = self.parameters.reduced_axes(input.ndim), [self.output, input]
        outer, count, inner = _around(input.shape, min(axes), max(axes))
        encodings, ratio = (Encoding.of(info), Encoding.of(self.result)), scale_of(info) / scale_of(self.result)
        average = pooling.RealAverage(scale_of(info), scale_of(self.result), self.rounding, wide=True)
        if isinstance(count, int) and isinstance(inner, int) and 0 < count <= mean.EXACT_TERMS:
            multiplier = plain_multiplier(mean_multiplier(ratio, count))
            if not self.rounding.is_fixed_point or fits_32_bits(count * MOST_STEPS, multiplier):
                reducer = pooling.ScaledSum(multiplier) if self.rounding.is_fixed_point else average
                window = Window(outer, Axis(size=1, count=1), Axis(size=count, count=1, taps=count), inner)
                yield pooling.IntegerPooling(window, reducer, False, *encodings), buffers
                return
        if self.rounding.is_fixed_point:
            table = self.table(functools.partial(_mean_table, ratio, count))
            yield mean.FixedPointMean(outer, count, inner, *encodings), [*buffers, table]
        else:
            yield mean.RealMean(outer, count, inner, *encodings, average), buffers


@cpu_workload(L.SoftmaxDescriptor, data_types=BYTES)
class CpuIntegerSoftmaxWorkload(IntegerWorkload[L.SoftmaxDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.SoftmaxDescriptor)
        if reason := byte_refusal(*inputs, output):
            return reason
        if not (rounding_of(head).is_fixed_point and np.float32(head.beta) > 0 and scale_of(output) == 2**-8):
            return "its softmax of bytes is LiteRT's: fixed-point rounding, a positive beta and steps of 1/256"
        return None

    def calls(self) -> Iterable[Call]:
        (input,), shape = self.inputs, self.output.shape
        axis = self.parameters.axis % len(shape)
        _, powers, _ = exponentials(-np.arange(256), scale_of(input) * float(np.float32(self.parameters.beta)), 0)
        kernel = softmax.IntegerSoftmax(*_around(shape, axis, axis), Encoding.of(input), Encoding.of(self.result))
        yield kernel, [self.output, self.input(0), powers]
