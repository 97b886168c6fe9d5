"""Defines GpuAcc: its device and memory, what it refuses, and how its workloads are compiled and joined."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import ClassVar

from netwright.backends.common.linking import linked
from netwright.backends.common.lowering import run_passes
from netwright.backends.common.sub_tensors import sub_tensors
from netwright.backends.opencl.commands import ClCopyWorkload, KernelWorkload, QueuedWorkload, Region, compile_workloads
from netwright.backends.opencl.device import Tuning, chosen_device, name_of, usable_devices
from netwright.backends.opencl.handles import ClTensorHandle, GpuFsaTensorHandle
from netwright.backends.opencl.memory import ClMemory
from netwright.core import (
    BackendId,
    BackendOptions,
    DataLayout,
    INetwork,
    IRule,
    IWorkload,
    IWorkloadFactory,
    Layer,
    QueueDescriptor,
    SubTensor,
    WorkloadRegistry,
)

_MOST_ELEMENTS = 2**31 - 2**16  # indices are ints, with room for the spare work-items of a group


class ClWorkloadFactory(IWorkloadFactory):
    """GpuAcc: runs each layer as OpenCL kernels of its own.

    Args:
        options: the device, and whether to import the caller's arrays. By default, those of `compile`.
        tuning: what the kernels' shapes are chosen for. By default the device's own.
    """

    backend_id = BackendId.GpuAcc
    layout = DataLayout.NHWC
    workloads = WorkloadRegistry()
    memory: ClMemory
    _handle_class: ClassVar[type[ClTensorHandle | GpuFsaTensorHandle]] = ClTensorHandle
    _passes: ClassVar[Sequence[Sequence[IRule]]] = ()

    def __init__(self, options: BackendOptions | None = None, tuning: Tuning | None = None) -> None:
        super().__init__(options)
        device = chosen_device(self.options.device)
        self.device, self.devices = device.name, [name_of(each) for each in usable_devices()]
        self.memory = ClMemory(device, self._handle_class, self.options.import_memory)
        self.tuning = tuning or device.tuning
        # In order, and weak, since a run context that fails halfway never links its workloads.
        self._uncompiled: weakref.WeakKeyDictionary[KernelWorkload, None] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def refusal(self, layer: Layer) -> str | None:
        for tensor in (*layer.connected_sources, *layer.outputs):
            if tensor.info.quantization:
                return f"it has no quantized kernels, and {tensor.name!r} is quantized"
            if tensor.info.is_static and tensor.info.size > _MOST_ELEMENTS:  # type: ignore[operator]
                return f"{tensor.name!r} has more than {_MOST_ELEMENTS:,} elements"
        return super().refusal(layer)

    def lower(self, network: INetwork, layers: Sequence[Layer]) -> None:
        run_passes(network, layers, self._passes)

    def sub_tensors(self, layer: Layer) -> Iterable[SubTensor]:
        return sub_tensors(layer)

    def create_copy(self, data: QueueDescriptor) -> IWorkload:
        return ClCopyWorkload(data)

    def compile_later(self, workload: KernelWorkload) -> None:
        """Have a workload's kernels compiled at the next `link`, in one program with the others."""
        with self._lock:
            self._uncompiled[workload] = None

    def link(self, workloads: Sequence[IWorkload]) -> Sequence[IWorkload]:
        with self._lock:
            waiting = list(self._uncompiled)
            self._uncompiled.clear()
            compile_workloads(waiting)
        return linked(workloads, QueuedWorkload, Region)  # type: ignore[type-abstract]


cl_workload = ClWorkloadFactory.workloads.register
"""Decorates the workload of some descriptor classes, for both OpenCL backends."""
