"""A device's memory: pooled tensors, imported arrays and constants."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence

import attrs
import numpy as np
import pyopencl as cl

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

Packing = Callable[[Array], Array]
"""Rearranges a constant. Packings that compare equal must give the same result."""


@attrs.frozen(eq=False)
class Uploaded:
    handle: IClTensorHandle
    source: Array
    """Held so that no other data takes its address, which is the key."""


class ClMemory(IMemory):
    uploads_constants = True

    def __init__(
        self, device: Device, handle_class: type[ClTensorHandle | GpuFsaTensorHandle], import_memory: bool | None
    ) -> None:
        self.device, self.alignment, self._handle_class = device, device.alignment, handle_class
        # A device with memory of its own would copy an imported array behind the scenes, and not in the queue's order.
        self._imports = device.shares_host_memory if import_memory is None else import_memory
        self._constants: weakref.WeakValueDictionary[Hashable, Uploaded] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def reads(self, other: IMemory) -> bool:
        return isinstance(other, ClMemory) and other.device is self.device

    def allocate(self, size: int, tensors: Sequence[tuple[TensorInfo, int]]) -> Sequence[ITensorHandle]:
        group = ClMemoryGroup(size, new_buffer(self.device, size))
        return [self._handle_class(info, self.device, group, offset) for info, offset in tensors]

    def import_handle(self, info: TensorInfo) -> IImportHandle | None:
        return ClImportTensorHandle(info, self.device) if self._imports and info.size else None

    def unpooled(self, info: TensorInfo) -> IClTensorHandle:
        return self._handle_class(info, self.device)

    def uploaded(self, constant: Array, packing: Packing) -> Uploaded:
        """`packing(constant)` on the device, shared for as long as a workload holds it."""
        key = constant.ctypes.data, constant.shape, constant.strides, constant.dtype, packing
        with self._lock:
            if (entry := self._constants.get(key)) is None:
                values = np.asarray(packing(constant), order="C")
                entry = Uploaded(self.unpooled(TensorInfo(values.shape, values.dtype)), constant)
                if values.size:
                    with asking(self.device.name, f"take a constant of {values.nbytes:,} bytes"):
                        cl.enqueue_copy(self.device.queue, entry.handle.buffer, raw_bytes(values))
                self._constants[key] = entry  # only now, or a copy that failed would be shared
            return entry
