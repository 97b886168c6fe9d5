"""Runs convolutions and FullyConnected on bytes."""

from collections.abc import Iterable

import numpy as np

from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.integer.convolution import IntegerConvolution
from netwright.backends.cpu.kernels.integer.depthwise import MOST_TAPS, IntegerDepthwise
from netwright.backends.cpu.kernels.integer.packing import signed_zero_points
from netwright.backends.cpu.kernels.integer.requantization import (
    MOST_STEPS,
    Encoding,
    Finisher,
    Requantizer,
    fits_32_bits,
    narrowed_bias,
)
from netwright.backends.cpu.kernels.integer.winograd import IntegerWinograd
from netwright.backends.cpu.passes.convolution import CONVOLUTIONS, Geometry, outputs_first
from netwright.backends.cpu.passes.integer import (
    BYTES,
    ClampedSumDescriptor,
)
from netwright.backends.cpu.workloads.convolution import geometry_of
from netwright.backends.cpu.workloads.integer.base import OVERFLOW, Constants, Infos, IntegerWorkload, byte_refusal
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.weighted_sum import sum_scales
from netwright.core import (
    Array,
    BaseDescriptor,
    TensorInfo,
)
from netwright.layers.requantization import rounding_of


@cpu_workload(ClampedSumDescriptor, *CONVOLUTIONS, data_types=BYTES)
class CpuIntegerConvolutionWorkload(IntegerWorkload[BaseDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        input, weights, *_ = inputs
        if reason := byte_refusal(input, output):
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
            return OVERFLOW
        return None if np.all(largest < 2**31) else "its sums could overflow 32 bits"

    def calls(self) -> Iterable[Call]:
        input, weights_info, *bias_info = self.inputs
        assert weights_info.quantization
        geometry = geometry_of(self, self.head)
        weights = outputs_first(self.head, self.handle(1).map())
        bias = self.handle(2).map() if bias_info else np.zeros(geometry.outputs, np.int32)
        scales = sum_scales(input, weights_info, self.result, self.rounding)
        bias = narrowed_bias(bias, weights[0].size, scales, self.rounding)
        requantizer, table = Requantizer.of(Encoding.of(self.result, self.bounds), scales, bias, self.rounding)
        zero_points = weights_info.quantization.zero_points
        kernel = convolution_kernel(geometry, Encoding.of(input), requantizer, weights, zero_points, self.target)
        packed = self.packed(weights, kernel.packing(self.target, zero_points))
        yield kernel, [self.output, self.input(0), packed, self.packed(table, np.asarray)]


def convolution_kernel(
    geometry: Geometry,
    input: Encoding,
    finisher: Finisher,
    weights: Array,
    zero_points: tuple[int, ...],
    target: Target,
) -> IntegerDepthwise | IntegerWinograd | IntegerConvolution:
    """Choose the kernel for a layer with these weights [O, ...]."""
    is_symmetric = not signed_zero_points(weights, zero_points).any()
    if geometry.is_depthwise and geometry.window.taps <= MOST_TAPS:
        return IntegerDepthwise(geometry.window, input, finisher, is_symmetric)
    if geometry.groups == 1 and IntegerWinograd.suits(geometry.window, geometry.outputs, target):
        return IntegerWinograd(geometry.window, input, finisher)
    return IntegerConvolution(geometry.window, geometry.groups, input, finisher, is_symmetric)
