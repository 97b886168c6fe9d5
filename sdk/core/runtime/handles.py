"""Tensor handles: the memory that workloads read and write."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import DTypeLike

from netwright.core.errors import ExecutionError, UnsupportedError
from netwright.core.types.data_type import Array, DataType
from netwright.core.types.tensor import ConstTensor, TensorInfo

PAGE = 4096
"""An alignment that satisfies every device that imports memory."""


class ITensorHandle(ABC):
    """The storage of one tensor, on the host or on a device. A subclass writes `map`.

    Args:
        info: The tensor's type.
        parent: The handle that this one is a window of.
    """

    def __init__(self, info: TensorInfo, parent: ITensorHandle | None = None) -> None:
        self.info = info
        self.parent = parent

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's sizes, which must be fixed."""
        return self.info.static_shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one index to the next on each axis. A window has its parent's."""
        if self.parent:
            return self.parent.strides
        itemsize = self.info.data_type.numpy.itemsize
        return tuple(itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(self.info.rank))

    def sub_tensor(self, info: TensorInfo, origin: Sequence[int]) -> ITensorHandle:
        """Make a window of this handle's memory, of the type `info`, which starts at the index `origin`."""
        raise UnsupportedError(f"{type(self).__name__} has no windows; offer none in the backend's `sub_tensors`")

    def decorated(self, info: TensorInfo) -> ITensorHandle:
        """Make a handle of this one's memory, which has no gaps, as another type `info` of the same size."""
        raise UnsupportedError(
            f"{type(self).__name__} has only one type; offer no other in the backend's `sub_tensors`"
        )

    @abstractmethod
    def map(self) -> Array:
        """Give the data as a host array, which is valid until `unmap`."""

    def unmap(self) -> None:  # noqa: B027  (host memory has nothing to release)
        """End the access that `map` began."""

    def read(self) -> Array:
        """Give the data on the host. It may be a view of the storage, so copy what has to last."""
        try:
            return self.map().copy()
        finally:
            self.unmap()

    def write(self, array: Array) -> None:
        """Store `array`, converted to the tensor's data type."""
        try:
            np.copyto(self.map(), array, casting="unsafe")
        finally:
            self.unmap()


@attrs.frozen(eq=False)
class MemoryGroup:
    """One allocation on a device, which tensors share by taking turns."""

    size: int


class IAclTensorHandle(ITensorHandle):
    """A tensor on an accelerator."""

    memory_group: MemoryGroup | None = None
    """None if the memory is not pooled."""

    @property
    def data_type(self) -> DataType:
        """The type of the elements."""
        return self.info.data_type


class IImportHandle(ITensorHandle):
    """A device's handle that can work in the caller's memory."""

    @abstractmethod
    def import_memory(self, array: Array) -> str | None:
        """Use `array` in place until `unimport`. If it is unsuitable, keep to the device's memory and say why."""

    @abstractmethod
    def unimport(self) -> None:
        """Let go of the caller's array, with the results in it."""


class _HostHandle(ITensorHandle):
    """A handle whose data is on the host already, so that reading it copies nothing."""

    def read(self) -> Array:
        return self.map()


class TensorHandle(_HostHandle):
    """Writeable host memory whose address never changes.

    Args:
        info: The tensor's type.
        array: The memory to use. By default it is allocated.
        parent: The handle that this one is a window of.
    """

    def __init__(self, info: TensorInfo, array: Array | None = None, parent: ITensorHandle | None = None) -> None:
        super().__init__(info, parent)
        self._array = np.empty(info.static_shape, info.data_type.numpy) if array is None else array

    def sub_tensor(self, info: TensorInfo, origin: Sequence[int]) -> ITensorHandle:
        window = tuple(slice(start, start + size) for start, size in zip(origin, info.static_shape, strict=True))
        return TensorHandle(info, self._array[window] if window else self._array, self)

    def decorated(self, info: TensorInfo) -> ITensorHandle:
        return TensorHandle(info, self._array.reshape(-1).view(info.data_type.numpy).reshape(info.static_shape))

    def map(self) -> Array:
        return self._array

    def write(self, array: Array) -> None:
        self._array[...] = array


class ConstTensorHandle(_HostHandle):
    """The read-only data of `tensor`. It is not read, nor copied, until a workload asks for it."""

    def __init__(self, tensor: ConstTensor) -> None:
        super().__init__(tensor.info)
        self.tensor = tensor

    def map(self) -> Array:
        return self.tensor.array

    def write(self, array: Array) -> None:
        raise ExecutionError("a constant tensor cannot be written; write to the workload's outputs")


class DynamicTensorHandle(_HostHandle):
    """Host memory for a tensor whose shape depends on data. Each `write` sets the shape."""

    _array: Array | None = None

    def map(self) -> Array:
        if self._array is None:
            raise ExecutionError("the tensor's shape depends on data, so `write` must come before `map`")
        return self._array

    def write(self, array: Array) -> None:
        self._array = np.array(array, self.info.data_type.numpy, order="C")


class PassthroughTensorHandle(_HostHandle):
    """The caller's own array, for as long as a run lasts."""

    array: Array | None = None

    def map(self) -> Array:
        if self.array is None:
            raise ExecutionError("the caller's array is there only during a run")
        return self.array


class IMemory(ABC):
    """A place where tensors live. Backends that share one pass tensors without copying."""

    alignment: int = 64
    """The bytes that each tensor's offset is a multiple of."""
    uploads_constants: bool = False
    """Whether its workloads take constants as `ConstTensorHandle`s, and lay them out for themselves."""

    def reads(self, other: IMemory) -> bool:
        """Whether the workloads that use this memory can take `other`'s handles as they are."""
        return other is self

    def import_handle(self, info: TensorInfo) -> IImportHandle | None:
        """Make a handle for an input or output of the type `info`, or None if the caller's array cannot be used."""
        return None

    @abstractmethod
    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        """Allocate one arena of `size` bytes, and return a handle for each (type, byte offset) in `tensors`."""


class HostMemory(IMemory):
    """Ordinary memory, which the CPU backends share."""

    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        arena = _aligned_bytes(size, self.alignment)
        return [
            TensorHandle(info, arena[at : at + info.nbytes].view(info.data_type.numpy).reshape(info.static_shape))
            for info, at in tensors
        ]


HOST_MEMORY = HostMemory()


def aligned_empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """Allocate an array of `shape` and `dtype`, like `numpy.empty`, at an address that a device can import."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    return _aligned_bytes(size, PAGE).view(dtype).reshape(shape)


def _aligned_bytes(size: int, alignment: int) -> Array:
    raw = np.empty(size + alignment, np.uint8)
    return raw[-raw.ctypes.data % alignment :][:size]
