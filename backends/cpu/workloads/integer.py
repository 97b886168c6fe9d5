"""Runs layers on 8-bit tensors. Each picks the arithmetic that CpuRef uses for its rounding, or refuses."""

import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from netwright import layers as L
from netwright.backends.common.accumulation import is_long_sum
from netwright.backends.common.parameters import constant_value
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer import elementwise, pooling, softmax
from netwright.backends.cpu.kernels.integer.convolution import IntegerConvolution
from netwright.backends.cpu.kernels.integer.depthwise import MOST_TAPS, IntegerDepthwise
from netwright.backends.cpu.kernels.integer.requantization import (
    MOST_STEPS,
    Encoding,
    Requantizer,
    fits_32_bits,
    narrowed_bias,
)
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.cpu.passes.convolution import CONVOLUTIONS, Geometry, outputs_first
from netwright.backends.cpu.passes.integer import (
    BYTES,
    ClampedBinaryDescriptor,
    ClampedDescriptor,
    ClampedSumDescriptor,
    byte_table,
    stored_bounds,
)
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.backends.cpu.workloads.movement import CpuConcatWorkload
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.binary import addition_scales
from netwright.backends.reference.integer.normalization import exponentials
from netwright.backends.reference.integer.reduction import mean_multiplier
from netwright.backends.reference.integer.weighted_sum import sum_scales
from netwright.core import (
    Array,
    BaseDescriptor,
    DataType,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    Requantization,
    TensorInfo,
    require,
)
from netwright.core.runtime.views import View
from netwright.layers.requantization import rounding_of

D = TypeVar("D", bound=BaseDescriptor)
Infos = Sequence[TensorInfo]
Constants = Sequence[Array | None]

_OVERFLOW = "its fixed-point arithmetic could overflow 32 bits"


def _head(descriptor: BaseDescriptor) -> BaseDescriptor:
    return descriptor.head if isinstance(descriptor, ClampedDescriptor) else descriptor


def _scale(info: TensorInfo) -> float:
    assert info.quantization
    return info.quantization.scale


def _multiplier(multiplier: fp.Multiplier) -> fp.Multiplier:
    """Convert a multiplier to plain integers, so that a kernel's spec can hold it."""
    return fp.Multiplier(*map(int, multiplier))


def _byte_refusal(*infos: TensorInfo, allow_plain: bool = False) -> str | None:
    for info in infos:
        if info.data_type not in BYTES or not (info.quantization or allow_plain):
            return f"its integer kernels take quantized int8 and uint8, not {info}"
        if info.quantization and info.quantization.axis is not None:
            return f"its integer kernels take one scale for a tensor, not {info}"
    return None


class IntegerWorkload(CpuWorkload[D], Generic[D]):
    """The base of the 8-bit workloads. A subclass states its limits in `unsupported`.

    `head` is the layer without its fused clamp, `bounds` that clamp, and `inputs` and `result` the tensors' types.
    """

    only_float32 = False

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        data.validate()
        handles, descriptor = [handle for handle in data.inputs if handle], data.parameters
        self.head, self.inputs, self.result = _head(descriptor), [each.info for each in handles], data.outputs[0].info
        self.rounding = rounding_of(self.head)
        self.bounds = descriptor.bounds if isinstance(descriptor, ClampedDescriptor) else None
        reason = self.unsupported(self.head, self.inputs, self.result, list(map(constant_value, handles)))
        require(not reason, f"CpuAcc cannot run this layer: {reason}; use CpuRef's workload")
        require_channels_last(self.head)
        super().__init__(data, factory)

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        sources = layer.connected_sources
        infos, constants = [each.info for each in sources], [each.constant for each in sources]
        return cls.unsupported(_head(layer.descriptor), infos, layer.output.info, constants)

    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        """Say why the layer cannot run, or return None. It gets the connected inputs, with the values of constants."""
        return _byte_refusal(*inputs, output)


