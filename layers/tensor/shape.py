"""A tensor's shape as data, and tensors made to a size that the network computes."""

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
    """Integers that follow from the input's shape alone."""

    family = Family.MOVEMENT
    data_type: DataType = DataType.INT64

    def __attrs_post_init__(self) -> None:
        require(
            self.data_type in (DataType.INT32, DataType.INT64),
            f"data_type must be int32 or int64, not {self.data_type}",
        )

    def measure(self, shape: Shape) -> Dim | Shape:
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
    """The sizes of the axes from `start` up to `end`, as a vector."""
    return apply(ShapeDescriptor(data_type=DataType.of(data_type), start=start, end=end), input, name=name)


@layer_type("Rank")
class RankDescriptor(MeasuringDescriptor):
    """The number of axes, as a scalar."""

    def measure(self, shape: Shape) -> Dim:
        return len(shape)


@builder
def rank_of(input: Operand, data_type: DataType | str = DataType.INT64, *, name: str | None = None) -> OutputSlot:
    """The number of axes."""
    return apply(RankDescriptor(data_type=DataType.of(data_type)), input, name=name)


@layer_type("Size")
class SizeDescriptor(MeasuringDescriptor):
    """The number of elements, as a scalar."""

    def measure(self, shape: Shape) -> Dim:
        return dims.product(shape)


@builder
def size_of(input: Operand, data_type: DataType | str = DataType.INT64, *, name: str | None = None) -> OutputSlot:
    """The number of elements."""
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
    """Like `np.full`. A Python float gives float32, and a Python integer int64."""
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
        return start.with_shape(
            [_count(*(info.elements[0] if info.elements else UNKNOWN for info in (start, stop, step)))]
        )

    def propagate(self, start: Array, stop: Array, step: Array) -> Array:
        first, stride = start.item(), step.item()
        return np.array([first + index * stride for index in range(_count(first, stop.item(), stride))], object)  # type: ignore[arg-type]


def _count(start: Any, stop: Any, step: Any) -> Dim:
    """Of three floats, or of integers and dimensions."""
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
    """Evenly spaced numbers, like `np.arange`."""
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
    """Turn each index into `depth` values, of which only that one is on."""
    operands = index_operand(indices), index_operand(depth), data_operand(on_value), data_operand(off_value)
    return apply(OneHotDescriptor(axis=axis, wrap_negative=wrap_negative), *operands, name=name)
