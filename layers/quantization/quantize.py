"""Declares the layers that go between real numbers and the integers that stand for them."""

import math

from netwright.core import (
    BaseDescriptor,
    Counterpart,
    DataType,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Quantization,
    Requantization,
    Rounding,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.layout import Permutation, permuted_quantization
from netwright.layers.builders import apply, apply_many, builder
from netwright.layers.checks import broadcast_shapes, require_float, require_indices, require_real
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "DequantizeDescriptor",
    "DynamicQuantizeDescriptor",
    "FakeQuantizationDescriptor",
    "IntegerMatMulDescriptor",
    "QuantizeDescriptor",
    "ReinterpretDescriptor",
    "dequantize",
    "dynamic_quantize",
    "fake_quantize",
    "integer_matmul",
    "quantize",
    "reinterpret",
]


@layer_type("Quantize")
class QuantizeDescriptor(RequantizingDescriptor):
    """Real numbers, floating-point or already quantized, as the integers that `requantize` describes."""

    family = Family.CONVERSION
    traits = Trait.CONVERTS_QUANTIZATION

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_real("input", input)
        if self.requantize is None:
            raise InvalidArgumentError("it needs the output's quantization; set `requantize`")
        usual = input.data_type if input.quantization else DataType.INT8
        return input.with_type(self.requantize.data_type or usual, self.requantize.quantization)


@builder
def quantize(
    input: Operand,
    quantization: Quantization,
    data_type: DataType | str | None = None,
    *,
    rounding: Rounding | str = Rounding.HALF_AWAY,
    name: str | None = None,
) -> OutputSlot:
    """Store real numbers as integers: `round(input / scale) + zero_point`, saturated.

    Args:
        input: A floating-point tensor, or a quantized one, which is then rescaled.
        quantization: The result's scale and zero point, for the whole tensor or along an axis.
        data_type: The result's integer type. By default that of a quantized input, or else int8.
        rounding: A `Rounding`. Ties go away from zero by default; ONNX's rule is "half_even".

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((3,)))
        >>> _ = network.add_output("y", L.quantize(x, nw.Quantization(0.5, 10)))
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32([-1, 0.25, 100])})["y"].tolist()
        [8, 11, 127]
    """
    require(isinstance(quantization, Quantization), f"`quantization` must be a Quantization, not {quantization!r:.80}")
    requantize = Requantization(quantization, None if data_type is None else DataType.of(data_type), rounding)
    return apply(QuantizeDescriptor(requantize=requantize), input, name=name)


@layer_type("Dequantize")
class DequantizeDescriptor(BaseDescriptor):
    """The real numbers that a quantized tensor stands for. It also widens 16-bit floats."""

    family = Family.CONVERSION
    traits = Trait.CONVERTS_QUANTIZATION
    data_type: DataType = DataType.FLOAT32

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_real("input", input)
        require(self.data_type.is_float, f"the result must be floating-point, not {self.data_type}")
        return input.with_type(self.data_type)


@builder
def dequantize(input: Operand, data_type: DataType | str = DataType.FLOAT32, *, name: str | None = None) -> OutputSlot:
    """Give the real numbers that a quantized tensor stands for: `(input - zero_point) * scale`.

    Args:
        input: A quantized tensor. A floating-point one is only converted.
        data_type: The result's floating-point type.
    """
    return apply(DequantizeDescriptor(data_type=DataType.of(data_type)), input, name=name)


@layer_type("Reinterpret")
class ReinterpretDescriptor(BaseDescriptor):
    """The same stored integers under another quantization, or under none."""

    family = Family.CONVERSION
    traits = Trait.CONVERTS_QUANTIZATION
    quantization: Quantization | None = None

    def infer(self, input: TensorInfo) -> TensorInfo:
        require(input.data_type.is_integer, f"the input is {input}, but must hold integers; use `quantize`")
        return input.with_type(input.data_type, self.quantization)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        quantization = self.quantization and permuted_quantization(self.quantization, permutation)
        return Counterpart(self.with_changes(quantization=quantization))


@builder
def reinterpret(input: Operand, quantization: Quantization | None = None, *, name: str | None = None) -> OutputSlot:
    """Attach a quantization to integers, or drop it. The stored values stay as they are.

    Args:
        input: A tensor of integers, quantized or not.
        quantization: The result's. With None, the result holds plain integers.
    """
    return apply(ReinterpretDescriptor(quantization=quantization), input, name=name)


