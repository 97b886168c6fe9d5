"""Declares the layers that give a shape as data, and those that make a tensor of a size that may be computed."""

import math
from typing import Any

import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    DataType,
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Shape,
    SymbolicDim,
    TensorInfo,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import (
    axis_of,
    require_indices,
    require_numeric,
    require_one_element,
    require_per_tensor,
    require_same_type,
    vector_of,
)
from netwright.layers.operands import data_operand, integer_of

__all__ = [
    "FillDescriptor",
    "OneHotDescriptor",
    "RangeDescriptor",
    "RankDescriptor",
    "ShapeDescriptor",
    "SizeDescriptor",
    "arange",
    "fill",
    "one_hot",
    "rank_of",
    "shape_of",
    "size_of",
]


@layer_type()
class MeasuringDescriptor(BaseDescriptor):
    """The base of Shape, Rank and Size: integers that follow from the input's shape alone."""

    family = Family.MOVEMENT
    data_type: DataType = DataType.INT64

    def __attrs_post_init__(self) -> None:
        require(
            self.data_type in (DataType.INT32, DataType.INT64),
            f"data_type must be int32 or int64, not {self.data_type}",
        )

    def measure(self, shape: Shape) -> Dim | Shape:
        """The layer's result for an input of this shape."""
        raise InvalidArgumentError(f"{type(self).__name__} must define `measure`")

    def infer(self, input: TensorInfo) -> TensorInfo:
        result = self.measure(input.shape)
        shape, elements = ((len(result),), result) if isinstance(result, tuple) else ((), (result,))
        return TensorInfo(shape, self.data_type, elements=elements)


@layer_type("Shape")
class ShapeDescriptor(MeasuringDescriptor):
    """The vector `shape[start:end]`."""

    start: int = 0
    end: int | None = None

    def measure(self, shape: Shape) -> Shape:
        return shape[self.start : self.end]


