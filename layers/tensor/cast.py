"""Declares the layers that change a tensor's data type."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    DataType,
    Family,
    Operand,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder

__all__ = ["BitCastDescriptor", "CastDescriptor", "bit_cast", "cast"]


@layer_type("Cast")
class CastDescriptor(BaseDescriptor):
    """Each stored value in `data_type`, whatever its quantization. It is also Arm NN's two Convert layers.

    Floats become integers by rounding towards zero, integers that do not fit wrap, and all but zero is true.
    """

    family = Family.CONVERSION
    traits = Trait.ELEMENTWISE

    data_type: DataType

    def infer(self, input: TensorInfo) -> TensorInfo:
        return input.with_type(self.data_type)

    def propagate(self, input: Array) -> Array:
        return np.array([self._converted(value) for value in input.flat], object)

    def _converted(self, value: Any) -> Any:
        if self.data_type is DataType.BOOL:
            return UNKNOWN if isinstance(value, SymbolicDim) else bool(value)
        if isinstance(value, SymbolicDim):
            # A size fits in 32 bits, but may wrap in fewer.
            return value if self.data_type.numpy.itemsize >= 4 else UNKNOWN
        return int(value) if math.isfinite(value) else UNKNOWN


@builder
def cast(input: Operand, data_type: DataType | DTypeLike, *, name: str | None = None) -> OutputSlot:
    """Convert each value to another type, like `astype`.

    Floats become integers by rounding towards zero, integers that do not fit wrap, and all but zero is true.

    Args:
        input: Any tensor. Of a quantized one, the stored integers are converted; `dequantize` gives the real numbers.
        data_type: A `DataType`, its name, or a NumPy type.
    """
    return apply(CastDescriptor(data_type=DataType.of(data_type)), input, name=name)


@layer_type("BitCast")
class BitCastDescriptor(BaseDescriptor):
    """The same bytes, read as `data_type`. A narrower type adds a last axis, and a wider one consumes it."""

    family = Family.CONVERSION
    data_type: DataType

    def infer(self, input: TensorInfo) -> TensorInfo:
        old, new, shape = input.data_type.numpy.itemsize, self.data_type.numpy.itemsize, input.shape
        if old < new:
            fits = shape and not dims.differ(shape[-1], new // old)
            require(fits, f"{input} needs a last axis of size {new // old} to become {self.data_type}; reshape it")
            shape = shape[:-1]
        return TensorInfo((*shape, old // new) if old > new else shape, self.data_type)


@builder
def bit_cast(input: Operand, data_type: DataType | DTypeLike, *, name: str | None = None) -> OutputSlot:
    """Read the same bytes as another type.

    Args:
        input: Any tensor.
        data_type: A `DataType`, its name, or a NumPy type. A narrower type adds a last axis for the parts of each
            element, and a wider one consumes such an axis.
    """
    return apply(BitCastDescriptor(data_type=DataType.of(data_type)), input, name=name)
