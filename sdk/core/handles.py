"""Tensor handles: the memory that workloads read and write."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from netwright.core.data_type import Array
from netwright.core.errors import ExecutionError
from netwright.core.tensor import ConstTensor, TensorInfo


class ITensorHandle(ABC):
    """The storage of one tensor, on the host or on a device."""

    def __init__(self, info: TensorInfo) -> None:
        self.info = info

    @abstractmethod
    def map(self) -> Array:
        """The data as a host array, valid until `unmap`."""

    def unmap(self) -> None:  # noqa: B027  (host memory has nothing to release)
        """End the access that `map` began."""

    def read(self) -> Array:
        """The data on the host. It may be a view of the storage, so copy what has to last."""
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


class TensorHandle(ITensorHandle):
    """Writeable host memory whose address never changes."""

    def __init__(self, info: TensorInfo, array: Array | None = None) -> None:
        super().__init__(info)
        self._array = np.empty(info.static_shape, info.data_type.numpy) if array is None else array

    def map(self) -> Array:
        return self._array

    def read(self) -> Array:
        return self._array


class ConstTensorHandle(ITensorHandle):
    """Read-only host data. It is not read, nor copied, until a workload asks for it."""

    def __init__(self, tensor: ConstTensor) -> None:
        super().__init__(tensor.info)
        self.tensor = tensor

    def map(self) -> Array:
        return self.tensor.array

    def read(self) -> Array:
        return self.tensor.array

    def write(self, array: Array) -> None:
        raise ExecutionError("a constant tensor cannot be written; write to the workload's outputs")


class DynamicTensorHandle(ITensorHandle):
    """Host memory for a tensor whose shape depends on data. Each `write` sets the shape."""

    _array: Array | None = None

    def map(self) -> Array:
        if self._array is None:
            raise ExecutionError("the tensor's shape depends on data, so `write` must come before `map`")
        return self._array

    def read(self) -> Array:
        return self.map()

    def write(self, array: Array) -> None:
        self._array = np.array(array, self.info.data_type.numpy, order="C")


class IMemory(ABC):
    """A place where tensors live. Backends that share one pass tensors without copying."""

    alignment: int = 64

    @abstractmethod
    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        """One arena of `size` bytes, and a handle for each (type, byte offset) inside it."""


class HostMemory(IMemory):
    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        raw = np.empty(size + self.alignment, np.uint8)
        arena = raw[-raw.ctypes.data % self.alignment :]
        return [
            TensorHandle(info, arena[at : at + info.nbytes].view(info.data_type.numpy).reshape(info.static_shape))
            for info, at in tensors
        ]


HOST_MEMORY = HostMemory()
