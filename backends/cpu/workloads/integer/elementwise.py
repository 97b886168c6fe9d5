"""Runs arithmetic, functions and conversions of bytes, element by element."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import merged_axes
from netwright.backends.cpu.kernels.integer import elementwise
from netwright.backends.cpu.kernels.integer.requantization import (
    MOST_STEPS,
    Encoding,
    fits_32_bits,
)
from netwright.backends.cpu.kernels.integer.tables import ChannelLookUp, LookUp
from netwright.backends.cpu.passes.integer import (
    BYTES,
    ClampedBinaryDescriptor,
    byte_table,
    stored_bounds,
)
from netwright.backends.cpu.passes.tables import TabulatedDescriptor
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.integer.base import (
    OVERFLOW,
    Constants,
    Infos,
    IntegerWorkload,
    byte_refusal,
    plain_multiplier,
    scale_of,
)
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.binary import addition_scales
from netwright.core import (
    BaseDescriptor,
    DataType,
    TensorInfo,
    dims,
)
from netwright.layers.requantization import rounding_of


@cpu_workload(ClampedBinaryDescriptor, L.ElementwiseBinaryDescriptor, data_types=BYTES)
class CpuIntegerBinaryWorkload(IntegerWorkload[BaseDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        assert isinstance(head, L.ElementwiseBinaryDescriptor)
        if head.operation not in elementwise.OPERATORS:
            return f"it has no integer kernel for {head.operation}"
        if reason := byte_refusal(*inputs, output):
            return reason
        scaling = cls._scaling(head, inputs, output)
        if isinstance(scaling, elementwise.RealScaling):
            return None
        largest = MOST_STEPS << scaling.shift if scaling.addends else MOST_STEPS**2
        return None if fits_32_bits(largest, scaling.result) else OVERFLOW

    @staticmethod
    def _scaling(
        head: L.ElementwiseBinaryDescriptor, inputs: Infos, output: TensorInfo
    ) -> elementwise.FixedPointScaling | elementwise.RealScaling:
        (left, right), step = map(scale_of, inputs), scale_of(output)
        if not rounding_of(head).is_fixed_point:
            return elementwise.RealScaling((left, right), step, rounding_of(head))
        if head.operation is L.BinaryOperation.MULTIPLY:
            return elementwise.FixedPointScaling(plain_multiplier(fp.quantize_multiplier(left * right / step)))
        shift, common = addition_scales(left, right, 8)
        ratios = common / (step * 2**shift), left / common, right / common
        result, *addends = (plain_multiplier(fp.quantize_multiplier(ratio)) for ratio in ratios)
        return elementwise.FixedPointScaling(result, tuple(addends), shift)

    def calls(self) -> Iterable[Call]:
        head, arrays = self.head, [self.input(0), self.input(1)]
        assert isinstance(head, L.ElementwiseBinaryDescriptor)
        shape, axes = merged_axes(self.output.shape, [each.broadcast_to(self.output.shape).strides for each in arrays])
        if len(shape) == 1:
            shape, axes = (1, *shape), ((0, 0), *axes)
        strides = tuple(zip(*axes, strict=True))
        inputs, output = tuple(map(Encoding.of, self.inputs)), Encoding.of(self.result, self.bounds)
        scaling = self._scaling(head, self.inputs, self.result)
        yield elementwise.IntegerBinary(shape, strides, inputs, output, head.operation, scaling), [self.output, *arrays]


@cpu_workload(L.ActivationDescriptor, L.QuantizeDescriptor, data_types=BYTES)
class CpuByteFunctionWorkload(IntegerWorkload[BaseDescriptor]):
    """Runs a function of one byte as a clamp if it is one, and otherwise as a table of CpuRef's results."""

    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        return byte_refusal(*inputs, output, allow_plain=True)

    def calls(self) -> Iterable[Call]:
        (input,), buffers = self.inputs, [self.output, self.input(0)]
        if bounds := stored_bounds(self.head, input):
            yield elementwise.Clamp(self.output.size, Encoding.of(input, bounds)), buffers
        else:
            yield LookUp(self.output.size), [*buffers, byte_table(self.head, input)]


@cpu_workload(TabulatedDescriptor)
class CpuTabulatedWorkload(AnySizeWorkload[TabulatedDescriptor]):
    only_float32 = False

    def calls(self) -> Iterable[Call]:
        output, shape = self.output, self.output.shape
        kernel = (
            ChannelLookUp(dims.product(shape[:-1]), fixed(shape[-1])) if self.data.inputs[2] else LookUp(output.size)
        )
        yield kernel, [output, *self.inputs_from(0)]


@cpu_workload(L.QuantizeDescriptor, data_types=[DataType.FLOAT32])
class CpuQuantizeWorkload(IntegerWorkload[L.QuantizeDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        return byte_refusal(output)

    def calls(self) -> Iterable[Call]:
        kernel = elementwise.Quantize(self.output.size, Encoding.of(self.result), scale_of(self.result), self.rounding)
        yield kernel, [self.output, self.input(0)]


@cpu_workload(L.DequantizeDescriptor, data_types=BYTES)
class CpuDequantizeWorkload(IntegerWorkload[L.DequantizeDescriptor]):
    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        is_float32 = output.data_type is DataType.FLOAT32
        return byte_refusal(*inputs) if is_float32 else f"it dequantizes only to float32, not to {output.data_type}"

    def calls(self) -> Iterable[Call]:
        (input,) = self.inputs
        yield (
            elementwise.Dequantize(self.output.size, Encoding.of(input), scale_of(input)),
            [self.output, self.input(0)],
        )
