"""Defines the handles of tensors in OpenCL buffers.

A window is an offset and strides that kernels are given, since a sub-buffer must be aligned and has no gaps.
"""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pyopencl as cl

from netwright.backends.opencl.device import Device
from netwright.backends.opencl.errors import SHORTAGE_REMEDY, asking
from netwright.core import Array, ExecutionError, IAclTensorHandle, IImportHandle, MemoryGroup, TensorInfo, require


def raw_bytes(array: Array) -> Array:
    """View a contiguous array as bytes, the one type that every driver call accepts."""
    return array.reshape(-1).view(np.uint8)


def new_buffer(device: Device, size: int) -> cl.Buffer:
    """Allocate `size` bytes on the device, or raise `ExecutionError`."""
    if size > device.largest_buffer:
        raise ExecutionError(
            f"{device.name} cannot allocate {size:,} bytes, since its largest buffer has {device.largest_buffer:,}; "
            f"{SHORTAGE_REMEDY}"
        )
    with asking(device.name, f"allocate {size:,} bytes"):
        return cl.Buffer(device.context, cl.mem_flags.READ_WRITE, max(size, 1))  # no buffer may be empty


@attrs.frozen(eq=False)
class ClMemoryGroup(MemoryGroup):
    """One buffer that tensors share by taking turns."""

    buffer: cl.Buffer


class IClTensorHandle(IAclTensorHandle):
    """A tensor that starts `offset` bytes into an OpenCL buffer."""

    is_rebound = False
    """Whether `buffer` may be another in each run."""
    _window_class: type[_Window]

    def __init__(
        self, info: TensorInfo, device: Device, offset: int = 0, parent: IClTensorHandle | None = None
    ) -> None:
        super().__init__(info, parent)
        self.device, self.offset = device, offset
        self._mappings: list[cl.MemoryMap] = []

    @property
    @abstractmethod
    def buffer(self) -> cl.Buffer:
        """The `pyopencl.Buffer` that holds the tensor."""

    @property
    def owner(self) -> IClTensorHandle:
        """The handle whose memory this one uses."""
        return self

    def sub_tensor(self, info: TensorInfo, origin: Sequence[int]) -> IClTensorHandle:
        return self._window_class(info, self, origin)

    def decorated(self, info: TensorInfo) -> IClTensorHandle:
        return ClTensorHandleDecorator(info, self)

    def map(self) -> Array:
        dtype = self.data_type.numpy
        if not self.info.size:
            return np.empty(self.shape, dtype)
        span = dtype.itemsize + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        map_buffer: Any = cl.enqueue_map_buffer  # its stub leaves out the event that it returns
        with asking(self.device.name, f"map {self.info} for the host"):
            mapped, _ = map_buffer(self.device.queue, self.buffer, flags, self.offset, (span,), np.uint8)
        self._mappings.append(mapped.base)
        return np.ndarray(self.shape, dtype, mapped, 0, self.strides)

    def unmap(self) -> None:
        if self._mappings:
            with asking(self.device.name, f"unmap {self.info}"):
                self._mappings.pop().release(self.device.queue)


class _Pooled(IClTensorHandle):
    """A tensor with a place in a memory group. Without a `group`, it has a buffer to itself."""

    def __init__(self, info: TensorInfo, device: Device, group: ClMemoryGroup | None = None, offset: int = 0) -> None:
        """Without a `group`, it has a buffer to itself."""
        super().__init__(info, device, offset)
        self.memory_group = group
        self._buffer = group.buffer if group else new_buffer(device, info.nbytes)

    @property
    def buffer(self) -> cl.Buffer:
        return self._buffer


class _Alias(IClTensorHandle):
    """A tensor in another handle's memory, `offset` bytes after its start."""

    def __init__(self, info: TensorInfo, owner: IClTensorHandle, offset: int, parent: IClTensorHandle | None) -> None:
        super().__init__(info, owner.device, owner.offset + offset, parent)
        self.memory_group, self.is_rebound = owner.memory_group, owner.is_rebound
        self._owner, self._window_class = owner.owner, owner._window_class

    @property
    def owner(self) -> IClTensorHandle:
        return self._owner

    @property
    def buffer(self) -> cl.Buffer:
        return self._owner.buffer


class _Window(_Alias):
    """The part of `parent` that starts at `origin`, with its parent's strides."""

    def __init__(self, info: TensorInfo, parent: IClTensorHandle, origin: Sequence[int]) -> None:
        fits = len(origin) == info.rank == parent.info.rank and all(
            0 <= start <= whole - size
            for start, size, whole in zip(origin, info.static_shape, parent.shape, strict=True)
        )
        require(fits and info.data_type is parent.data_type, f"{info} at {origin} is no window of {parent.info}")
        super().__init__(info, parent, sum(at * step for at, step in zip(origin, parent.strides, strict=True)), parent)


class ClSubTensorHandle(_Window):
    """A window of a `ClTensorHandle`, through which Concat and Splitter copy nothing."""


class ClImportSubTensorHandle(_Window):
    """A window of the caller's array."""


class GpuFsaSubTensorHandle(_Window):
    """A window of a `GpuFsaTensorHandle`."""


class ClTensorHandleDecorator(_Alias):
    """Another handle's bytes under another `TensorInfo`, so that Reshape is free. It has no parent."""

    def __init__(self, info: TensorInfo, original: IClTensorHandle) -> None:
        require(info.nbytes == original.info.nbytes, f"{info} and {original.info} differ in size")
        super().__init__(info, original, 0, None)


class ClTensorHandle(_Pooled):
    """GpuAcc's ordinary tensor: a place in a memory group, which others use before and after it."""

    _window_class = ClSubTensorHandle


class GpuFsaTensorHandle(_Pooled):
    """GpuFsa's ordinary tensor. Only the results of whole fused groups get one."""

    _window_class = GpuFsaSubTensorHandle


class ClImportTensorHandle(IClTensorHandle, IImportHandle):
    """An input or output in the caller's array. While none is imported, it uses a buffer of its own."""

    is_rebound = True
    _window_class = ClImportSubTensorHandle
    imported: Array | None = None
    _imported_buffer: cl.Buffer | None = None

    @property
    def buffer(self) -> cl.Buffer:
        return self._own_buffer if self._imported_buffer is None else self._imported_buffer

    def import_memory(self, array: Array) -> str | None:
        self.unimport()
        if (array.shape, array.dtype) != (self.shape, self.data_type.numpy):
            return f"it is {array.dtype} {list(array.shape)}, not {self.info}"
        if not array.flags.c_contiguous:
            return "it is not C-contiguous"
        if array.ctypes.data % self.device.alignment:
            return f"its address is not a multiple of {self.device.alignment} bytes"
        access = cl.mem_flags.READ_WRITE if array.flags.writeable else cl.mem_flags.READ_ONLY
        try:
            buffer = cl.Buffer(self.device.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=raw_bytes(array))
        except cl.Error as error:
            return f"the driver refuses it ({error})"
        self.imported, self._imported_buffer = array, buffer
        return None

    def unimport(self) -> None:
        self.imported = self._imported_buffer = None

    @functools.cached_property
    def _own_buffer(self) -> cl.Buffer:
        return new_buffer(self.device, self.info.nbytes)
