"""The type of a tensor, and constant data."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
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
    """Convert a sequence of ints, names and Nones to a shape."""
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise InvalidArgumentError(f"a shape is a sequence of dimensions, such as ({dims!r},), not {dims!r}")
    return tuple(dim if type(dim) is int else as_dim(dim) for dim in dims)


def _as_data_type(value: DataType | DTypeLike) -> DataType:
    return value if isinstance(value, DataType) else DataType.of(value)


@final
@attrs.frozen(repr=False)
class TensorInfo:
    """The type of a tensor: its shape, its data type and any quantization.

    Args:
        shape: For each axis an int, a name for a size that varies, or None for one that is unknown.
        data_type: A `DataType`, its name or a NumPy dtype.
        quantization: What the integers stand for, if they stand for real numbers.
        elements: The flattened values of a small tensor, where inference knows them. Comparisons ignore them.
        is_declared: False for a StandIn's result whose file gives no type. The other fields then mean nothing.

    Example:
        >>> info = nw.TensorInfo(("batch", 28, 28), "uint8")
        >>> info, info.size
        (uint8[batch, 28, 28], 784*batch)
    """

    shape: Shape = attrs.field(converter=as_shape)
    data_type: DataType = attrs.field(default=DataType.FLOAT32, converter=_as_data_type)
    quantization: Quantization | None = None
    elements: tuple[Any, ...] | None = attrs.field(default=None, kw_only=True, eq=False)
    is_declared: bool = attrs.field(default=True, kw_only=True)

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
        """The stand-in for a type that a file does not give."""
        return cls((UNKNOWN,), DataType.UINT8, is_declared=False)

    @classmethod
    def of(cls, array: Array, quantization: Quantization | None = None) -> TensorInfo:
        """The type of `array` with `quantization`, and with its elements if it is small."""
        known = array.size <= SMALL_TENSOR and quantization is None
        return cls(array.shape, array.dtype, quantization, elements=tuple(array.ravel().tolist()) if known else None)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements, which may be symbolic."""
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether every size is an int."""
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape as ints. It raises unless `is_static`."""
        if not self.is_static:
            raise InvalidArgumentError(f"the shape {format_shape(self.shape)} is not fixed")
        return cast("tuple[int, ...]", self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the data in bytes. It raises unless `is_static`."""
        return math.prod(self.static_shape) * self.data_type.numpy.itemsize

    @property
    def is_small(self) -> bool:
        """Whether it has so few elements that inference follows their values."""
        return self.is_static and math.prod(self.static_shape) <= SMALL_TENSOR

    @property
    def has_known_values(self) -> bool:
        """Whether inference knows every element, as a number or an expression."""
        return self.elements is not None and not any(each is UNKNOWN for each in self.elements)

    def known_values(self) -> Array:
        """The elements of a small tensor as an array of objects, `UNKNOWN` where inference lacks them."""
        values = np.full(math.prod(self.static_shape), UNKNOWN, object)
        if self.elements is not None:
            values[:] = self.elements
        return values.reshape(self.static_shape)

    def with_shape(self, shape: Iterable[DimLike]) -> TensorInfo:
        """The same data type and quantization, with another `shape`."""
        return TensorInfo(shape, self.data_type, self.quantization, is_declared=self.is_declared)

    def with_type(self, data_type: DataType, quantization: Quantization | None = None) -> TensorInfo:
        """The same shape, with another `data_type` and `quantization`."""
        return TensorInfo(self.shape, data_type, quantization)

    def without_elements(self) -> TensorInfo:
        """The same type, without the values that inference knows."""
        return self if self.elements is None else self.with_shape(self.shape)

    def conflicts_with(self, other: TensorInfo) -> bool:
        """Whether no tensor can have both this type and `other`."""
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

    Args:
        array: The data. It is copied unless its memory is read-only throughout, so later changes do not reach it.
        quantization: What the integers stand for, if they stand for real numbers.
        check: Called with the data before it is first read, to verify a file's checksum, say.
    """

    def __init__(
        self,
        array: ArrayLike,
        quantization: Quantization | None = None,
        *,
        check: Callable[[Array], None] | None = None,
    ) -> None:
        data = frozen(np.asarray(array))
        self._array, self._check = data, check
        self.mapped_file = mapped_file_of(data)
        """The very large file that the data is mapped from, if any."""
        self.info = TensorInfo.of(self.array if data.size <= SMALL_TENSOR else data, quantization)
        """The type of the data."""

    @property
    def array(self) -> Array:
        """The data, as a read-only array."""
        if self.mapped_file:
            self.mapped_file.check()
        if (check := self._check) is not None:
            check(self._array)
            self._check = None
        return self._array

    @property
    def memory_key(self) -> Hashable:
        """What is equal for tensors that are the same elements in memory, in any order of axes. It reads no data."""
        data = self._array
        steps = [(data.itemsize, data.size)] if data.flags.forc else sorted(zip(data.strides, data.shape, strict=True))
        return data.ctypes.data, *steps

    @classmethod
    def quantized(
        cls, values: ArrayLike, data_type: DataType | DTypeLike = "int8", axis: int | None = None
    ) -> ConstTensor:
        """Round real numbers to the integers of a type, with scales that just span them.

        Args:
            values: The real numbers.
            data_type: An integer type. A signed one gets the zero point 0, as weights usually have.
            axis: The axis with a scale for each index, such as that of the output channels. By default there is one.
        """
        reals, stored = as_const_tensor(values).array.astype(np.float64), DataType.of(data_type)
        quantization = Quantization.spanning(reals, stored, axis)
        scales, zero_points = quantization.arrays(reals.ndim)
        integers = np.clip(np.rint(reals / scales) + zero_points, *stored.integer_range)
        return cls(integers.astype(stored.numpy), quantization)

    def dequantized(self) -> Array:
        """The real numbers that the data stands for, as float32. Data that is not quantized is returned as it is."""
        if (quantization := self.info.quantization) is None:
            return self.array
        scales, zero_points = quantization.arrays(self.info.rank)
        return np.asarray((self.array - zero_points) * scales, np.float32)

    def rearranged(self, function: Callable[[Array], Array]) -> ConstTensor:
        """Select or move the elements, each with its own scale. Indexing the tensor does the same.

        Args:
            function: It only picks or moves the elements of an array, as in `lambda a: np.delete(a, [1, 4], axis=0)`.
        """
        quantization = self.info.quantization
        return ConstTensor(function(self.array), quantization and quantization.after(function, self.array.shape))

    def __getitem__(self, index: Any) -> ConstTensor:
        try:
            return self.rearranged(lambda array: array[index])
        except IndexError as error:
            raise InvalidArgumentError(f"{self} cannot take that index: {error}") from None

    __iter__ = None  # or indexing would make it pass for a sequence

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


def without_data(tensor: ConstTensor) -> ConstTensor:
    """A tensor of the same type that holds no memory, and raises if it is read. A small one stays as it is."""
    if tensor.info.is_small:
        return tensor
    empty = ConstTensor.__new__(ConstTensor)  # every patch does this to the weights that it tapped, so it must be quick
    empty.info, empty.mapped_file = tensor.info, None
    empty._array, empty._check = np.empty(0, tensor.info.data_type.numpy), _refuse
    return empty


def _refuse(_: Array) -> None:
    raise InvalidArgumentError(
        "these weights were released, by `release_weights` or because their layer was rewritten or its model dropped; "
        "keep the array itself, or a `copy()` of the network"
    )


def as_const_tensor(value: ConstTensor | ArrayLike, beside: TensorInfo | None = None) -> ConstTensor:
    """Convert an operand to constant data. Python numbers and float64 arrays take the type of `beside`.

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