@cpu_workload(ClampedSumDescriptor, *CONVOLUTIONS, data_types=BYTES)
class CpuIntegerConvolutionWorkload(IntegerWorkload[BaseDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        input, weights, *_ = inputs
        if reason := _byte_refusal(input, output):
            return reason
        arrays = [each for each in constants[1:] if each is not None]
        if len(arrays) < len(inputs) - 1:
            return "its weights or its bias are not constant, so cannot be packed"
        if weights.data_type not in BYTES or not weights.quantization or not arrays[0].size:
            return f"its integer kernels take some quantized int8 or uint8 weights, not {weights}"
        scales, products = sum_scales(input, weights, output, rounding_of(head)), outputs_first(head, arrays[0])[0].size
        if not np.isfinite(scales).all():
            return "the ratio of its scales is too large for float32"
        biases = (narrowed_bias(bias, products, scales, rounding_of(head)) for bias in arrays[1:])
        largest = products * MOST_STEPS**2 + sum(np.abs(bias.astype(float)) for bias in biases)
        if rounding_of(head).is_fixed_point and not fits_32_bits(largest, fp.quantize_multiplier(scales)):
            return _OVERFLOW
        return None if np.all(largest < 2**31) else "its sums could overflow 32 bits"

    def calls(self) -> Iterable[Call]:
        input, weights_info, *bias_info = self.inputs
        assert weights_info.quantization
        geometry = Geometry.of(self.head, input, weights_info, self.result)
        weights = outputs_first(self.head, self.handle(1).map())
        bias = self.handle(2).map() if bias_info else np.zeros(geometry.outputs, np.int32)
        scales = sum_scales(input, weights_info, self.result, self.rounding)
        bias = narrowed_bias(bias, weights[0].size, scales, self.rounding)
        requantizer, table = Requantizer.of(Encoding.of(self.result, self.bounds), scales, bias, self.rounding)
        kernel = (
            IntegerDepthwise(geometry.window, Encoding.of(input), requantizer)
            if geometry.is_depthwise and geometry.window.taps <= MOST_TAPS
            else IntegerConvolution(geometry.window, geometry.groups, Encoding.of(input), requantizer)
        )
        packed = self.packed(weights, kernel.packing(self.target, weights_info.quantization.zero_points))
        yield kernel, [self.output, self.input(0), packed, self.packed(table, np.asarray)]


@cpu_workload(ClampedBinaryDescriptor, L.ElementwiseBinaryDescriptor, data_types=BYTES)
class CpuIntegerBinaryWorkload(IntegerWorkload[BaseDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.ElementwiseBinaryDescriptor)
        if head.operation not in elementwise.OPERATORS:
            return f"it has no integer kernel for {head.operation}"
        if reason := _byte_refusal(*inputs, output):
            return reason
        scaling = cls._scaling(head, inputs, output)
        if isinstance(scaling, elementwise.RealScaling):
            return None
        largest = MOST_STEPS << scaling.shift if scaling.addends else MOST_STEPS**2
        return None if fits_32_bits(largest, scaling.result) else _OVERFLOW

    @staticmethod
    def _scaling(
        head: L.ElementwiseBinaryDescriptor, inputs: Infos, output: TensorInfo
    ) -> elementwise.FixedPointScaling | elementwise.RealScaling:
        (left, right), step = map(_scale, inputs), _scale(output)
        if not rounding_of(head).is_fixed_point:
            return elementwise.RealScaling((left, right), step, rounding_of(head))
        if head.operation is L.BinaryOperation.MULTIPLY:
            return elementwise.FixedPointScaling(_multiplier(fp.quantize_multiplier(left * right / step)))
        shift, common = addition_scales(left, right, 8)
        ratios = common / (step * 2**shift), left / common, right / common
        result, *addends = (_multiplier(fp.quantize_multiplier(ratio)) for ratio in ratios)
        return elementwise.FixedPointScaling(result, tuple(addends), shift)

    def calls(self) -> Iterable[Call]:
        head, arrays = self.head, [self.input(0), self.input(1)]
        assert isinstance(head, L.ElementwiseBinaryDescriptor)
        # NumPy's iterator merges the axes along which both inputs move as one.
        views = np.nditer([self.output, *arrays], order="C").itviews
        shape = views[0].shape or (1,)
        strides = tuple(view.strides or (0,) for view in views[1:])
        inputs, output = tuple(map(Encoding.of, self.inputs)), Encoding.of(self.result, self.bounds)
        scaling = self._scaling(head, self.inputs, self.result)
        yield elementwise.IntegerBinary(shape, strides, inputs, output, head.operation, scaling), [self.output, *arrays]


@cpu_workload(L.ActivationDescriptor, L.QuantizeDescriptor, data_types=BYTES)
class CpuByteFunctionWorkload(IntegerWorkload[BaseDescriptor]):
    """Runs a function of one byte as a clamp if it is one, and otherwise as a table of CpuRef's results."""

    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        return _byte_refusal(*inputs, output, allow_plain=True)

    def calls(self) -> Iterable[Call]:
        (input,), buffers = self.inputs, [self.output, self.input(0)]
        if bounds := stored_bounds(self.head, input):
            yield elementwise.Clamp(self.output.size, Encoding.of(input, bounds)), buffers
        else:
            yield elementwise.LookUp(self.output.size), [*buffers, byte_table(self.head, input)]


@cpu_workload(L.QuantizeDescriptor, data_types=[DataType.FLOAT32])
class CpuQuantizeWorkload(IntegerWorkload[L.QuantizeDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        return _byte_refusal(output)

    def calls(self) -> Iterable[Call]:
        kernel = elementwise.Quantize(self.output.size, Encoding.of(self.result), _scale(self.result), self.rounding)
        yield kernel, [self.output, self.input(0)]


@cpu_workload(L.DequantizeDescriptor, data_types=BYTES)
class CpuDequantizeWorkload(IntegerWorkload[L.DequantizeDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        is_float32 = output.data_type is DataType.FLOAT32
        return _byte_refusal(*inputs) if is_float32 else f"it dequantizes only to float32, not to {output.data_type}"

    def calls(self) -> Iterable[Call]:
        (input,) = self.inputs
        yield elementwise.Dequantize(self.output.size, Encoding.of(input), _scale(input)), [self.output, self.input(0)]


@cpu_workload(L.Pooling2dDescriptor, data_types=BYTES)
class CpuIntegerPoolingWorkload(IntegerWorkload[L.Pooling2dDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.Pooling2dDescriptor)
        if head.algorithm is L.PoolingAlgorithm.L2:
            return "it has no integer kernel for L2 pooling"
        if head.algorithm is L.PoolingAlgorithm.AVERAGE and math.prod(head.window) * MOST_STEPS >= 2**31:
            return _OVERFLOW
        if head.algorithm is L.PoolingAlgorithm.MAX and inputs[0].quantization != output.quantization:
            return "its maximum of bytes keeps the input's quantization"
        return _byte_refusal(*inputs, output, allow_plain=True)

    def calls(self) -> Iterable[Call]:
        head, (input,), output = self.parameters, self.inputs, Encoding.of(self.result)
        window = Window.of(head, head.window, input.static_shape, self.output.shape, self.output.shape[3])
        reducer: pooling.Reducer
        if head.algorithm is L.PoolingAlgorithm.MAX:
            reducer = pooling.Maximum()
        elif self.rounding.is_fixed_point and input.quantization == self.result.quantization:
            reducer = pooling.StoredAverage(output.zero_point)
        else:
            reducer = pooling.RealAverage(_scale(input), _scale(self.result), self.rounding, is_long_sum(window.taps))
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
        if reason := _byte_refusal(input, output):
            return reason
        count = math.prod(size if isinstance(size := input.shape[axis], int) else 0 for axis in axes)
        if not 0 < count < 2**20:
            return "its mean of bytes takes a fixed number of elements, below a million"
        fits = fits_32_bits(count * MOST_STEPS, mean_multiplier(_scale(input) / _scale(output), count))
        return _OVERFLOW if rounding_of(head).is_fixed_point and not fits else None

    def calls(self) -> Iterable[Call]:
        (input,), shape = self.inputs, self.inputs[0].static_shape
        axes = self.parameters.reduced_axes(len(shape))
        first, last = min(axes), max(axes) + 1
        outer, count, inner = map(math.prod, (shape[:first], shape[first:last], shape[last:]))
        reducer = (
            pooling.ScaledSum(_multiplier(mean_multiplier(_scale(input) / _scale(self.result), count)))
            if self.rounding.is_fixed_point
            else pooling.RealAverage(_scale(input), _scale(self.result), self.rounding, wide=True)
        )
        window = Window(outer, Axis(size=1, count=1), Axis(size=count, count=1, taps=count), inner)
        kernel = pooling.IntegerPooling(window, reducer, False, Encoding.of(input), Encoding.of(self.result))
        yield kernel, [self.output, self.input(0)]


@cpu_workload(L.SoftmaxDescriptor, data_types=BYTES)
class CpuIntegerSoftmaxWorkload(IntegerWorkload[L.SoftmaxDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.SoftmaxDescriptor)
        if reason := _byte_refusal(*inputs, output):
            return reason
        if not (rounding_of(head).is_fixed_point and np.float32(head.beta) > 0 and _scale(output) == 2**-8):
            return "its softmax of bytes is LiteRT's: fixed-point rounding, a positive beta and steps of 1/256"
        size = output.shape[head.axis]
        fits = isinstance(size, int) and size <= softmax.LONGEST
        return None if fits else f"its softmax of bytes takes a fixed number of up to {softmax.LONGEST} scores"

    def calls(self) -> Iterable[Call]:
        (input,), shape = self.inputs, self.output.shape
        axis = self.parameters.axis % len(shape)
        _, powers, _ = exponentials(-np.arange(256), _scale(input) * float(np.float32(self.parameters.beta)), 0)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        kernel = softmax.IntegerSoftmax(outer, shape[axis], inner, Encoding.of(input), Encoding.of(self.result))
        yield kernel, [self.output, self.input(0), powers]


@cpu_workload(L.OriginsDescriptor, data_types=BYTES)
class CpuByteConcatWorkload(CpuConcatWorkload):
    """Joins bytes. An input with another quantization goes through a table first."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        infos = [source.info for source in (*layer.connected_sources, layer.output)]
        return super().refusal(layer) and _byte_refusal(*infos)

    def calls(self) -> Iterable[Call]:
        output, self._converted = self.data.outputs[0].info, dict[int, View]()
        for index, handle in enumerate(self.data.inputs):
            if handle and output.quantization and handle.info.with_shape(()) != output.with_shape(()):
                requantize = Requantization(output.quantization, output.data_type, rounding_of(self.parameters))
                table = byte_table(L.OriginsDescriptor(axis=0, requantize=requantize), handle.info)
                input = self.input(index)
                self._converted[index] = self.temporary(input.shape, table.dtype)
                if fixed(input.size):
                    yield elementwise.LookUp(fixed(input.size)), [self._converted[index], input, table]
        yield from super().calls()

    def source(self, index: int) -> View:
        return self._converted.get(index) or super().source(index)
