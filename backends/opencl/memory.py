"""Manages a device's memory: pooled tensors, imported arrays and constants."""

import functools
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from netwright.backends.common.constants import ConstantCache
from netwright.backends.opencl.device import Device
from netwright.backends.opencl.errors import asking
from netwright.backends.opencl.handles import (
    ClImportTensorHandle,
    ClMemoryGroup,
    ClTensorHandle,
    GpuFsaTensorHandle,
    IClTensorHandle,
    new_buffer,
    raw_bytes,
)
from netwright.core import Array, IImportHandle, IMemory, ITensorHandle, TensorInfo


class ClMemory(IMemory):
    """One model's memory on a device. `constants` uploads each of its constants once."""

    uploads_constants = True

    def __init__(
        self, device: Device, handle_class: type[ClTensorHandle | GpuFsaTensorHandle], import_memory: bool | None
    ) -> None:
        self.device, self.alignment, self._handle_class = device, device.alignment, handle_class
        # A device with memory of its own would copy an imported array behind the scenes, and not in the queue's order.
        self._imports = device.shares_host_memory if import_memory is None else import_memory
        self.constants = ConstantCache(functools.partial(_upload, handle_class, device))

    def reads(self, other: IMemory) -> bool:
        return isinstance(other, ClMemory) and other.device is self.device

    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        group = ClMemoryGroup(size, new_buffer(self.device, size))
        return [self._handle_class(info, self.device, group, offset) for info, offset in tensors]

    def import_handle(self, info: TensorInfo) -> IImportHandle | None:
        return ClImportTensorHandle(info, self.device) if self._imports and info.size else None

    def unpooled(self, info: TensorInfo) -> IClTensorHandle:
        """Allocate a tensor with a buffer of its own."""
        return self._handle_class(info, self.device)


def _upload(handle_class: type[ClTensorHandle | GpuFsaTensorHandle], device: Device, values: Array) -> IClTensorHandle:
    """Copy an array into a new buffer on the device."""
    handle, dense = handle_class(TensorInfo(values.shape, values.dtype), device), np.asarray(values, order="C")
    if dense.size:
        with asking(device.name, f"take a constant of {dense.nbytes:,} bytes"):
            cl.enqueue_copy(device.queue, handle.buffer, raw_bytes(dense))
    return handle
