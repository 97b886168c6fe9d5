"""The factory, and what every CpuAcc workload shares."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from netwright.backends.common.linking import linked
from netwright.backends.common.lowering import run_passes
from netwright.backends.common.sub_tensors import sub_tensors
from netwright.backends.cpu.codegen.language import KernelSpec
from netwright.backends.cpu.codegen.target import Target, host_target
from netwright.backends.cpu.constants import Packed, PackedConstants, Packing
from netwright.backends.cpu.passes import PASSES
from netwright.backends.cpu.runtime.launch import Launch, Program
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
    ITensorHandle,
    IWorkload,
    IWorkloadFactory,
    Layer,
    OutputSlot,
    QueueDescriptorWithParameters,
    WorkloadRegistry,
    require,
)
from netwright.core.runtime.backend import SubTensor

D = TypeVar("D", bound=BaseDescriptor)
Call = tuple[KernelSpec, Sequence[Array]]
"""A kernel and its buffers."""


class CpuWorkloadFactory(IWorkloadFactory):
    backend_id = BackendId.CpuAcc
    layout = DataLayout.NHWC
    workloads = WorkloadRegistry()

    def __init__(self, options: BackendOptions | None = None, target: Target | None = None) -> None:
        super().__init__(options)
        self.target = target or host_target()
        self.device = f"{self.target.cpu or self.target.triple}, with {32 * self.target.lanes}-bit vectors"
        self.constants = PackedConstants()

    def lower(self, network: INetwork, layers: Sequence[Layer]) -> None:
        run_passes(network, layers, PASSES)

    def sub_tensors(self, layer: Layer) -> Iterable[SubTensor]:
        return [each for each in sub_tensors(layer) if each.is_contiguous]

    def link(self, workloads: Sequence[IWorkload]) -> Sequence[IWorkload]:
        def program(members: "list[CpuWorkload[Any]]") -> Program:
            return Program([launch for each in members for launch in each.launches], self.options.threads)

        return linked(workloads, CpuWorkload, program)  # type: ignore[type-abstract]


cpu_workload = CpuWorkloadFactory.workloads.register
"""Decorates the CpuAcc workload of some descriptor classes: `@cpu_workload(SwishDescriptor)`."""


def type_refusal(tensors: Iterable[OutputSlot | None]) -> str | None:
    other = next((each for each in tensors if each is not None and each.info.data_type is not DataType.FLOAT32), None)
    return None if other is None else f"it computes only in float32, and {other.name!r} is {other.info.data_type}"


class CpuWorkload(BaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """Write `calls`: the kernels to run, in order. It is not asked if the output is empty."""

    only_float32: ClassVar[bool] = True
    """A workload that takes other types turns this off, and says which in `refusal`."""
    check: IWorkload | None = None
    """Runs after the native region, to raise the error that a kernel has noted."""

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        handles = [handle for handle in (*data.inputs, *data.outputs) if handle]
        require(
            not self.only_float32 or all(handle.info.data_type is DataType.FLOAT32 for handle in handles),
            "CpuAcc computes only in float32; use CpuRef's workload",
        )
        self._cpu = factory if isinstance(factory, CpuWorkloadFactory) else CpuWorkloadFactory()
        self.parameters, self.target, self.output = data.parameters, self._cpu.target, data.outputs[0].map()
        self._packed: list[Packed] = []
        calls = self.calls() if self.has_results else ()
        self.launches = [Launch(*call, self.target) for call in calls]

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources, *layer.outputs]) if cls.only_float32 else None

    @property
    def has_results(self) -> bool:
        return self.output.size > 0

    @abstractmethod
    def calls(self) -> Iterable[Call]: ...

    def handle(self, index: int) -> ITensorHandle:
        handle = self.data.inputs[index]
        assert handle is not None
        return handle

    def input(self, index: int) -> Array:
        """An input as a dense array, whose address is fixed."""
        array = self.handle(index).map()
        is_dense = array.flags.c_contiguous and array.flags.aligned
        if is_dense or not isinstance(self.handle(index), ConstTensorHandle):
            return array
        return self.packed(array, np.asarray)

    def packed(self, constant: Array, packing: Packing) -> Array:
        """`packing(constant)`, dense and aligned, and made once for the model."""
        self._packed.append(self._cpu.constants.get(constant, packing))
        return self._packed[-1].array

    def execute(self) -> None:
        self._program.execute()
        if self.check:
            self.check.execute()

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.launches, self._cpu.options.threads)
