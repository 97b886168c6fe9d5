"""Defines the base class of the OpenCL workloads, which turns the kernels that a subclass writes into launches."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

import attrs
import numpy as np
import pyopencl as cl

from netwright.backends.common.constants import Packed, Packing
from netwright.backends.common.epilogue import Epilogue
from netwright.backends.common.parameters import constant_value, type_refusal
from netwright.backends.opencl.commands import KernelWorkload, Launch, compile_workloads
from netwright.backends.opencl.errors import driver_error
from netwright.backends.opencl.factory import ClWorkloadFactory
from netwright.backends.opencl.handles import IClTensorHandle
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View
from netwright.core import (
    Array,
    BaseDescriptor,
    BaseWorkload,
    ConstTensorHandle,
    DataType,
    ITensorHandle,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    TensorInfo,
    require,
)

D = TypeVar("D", bound=BaseDescriptor)
FLOATS = DataType.FLOAT32, DataType.FLOAT16


class ClWorkload(KernelWorkload, BaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """Runs a layer on an OpenCL device. A subclass defines `kernels`, and is registered with `cl_workload`.

    GpuFsa passes an `epilogue`, and the handles of its `operands`, to a workload that `takes_epilogue`.
    """

    takes_epilogue: ClassVar[bool] = False
    """Whether every element of its one output is stored through `destination`, so that GpuFsa may fuse into it."""

    def __init__(
        self,
        data: QueueDescriptorWithParameters[D],
        factory: IWorkloadFactory | None,
        epilogue: Epilogue | None = None,
        operands: Sequence[ITensorHandle | None] = (),
    ) -> None:
        super().__init__(data, factory)
        assert isinstance(factory, ClWorkloadFactory)
        self.parameters, self.tuning = data.parameters, factory.tuning
        self._memory, self.device = factory.memory, factory.memory.device
        self._epilogue, self._operands = epilogue or Epilogue(), operands
        self._constants: list[Packed[IClTensorHandle]] = []
        self._write_launches()
        factory.compile_later(self)

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources, *layer.outputs], FLOATS)

    @abstractmethod
    def kernels(self) -> Iterable[Kernel]:
        """Yield the kernels to run, in order. It is not asked if every output is empty.

        It is asked again, with a smaller `tuning.group_size`, if the driver wants smaller groups for a kernel.
        """

    def all_kernels(self) -> Iterable[Kernel]:
        """The kernels that are launched. Override it to add one that runs even if every output is empty."""
        return self.kernels() if any(handle.info.size for handle in self.data.outputs) else ()

    def fit_groups(self) -> bool:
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
            compile_workloads([self])
        try:
            for launch in self.launches:
                launch.enqueue()
        except cl.Error as error:
            action = f"launch the {self.parameters.type_name} that gives {self.data.outputs[0].info}"
            raise driver_error(self.device.name, action, error) from error

    def input(self, index: int) -> View:
        """The view of an input. A constant is uploaded as it is."""
        return self._view(self.data.inputs[index])

    def input_shape(self, index: int) -> tuple[int, ...]:
        """The shape of an input, without uploading it."""
        handle = self.data.inputs[index]
        assert handle is not None
        return handle.info.static_shape

    def optional_input(self, index: int) -> View | None:
        """The view of an input, or None if it is not connected."""
        return self.input(index) if self.data.inputs[index] else None

    def output(self, index: int = 0) -> View:
        """The view of an output."""
        return self._view(self.data.outputs[index])

    @property
    def destination(self) -> Destination:
        """The first output, with the epilogue that leads to it."""
        output = self.output()
        operands = tuple(self._view(each).broadcast_to(output.shape) for each in self._operands)
        return Destination(output, self._epilogue.links, operands)

    def constant(self, index: int) -> Array | None:
        """An input's value on the host, or None if it is no constant."""
        return constant_value(self.data.inputs[index])

    def uploaded(self, constant: Array, packing: Packing = np.asarray) -> View:
        """Return `packing(constant)` on the device, which is made once for the model."""
        self._constants.append(self._memory.constants.get(constant, packing))
        return View.of(self._constants[-1].stored)

    def scratch(self, shape: Sequence[int], data_type: DataType = DataType.FLOAT32) -> View:
        """Allocate memory of this workload's own, for small results between its kernels."""
        return View.of(self._memory.unpooled(TensorInfo(shape, data_type)))

    def _view(self, handle: ITensorHandle | None) -> View:
        if isinstance(handle, ConstTensorHandle):
            return self.uploaded(handle.map())
        require(isinstance(handle, IClTensorHandle), "an OpenCL workload needs handles from its factory's `memory`")
        assert isinstance(handle, IClTensorHandle)
        return View.of(handle)
