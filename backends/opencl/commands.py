"""Puts kernels and copies into a device's queue, and waits once for a whole region of them."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyopencl as cl

from netwright.backends.opencl.device import Device
from netwright.backends.opencl.errors import asking, driver_error
from netwright.backends.opencl.handles import ClImportTensorHandle, IClTensorHandle, raw_bytes
from netwright.backends.opencl.language import Kernel
from netwright.core import BaseWorkload, ExecutionError, IWorkload, QueueDescriptor


class Launch:
    """A kernel with its arguments. It has to go through `compile_workloads` before it is enqueued."""

    def __init__(self, kernel: Kernel, device: Device) -> None:
        self.source, self.device = kernel.source, device
        self.compiled: cl.Kernel | None = None
        self.group_limit: int | None = None
        """The most work-items that the compiled kernel takes in a group, if that is fewer than it was written for."""
        self._arguments, self._sizes = kernel.arguments, (kernel.global_size, kernel.group)
        handles = [(index, each) for index, each in enumerate(kernel.arguments) if isinstance(each, IClTensorHandle)]
        self._rebound = [(index, handle) for index, handle in handles if handle.is_rebound]

    def bind(self, compiled: cl.Kernel) -> None:
        """Take the compiled kernel, and set the arguments that stay the same from run to run."""
        for index, argument in enumerate(self._arguments):
            if not isinstance(argument, IClTensorHandle):
                compiled.set_arg(index, argument)
            elif not argument.is_rebound:
                compiled.set_arg(index, argument.buffer)
        limit = self.device.largest_group(compiled)
        self.compiled, self.group_limit = compiled, limit if limit < math.prod(self._sizes[1]) else None

    def enqueue(self) -> None:
        """Set the buffers that change from run to run, and put the kernel in the queue."""
        assert self.compiled is not None
        for index, handle in self._rebound:
            self.compiled.set_arg(index, handle.buffer)
        cl.enqueue_nd_range_kernel(self.device.queue, self.compiled, *self._sizes)


class QueuedWorkload(IWorkload):
    """Work that a device does while the host goes on. `execute` also waits for it."""

    device: Device
    check: IWorkload | None = None
    """Runs after the wait, to raise the error that a kernel has noted."""

    @abstractmethod
    def enqueue(self, transfers: list[cl.Event]) -> None:
        """Put the work in the queue, without waiting for it.

        The events of copies to and from the host go into `transfers`, since pyopencl waits when one is dropped.
        """

    def execute(self) -> None:
        transfers: list[cl.Event] = []
        try:
            self.enqueue(transfers)
            self.device.wait()
        except BaseException:  # the queue may hold the caller's arrays, and Ctrl-C may have cut the wait short
            with suppress(ExecutionError):  # the first failure is the cause
                self.device.wait()
            raise
        if self.check:
            self.check.execute()


class KernelWorkload(QueuedWorkload):
    """Queued work that launches kernels, which have to be compiled first."""

    launches: list[Launch]

    @abstractmethod
    def fit_groups(self) -> bool:
        """Write the kernels again if one, now compiled, cannot have so large a group. Returns whether it did."""


def compile_workloads(workloads: Sequence[KernelWorkload]) -> None:
    """Compile the kernels of workloads on one device as one program, and again for those that need smaller groups."""
    while workloads:
        device = workloads[0].device
        waiting = [launch for workload in workloads for launch in workload.launches if launch.compiled is None]
        kernels = device.programs.kernels(each.source for each in waiting) if waiting else ()
        for launch, kernel in zip(waiting, kernels, strict=True):
            with asking(device.name, f"prepare the kernel {launch.source.name}"):
                launch.bind(kernel)
        workloads = [workload for workload in workloads if workload.fit_groups()]


class Region(QueuedWorkload):
    """Runs consecutive workloads with one wait."""

    def __init__(self, members: Sequence[QueuedWorkload]) -> None:
        self.members, self.device = members, members[0].device

    def enqueue(self, transfers: list[cl.Event]) -> None:
        for member in self.members:
            try:
                member.enqueue(transfers)
            except ExecutionError as error:
                if member is self.members[0]:
                    raise
                # A region's errors are reported at its first layer.
                raise ExecutionError(f"here or at a later layer, {error}") from error


class ClCopyWorkload(QueuedWorkload, BaseWorkload[QueueDescriptor]):
    """Carries a tensor without gaps from the host to a device, or back."""

    def __init__(self, data: QueueDescriptor) -> None:
        super().__init__(data)
        (source,), (target,) = data.inputs, data.outputs
        self._is_upload = isinstance(target, IClTensorHandle)
        host, on_device = (source, target) if self._is_upload else (target, source)
        assert host is not None and isinstance(on_device, IClTensorHandle)
        self._host, self._on_device, self.device = host, on_device, on_device.device

    def enqueue(self, transfers: list[cl.Event]) -> None:
        try:
            self._copy(transfers)
        except cl.Error as error:
            action = f"copy {self._on_device.info} {'from' if self._is_upload else 'to'} the host"
            raise driver_error(self.device.name, action, error) from error

    def _copy(self, transfers: list[cl.Event]) -> None:
        handle, array, queue = self._on_device, self._host.map(), self.device.queue
        if not array.size:
            return
        if not self._is_upload:
            # Reading an imported buffer into its own array copies nothing, and is how OpenCL brings that up to date.
            target = raw_bytes(array)
            transfers.append(cl.enqueue_copy(queue, target, handle.buffer, src_offset=handle.offset, is_blocking=False))
        elif not (isinstance(handle, ClImportTensorHandle) and handle.imported is array):
            source = raw_bytes(np.ascontiguousarray(array, handle.data_type.numpy))
            transfers.append(cl.enqueue_copy(queue, handle.buffer, source, dst_offset=handle.offset, is_blocking=False))