@layer_type("FakeQuantization")
class FakeQuantizationDescriptor(BaseDescriptor):
    """Floats rounded to a grid from `minimum` to `maximum`, which is moved so that zero lies on it."""

    family = Family.CONVERSION
    traits = Trait.ELEMENTWISE

    minimum: float = -6.0
    maximum: float = 6.0
    bits: int = 8
    narrow_range: bool = False
    """Whether the grid has `2 ** bits - 1` points instead of `2 ** bits`."""

    def infer(self, input: TensorInfo) -> TensorInfo:
        require_float("input", input)
        require(-math.inf < self.minimum < self.maximum < math.inf, "`minimum` must be below `maximum`, both finite")
        require(2 <= self.bits <= 16, f"`bits` must be from 2 to 16, not {self.bits}")
        return input.without_elements()


@builder
def fake_quantize(
    input: Operand,
    minimum: float = -6.0,
    maximum: float = 6.0,
    *,
    bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Round floats to a grid, as quantizing and dequantizing them would, for quantization-aware training.

    Args:
        input: A floating-point tensor, whose type the output has.
        minimum, maximum: The ends of the grid, which is then moved so that zero lies on it.
        bits: The grid has `2 ** bits` points. From 2 to 16.
        narrow_range: Use one point fewer.
    """
    descriptor = FakeQuantizationDescriptor(minimum=minimum, maximum=maximum, bits=bits, narrow_range=narrow_range)
    return apply(descriptor, input, name=name)


@layer_type("DynamicQuantize")
class DynamicQuantizeDescriptor(BaseDescriptor):
    """Plain uint8 values, with the scale and zero point that span this run's input and zero. Ties round to even."""

    family = Family.CONVERSION

    def output_names(self) -> tuple[str, ...]:
        return ("output", "scale", "zero_point")

    def infer(self, input: TensorInfo) -> tuple[TensorInfo, ...]:
        require_float("input", input)
        return input.with_type(DataType.UINT8), TensorInfo((), DataType.FLOAT32), TensorInfo((), DataType.UINT8)

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        return Counterpart(self)


@builder
def dynamic_quantize(input: Operand, *, name: str | None = None) -> tuple[OutputSlot, ...]:
    """Quantize floats to span each run's values and zero, and return (plain uint8 values, scale, zero point)."""
    return apply_many(DynamicQuantizeDescriptor(), input, name=name)


@layer_type("IntegerMatMul")
class IntegerMatMulDescriptor(BaseDescriptor):
    """`(left - left_zero_point) @ (right - right_zero_point)` of plain 8-bit integers, exactly, as int32."""

    family = Family.CONVERSION

    def infer(
        self,
        left: TensorInfo,
        right: TensorInfo,
        left_zero_point: TensorInfo | None = None,
        right_zero_point: TensorInfo | None = None,
    ) -> TensorInfo:
        for slot, info, zero_point in (("left", left, left_zero_point), ("right", right, right_zero_point)):
            require_indices(slot, info)
            if info.rank < 2 or info.data_type.numpy.itemsize != 1:
                raise InvalidArgumentError(f"{slot!r} is {info}, but must be int8 or uint8 matrices; convert it first")
            if zero_point and (
                zero_point.data_type != info.data_type
                or zero_point.quantization
                or dims.shapes_differ(broadcast_shapes(info.shape, zero_point.shape), info.shape)
            ):
                raise InvalidArgumentError(f"the zero point {zero_point} must broadcast to {info}, and have its type")
        if dims.differ(left.shape[-1], right.shape[-2]):
            raise InvalidArgumentError(f"{left} must have as many columns as {right} has rows")
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return TensorInfo((*batch, left.shape[-2], right.shape[-1]), DataType.INT32)

    def multiply_adds(self, left: TensorInfo, right: TensorInfo, *_: TensorInfo | None) -> Dim:
        return self.infer(left, right).size * left.shape[-1]


@builder
def integer_matmul(
    left: Operand,
    right: Operand,
    left_zero_point: Operand | None = None,
    right_zero_point: Operand | None = None,
    *,
    name: str | None = None,
) -> OutputSlot:
    """Compute `(left - left_zero_point) @ (right - right_zero_point)` exactly, as int32 [..., M, N].

    Args:
        left: [..., M, K], of plain int8 or uint8.
        right: [..., K, N], likewise. The leading axes of the two broadcast.
        left_zero_point, right_zero_point: Each has its matrix's type and broadcasts to it. It may be computed, as by
            `dynamic_quantize`. By default, 0.
    """
    return apply(IntegerMatMulDescriptor(), left, right, left_zero_point, right_zero_point, name=name)
