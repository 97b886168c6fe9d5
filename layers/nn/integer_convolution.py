"""Declares the convolution of plain integers, which dynamic quantization needs."""

import attrs

from netwright.core import (
    BaseDescriptor,
    Counterpart,
    DataLayout,
    DataType,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    TensorInfo,
    Trait,
    dims,
    layer_type,
)
from netwright.core.types.layout import Permutation
from netwright.layers.builders import Ints, apply, builder
from netwright.layers.math.binary import subtract
from netwright.layers.nn.convolution import Convolution2dDescriptor
from netwright.layers.nn.window import AutoPadding, PaddingLike, window_fields
from netwright.layers.tensor.cast import cast
from netwright.layers.tensor.reshape import expand_dims

__all__ = ["IntegerConvolution2dDescriptor", "integer_convolution2d"]


def exact_steps(stored: OutputSlot, zero_point: OutputSlot | None) -> OutputSlot:
    """Subtract one zero point, or one for each index of axis 0, in float64, which holds sums of products exactly."""
    real = cast(stored, DataType.FLOAT64)
    if zero_point is None:
        return real
    offset = cast(zero_point, DataType.FLOAT64)
    return subtract(real, expand_dims(offset, range(1, stored.info.rank)) if offset.info.rank else offset)


@layer_type("IntegerConvolution2d")
class IntegerConvolution2dDescriptor(BaseDescriptor):
    """Convolution2d of `input - input_zero_point` by `weights - weights_zero_point`, exactly, as int32."""

    family = Family.CONVOLUTION
    traits = Trait.HAS_LAYOUT

    strides: tuple[int, ...] = (1, 1)
    """The window's step along each spatial axis."""
    dilations: tuple[int, ...] = (1, 1)
    """The distance between the window's elements along each spatial axis."""
    padding: AutoPadding | tuple[tuple[int, int], ...] = ((0, 0), (0, 0))
    """A (before, after) pair for each spatial axis, or a rule that gives them."""
    layout: DataLayout = DataLayout.NHWC
    groups: int = 1
    """How many runs the input and output channels form. Each run of outputs reads only its own inputs."""

    def __attrs_post_init__(self) -> None:
        self.as_convolution()  # which checks the fields

    def infer(
        self,
        input: TensorInfo,
        weights: TensorInfo,
        input_zero_point: TensorInfo | None = None,
        weights_zero_point: TensorInfo | None = None,
    ) -> TensorInfo:
        for slot, info, zero_point, shapes in (
            ("input", input, input_zero_point, [()]),
            ("weights", weights, weights_zero_point, [(), weights.shape[:1]]),
        ):
            if info.quantization or info.data_type not in (DataType.INT8, DataType.UINT8):
                raise InvalidArgumentError(f"{slot!r} is {info}, but must be plain int8 or uint8; convert it first")
            if zero_point and (
                zero_point.data_type != info.data_type
                or zero_point.quantization
                or all(dims.shapes_differ(zero_point.shape, shape) for shape in shapes)
            ):
                allowed = " or ".join(str(TensorInfo(shape, info.data_type)) for shape in shapes)
                raise InvalidArgumentError(f"the zero point of {slot!r} is {zero_point}, but must be {allowed}")
        reals = [each.with_type(DataType.FLOAT32) for each in (input, weights)]
        return self.as_convolution().infer(*reals).with_type(DataType.INT32)

    def as_convolution(self) -> Convolution2dDescriptor:
        """The Convolution2d that has the same window and groups."""
        return Convolution2dDescriptor(**attrs.asdict(self, recurse=False))

    def multiply_adds(self, input: TensorInfo, weights: TensorInfo, *_: TensorInfo | None) -> Dim:
        return self.infer(input, weights).size * dims.product(weights.shape[1:])

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart | None:
        found = super().commute(permutation)
        return found and found._replace(inputs=(0, 1))

    def expand(self, input: OutputSlot, weights: OutputSlot, *zero_points: OutputSlot | None) -> OutputSlot:
        return cast(apply(self.as_convolution(), *map(exact_steps, (input, weights), zero_points)), DataType.INT32)


@builder
def integer_convolution2d(
    input: Operand,
    weights: Operand,
    input_zero_point: Operand | None = None,
    weights_zero_point: Operand | None = None,
    *,
    strides: Ints = 1,
    padding: PaddingLike = "valid",
    dilations: Ints = 1,
    groups: int = 1,
    layout: DataLayout | str = DataLayout.NHWC,
    name: str | None = None,
) -> OutputSlot:
    """Convolve `input - input_zero_point` with `weights - weights_zero_point` exactly, as int32. Padding adds nothing.

    Args:
        input, weights: Plain int8 or uint8, in the shapes that `convolution2d` takes.
        input_zero_point: A scalar of the input's type. It may be computed, as by `dynamic_quantize`. By default, 0.
        weights_zero_point: A scalar of the weights' type, or one for each output channel. By default, 0.
        strides, padding, dilations, groups, layout: As for `convolution2d`.
    """
    descriptor = IntegerConvolution2dDescriptor(groups=groups, **window_fields(2, strides, padding, dilations, layout))
    return apply(descriptor, input, weights, input_zero_point, weights_zero_point, name=name)
