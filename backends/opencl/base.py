"""GpuAcc's factory, and what every OpenCL workload shares."""

import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import attrs
import numpy as np
import pyopencl as cl

from netwright.backends.common.formulas import Link
from netwright.backends.common.linking import linked
from netwright.backends.common.lowering import run_passes
from netwright.backends.common.sub_tensors import sub_tensors
from netwright.backends.opencl.commands import ClCopyWorkload, Launch, QueuedWorkload, Region, compile_launches
from netwright.backends.opencl.device import Tuning, chosen_device, name_of, usable_devices
from netwright.backends.opencl.errors import driver_error
from netwright.backends.opencl.handles import ClTensorHandle, GpuFsaTensorHandle, IClTensorHandle
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.memory import ClMemory, Packing, Uploaded
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View
from netwright.core import (
    Array,
    BackendId,
    BackendOptions,
    BaseDescriptor,
    BaseWorkload,
    ConstTensorHandle,
    DataLayout,
    DataType,
    INetwork,
    IRule,
    ITensorHandle,
    IWorkload,
    IWorkloadFactory,
    Layer,
    OutputSlot,
    QueueDescriptor,
    QueueDescriptorWithParameters,
    SubTensor,
    TensorInfo,
    WorkloadRegistry,
    require,
)

D = TypeVar("D", bound=BaseDescriptor)
FLOATS = DataType.FLOAT32, DataType.FLOAT16
_MOST_ELEMENTS = 2**31 - 2**16  # indices are ints, with room for the spare work-items of a group


class ClWorkloadFactory(IWorkloadFactory):
    """GpuAcc: a workload for each layer."""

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
        self._uncompiled: weakref.WeakKeyDictionary[ClWorkload[Any], None] = weakref.WeakKeyDictionary()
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

    def compile_later(self, workload: "ClWorkload[Any]") -> None:
        """At the next `link`, in one program with the others."""
        with self._lock:
            self._uncompiled[workload] = None

    def link(self, workloads: Sequence[IWorkload]) -> Sequence[IWorkload]:
        with self._lock:
            waiting = list(self._uncompiled)
            self._uncompiled.clear()
            _compile(waiting)
        return linked(workloads, QueuedWorkload, Region)  # type: ignore[type-abstract]


cl_workload = ClWorkloadFactory.workloads.register
"""Decorates the workload of some descriptor classes, for both OpenCL backends."""


def type_refusal(tensors: Iterable[OutputSlot | None]) -> str | None:
    other = next((each for each in tensors if each is not None and each.info.data_type not in FLOATS), None)
    return (
        None
        if other is None
        else f"it computes only on float32 and float16, and {other.name!r} is {other.info.data_type}"
    )


@attrs.frozen
class Epilogue:
    """Elementwise layers that a workload applies to its result, with their other inputs."""

    links: tuple[Link, ...] = ()
    operands: Sequence[ITensorHandle | None] = ()


class ClWorkload(QueuedWorkload, BaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """Write `kernels`, which run in order. It is not asked if every output is empty.

    It is asked again, with a smaller `tuning.group_size`, if the driver wants smaller groups for a kernel.
    """

    takes_epilogue: ClassVar[bool] = False
    """Whether every element of its one output is stored through `destination`, so that GpuFsa may fuse into it."""

    def __init__(
        self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None, epilogue: Epilogue | None = None
    ) -> None:
        super().__init__(data, factory)
        assert isinstance(factory, ClWorkloadFactory)
        self.parameters, self.tuning = data.parameters, factory.tuning
        self._memory, self.device, self._epilogue = factory.memory, factory.memory.device, epilogue or Epilogue()
        self._constants: list[Uploaded] = []
        self._write_launches()
        factory.compile_later(self)

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources, *layer.outputs])

    @abstractmethod
    def kernels(self) -> Iterable[Kernel]: ...

    def all_kernels(self) -> Iterable[Kernel]:
        return self.kernels() if any(handle.info.size for handle in self.data.outputs) else ()

    def fit_groups(self) -> bool:
        """Write the kernels again if one, now compiled, cannot have so large a group. Returns whether it did."""
        limit = min((each.group_limit for each in self.launches if each.group_limit), default=self.tuning.group_size)
        if limit >= self.tuning.group_size:
            self._is_ready = True
            return False
        self.tuning = attrs.evolve(self.tuning, group_size=limit)
        self._write_launches()
        return True

    def _write_launches(self) -> None:
        stale = len(self._constants)  # held until the new kernels have taken those that they share
        self.launches = [Launch(kernel, self.device) for kernel in self.all_kernels()]
        self._is_ready = False
        del self._constants[:stale]

    def enqueue(self, transfers: list[cl.Event]) -> None:
        if not self._is_ready:  # it was never linked
            _compile([self])
        try:
            for launch in self.launches:
                launch.enqueue()
        except cl.Error as error:
            action = f"launch the {self.parameters.type_name} that gives {self.data.outputs[0].info}"
            raise driver_error(self.device.name, action, error) from error

    def input(self, index: int) -> View:
        return self._view(self.data.inputs[index])

    def optional_input(self, index: int) -> View | None:
        return self.input(index) if self.data.inputs[index] else None

    def output(self, index: int = 0) -> View:
        return self._view(self.data.outputs[index])

    @property
    def destination(self) -> Destination:
        output = self.output()
        operands = tuple(self._view(each).broadcast_to(output.shape) for each in self._epilogue.operands)
        return Destination(output, self._epilogue.links, operands)

    def constant(self, index: int) -> Array | None:
        """An input's value on the host, if it is a constant."""
        handle = self.data.inputs[index]
        return handle.map() if isinstance(handle, ConstTensorHandle) else None

    def uploaded(self, constant: Array, packing: Packing = np.asarray) -> View:
        """`packing(constant)` on the device, made once for the model."""
        self._constants.append(self._memory.uploaded(constant, packing))
        return View.of(self._constants[-1].handle)

    def scratch(self, shape: Sequence[int], data_type: DataType = DataType.FLOAT32) -> View:
        """Memory of this workload's own, for small results between its kernels."""
        return View.of(self._memory.unpooled(TensorInfo(shape, data_type)))

    def _view(self, handle: ITensorHandle | None) -> View:
        if isinstance(handle, ConstTensorHandle):
            return self.uploaded(handle.map())
        require(isinstance(handle, IClTensorHandle), "an OpenCL workload needs handles from its factory's `memory`")
        assert isinstance(handle, IClTensorHandle)
        return View.of(handle)


def _compile(workloads: Sequence[ClWorkload[Any]]) -> None:
    while workloads:
        compile_launches([launch for workload in workloads for launch in workload.launches])
        workloads = [workload for workload in workloads if workload.fit_groups()]