@builder
def shape_of(
    input: Operand,
    data_type: DataType | str = DataType.INT64,
    *,
    start: int = 0,
    end: int | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Give the sizes of a tensor's axes as a vector: `shape[start:end]`.

    Args:
        input: The tensor to measure.
        data_type: "int64" or "int32".
        start, end: The range of axes, as in a Python slice. By default, all.
    """
    return apply(ShapeDescriptor(data_type=DataType.of(data_type), start=start, end=end), input, name=name)


@layer_type("Rank")
class RankDescriptor(MeasuringDescriptor):
    """The number of axes, as a scalar."""

    def measure(self, shape: Shape) -> Dim:
        return len(shape)


@builder
def rank_of(input: Operand, data_type: DataType | str = DataType.INT64, *, name: str | None = None) -> OutputSlot:
    """Give the number of a tensor's axes as a scalar.

    Args:
        input: The tensor to measure.
        data_type: "int64" or "int32".
    """
    return apply(RankDescriptor(data_type=DataType.of(data_type)), input, name=name)


@layer_type("Size")
class SizeDescriptor(MeasuringDescriptor):
    """The number of elements, as a scalar."""

    def measure(self, shape: Shape) -> Dim:
        return dims.product(shape)


@builder
def size_of(input: Operand, data_type: DataType | str = DataType.INT64, *, name: str | None = None) -> OutputSlot:
    """Give the number of a tensor's elements as a scalar.

    Args:
        input: The tensor to measure.
        data_type: "int64" or "int32".
    """
    return apply(SizeDescriptor(data_type=DataType.of(data_type)), input, name=name)


@layer_type("Fill")
class FillDescriptor(BaseDescriptor):
    """A tensor of the sizes in `shape`, with the type of `value` and its one element everywhere."""

    family = Family.MOVEMENT

    def infer(self, shape: TensorInfo, value: TensorInfo) -> TensorInfo:
        require_one_element("value", value)
        require_per_tensor("value", value)
        return value.with_shape(vector_of("shape", shape))

    def propagate(self, shape: Array, value: Array) -> Array:
        return np.broadcast_to(value.reshape(()), shape.tolist())


@builder
def fill(shape: Operand, value: Operand = 0.0, *, name: str | None = None) -> OutputSlot:
    """Make a tensor with one value everywhere, like `np.full`. At least one input must be a slot.

    Args:
        shape: A vector of integers, such as `shape_of(x)`.
        value: One element, whose type the output has. A Python float gives float32, and a Python integer int64.
    """
    return apply(FillDescriptor(), index_operand(shape), data_operand(value), name=name)


@layer_type("Range")
class RangeDescriptor(BaseDescriptor):
    """The vector `start + i * step`, up to but without `stop`."""

    family = Family.MOVEMENT

    def infer(self, start: TensorInfo, stop: TensorInfo, step: TensorInfo) -> TensorInfo:
        require_numeric("start", start)
        require_same_type(start, stop, step)
        require(not start.quantization, f"'start' is {start}; dequantize the inputs first")
        for slot, info in (("start", start), ("stop", stop), ("step", step)):
            require_one_element(slot, info)
        values = (info.elements[0] if info.elements else UNKNOWN for info in (start, stop, step))
        return start.with_shape([_count(*values)])

    def propagate(self, start: Array, stop: Array, step: Array) -> Array:
        first, stride = start.item(), step.item()
        return np.array([first + index * stride for index in range(_count(first, stop.item(), stride))], object)  # type: ignore[arg-type]


def _count(start: Any, stop: Any, step: Any) -> Dim:
    """The length of a range of three floats, or of integers and dimensions."""
    require(step != 0, "the step is 0, so the range has no end; use another")
    if UNKNOWN in (start, stop, step):
        return UNKNOWN
    if isinstance(step, float):
        steps = (stop - start) / step
        require(math.isfinite(steps), f"the range from {start} to {stop} by {step} has no end; use finite numbers")
        return dims.maximum(math.ceil(steps), 0)
    if isinstance(step, SymbolicDim):
        return dims.maximum(-((start - stop) // step), 0)
    return dims.maximum(dims.ceil_divide(stop - start if step > 0 else start - stop, abs(step)), 0)


@builder
def arange(start: Operand, stop: Operand, step: Operand = 1, *, name: str | None = None) -> OutputSlot:
    """Make a vector of evenly spaced numbers, like `np.arange`.

    The inputs have one element each and one type, and at least one must be a slot.

    Args:
        start: The first number.
        stop: The end, which is left out.
        step: The distance between neighbours. It may be negative, but not 0.
    """
    return apply(RangeDescriptor(), start, stop, step, name=name)


@layer_type("OneHot")
class OneHotDescriptor(BaseDescriptor):
    """Inserts an `axis` of size `depth` that holds `on_value` at each index, and `off_value` elsewhere.

    An index out of range gives `off_value` throughout.
    """

    family = Family.MOVEMENT
    axis: int = -1
    wrap_negative: bool = False
    """Whether a negative index counts from the end, as in ONNX. In TFLite it is out of range."""

    def infer(self, indices: TensorInfo, depth: TensorInfo, on_value: TensorInfo, off_value: TensorInfo) -> TensorInfo:
        require_indices("indices", indices)
        require_one_element("on_value", on_value)
        require_one_element("off_value", off_value)
        require_per_tensor("on_value", on_value)
        require_same_type(on_value, off_value)
        require(
            on_value.quantization == off_value.quantization, "the two values are quantized differently; requantize one"
        )
        axis = axis_of(self.axis, indices.rank + 1)
        return on_value.with_shape((*indices.shape[:axis], integer_of("depth", depth), *indices.shape[axis:]))


@builder
def one_hot(
    indices: Operand,
    depth: Operand,
    on_value: Operand = 1.0,
    off_value: Operand = 0.0,
    *,
    axis: int = -1,
    wrap_negative: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Turn each index into `depth` values along a new axis, of which only the one at that index is on.

    Args:
        indices: Integers of any shape. One that is out of range turns nothing on.
        depth: The size of the new axis. It may be a slot with one integer.
        on_value, off_value: One element each, of the same type, which the output has.
        axis: The position of the new axis in the output.
        wrap_negative: Count a negative index from the end, as ONNX does. Otherwise it is out of range, as in TFLite.
    """
    operands = index_operand(indices), index_operand(depth), data_operand(on_value), data_operand(off_value)
    return apply(OneHotDescriptor(axis=axis, wrap_negative=wrap_negative), *operands, name=name)
