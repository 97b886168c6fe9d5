"""The type of a tensor, and constant data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, cast, final

import attrs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netwright.core.errors import InvalidArgumentError, require
from netwright.core.limits import check_rank
from netwright.core.types.chunks import everywhere
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.dims import UNKNOWN, Dim, DimLike, Shape, as_dim, format_shape, product, shapes_differ
from netwright.core.types.quantization import Quantization
from netwright.core.types.storage import frozen, mapped_file_of, read_only

SMALL_TENSOR = 32
"""Tensors of up to this many elements carry their values through inference."""


def as_shape(dims: Iterable[DimLike]) -> Shape:
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise InvalidArgumentError(f"a shape is a sequence of dimensions, such as ({dims!r},), not {dims!r}")
    return tuple(dim if type(dim) is int else as_dim(dim) for dim in dims)


def _as_data_type(value: DataType | DTypeLike) -> DataType:
    return value if isinstance(value, DataType) else DataType.of(value)


@final
@attrs.frozen(repr=False)
class TensorInfo:
    """A shape, a data type and any quantization. A dimension is an int, a name or None (unknown)."""

    shape: Shape = attrs.field(converter=as_shape)
    data_type: DataType = attrs.field(default=DataType.FLOAT32, converter=_as_data_type)
    quantization: Quantization | None = None
    elements: tuple[Any, ...] | None = attrs.field(default=None, kw_only=True, eq=False)
    """The flattened values of a small tensor, where inference knows them: numbers or dimensions."""
    is_declared: bool = attrs.field(default=True, kw_only=True)
    """False for the result of a StandIn whose file does not give its type. The other fields then mean nothing."""

    def __attrs_post_init__(self) -> None:
        check_rank(len(self.shape))
        if any(isinstance(dim, int) and dim < 0 for dim in self.shape):
            raise InvalidArgumentError(
                f"the shape {format_shape(self.shape)} has a negative size; a size that varies is a name or None"
            )
        if self.quantization is not None:
            require(isinstance(self.quantization, Quantization), "quantization must be a Quantization or None")
            self.quantization.check(self.shape, self.data_type)

    @classmethod
    def undeclared(cls) -> TensorInfo:
        return cls((UNKNOWN,), DataType.UINT8, is_declared=False)

    @classmethod
    def of(cls, array: Array, quantization: Quantization | None = None) -> TensorInfo:
        """The type of `array`, with its elements if it is small."""
        known = array.size <= SMALL_TENSOR and quantization is None
        return cls(array.shape, array.dtype, quantization, elements=tuple(array.ravel().tolist()) if known else None)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise InvalidArgumentError(f"the shape {format_shape(self.shape)} is not fixed")
        return cast("tuple[int, ...]", self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.static_shape) * self.data_type.numpy.itemsize

    @property
    def is_small(self) -> bool:
        return self.is_static and math.prod(self.static_shape) <= SMALL_TENSOR

    def known_values(self) -> Array:
        """The elements of a small tensor as an array of objects, `UNKNOWN` where inference lacks them."""
        values = np.full(math.prod(self.static_shape), UNKNOWN, object)
        if self.elements is not None:
            values[:] = self.elements
        return values.reshape(self.static_shape)

    def with_shape(self, shape: Iterable[DimLike]) -> TensorInfo:
        return TensorInfo(shape, self.data_type, self.quantization, is_declared=self.is_declared)

    def with_type(self, data_type: DataType, quantization: Quantization | None = None) -> TensorInfo:
        return TensorInfo(self.shape, data_type, quantization)

    def without_elements(self) -> TensorInfo:
        return self if self.elements is None else self.with_shape(self.shape)

    def conflicts_with(self, other: TensorInfo) -> bool:
        """Whether no tensor can have both types."""
        if not (self.is_declared and other.is_declared):
            return False
        same_elements = (self.data_type, self.quantization) == (other.data_type, other.quantization)
        return not same_elements or shapes_differ(self.shape, other.shape)

    def __repr__(self) -> str:
        if not self.is_declared:
            return "undeclared"
        return f"{self.data_type}{format_shape(self.shape)}" + (f" ({self.quantization})" if self.quantization else "")


@final
class ConstTensor:
    """Read-only data with its type, shared between the copies of a network.

    The array is copied unless its memory is read-only throughout, so that later changes do not reach the network.
    """

    def __init__(
        self,
        array: ArrayLike,
        quantization: Quantization | None = None,
        *,
        check: Callable[[Array], None] | None = None,
    ) -> None:
        """`check` runs before the data is first read: a file's checksum, say."""
        data = frozen(np.asarray(array))
        self._array, self._check = data, check
        self.mapped_file = mapped_file_of(data)
        """The very large file that the data is mapped from, if any."""
        self.info = TensorInfo.of(self.array if data.size <= SMALL_TENSOR else data, quantization)

    @property
    def array(self) -> Array:
        if self.mapped_file:
            self.mapped_file.check()
        if (check := self._check) is not None:
            check(self._array)
            self._check = None
        return self._array

    def __eq__(self, other: object) -> bool:
        """Equal types and equal bits: NaN equals itself, and 0.0 is not -0.0."""
        if not isinstance(other, ConstTensor) or self.info != other.info:
            return False
        bits = f"u{self._array.itemsize}"
        return self is other or everywhere(np.equal, self.array.view(bits), other.array.view(bits))

    def __hash__(self) -> int:
        return hash(self.info)

    def __repr__(self) -> str:
        return f"ConstTensor({self.info})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.array, self.info.quantization)


def _unpickled(array: Array, quantization: Quantization | None) -> ConstTensor:
    return ConstTensor(read_only(array), quantization)


def as_const_tensor(value: ConstTensor | ArrayLike, beside: TensorInfo | None = None) -> ConstTensor:
    """An operand as constant data. Python numbers and float64 arrays take the type of `beside`.

    Alone they become float32 or int64. Other arrays keep their type, so a mismatch is reported.
    """
    if isinstance(value, ConstTensor):
        return value
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    try:
        DataType.of(array.dtype)
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"an input must be an output slot, an array or a number, not {value!r:.80}"
        ) from None
    is_python = not isinstance(value, np.ndarray | np.generic)
    wanted = beside.data_type if beside and not beside.quantization else None
    if array.dtype == np.float64 or (is_python and array.dtype.kind in "iu"):
        if wanted and wanted.is_float:
            array = array.astype(wanted.numpy)
        elif wanted and wanted.is_integer and is_python:
            low, high = wanted.integer_range
            fits = np.all((array >= low) & (array <= high) & (array == np.floor(array)))
            if not fits:
                raise InvalidArgumentError(f"{value!r:.80} is not a value of {wanted}, the type of the other input")
            array = array.astype(wanted.numpy)
        elif array.dtype == np.float64 and (is_python or beside):
            array = array.astype(np.float32)
    return ConstTensor(array)
