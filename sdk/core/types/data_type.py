"""The element types of tensors."""

import functools
from enum import auto
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netwright.core.types.choice import Choice

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any type."""


class DataType(Choice):
    """An element type. A quantized tensor is an integer type with a `Quantization` beside it."""

    FLOAT16 = auto()
    BFLOAT16 = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()
    INT8 = auto()
    INT16 = auto()
    INT32 = auto()
    INT64 = auto()
    UINT8 = auto()
    UINT16 = auto()
    UINT32 = auto()
    UINT64 = auto()
    BOOL = auto()

    @classmethod
    def of(cls, value: "DataType | DTypeLike") -> "DataType":
        """Find the member for a value.

        Args:
            value: A name, a NumPy dtype or a NumPy scalar type.
        """
        if isinstance(value, np.dtype):
            return _for_dtype(value)
        return cls(np.dtype(value).name if isinstance(value, type) else str(value))

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype. That of bfloat16 comes from `ml_dtypes`."""
        if self is DataType.BFLOAT16:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.value)

    @property
    def is_float(self) -> bool:
        """Whether it is a floating-point type."""
        return "float" in self

    @property
    def is_integer(self) -> bool:
        """Whether it is a signed or unsigned integer type. `bool` is not."""
        return "int" in self

    @functools.cached_property
    def integer_range(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        limits = np.iinfo(self.numpy)
        return int(limits.min), int(limits.max)


@functools.cache  # NumPy spells out a dtype's name afresh each time
def _for_dtype(dtype: np.dtype[Any]) -> DataType:
    return DataType(dtype.name)
