"""Defines the backend: what it lowers, which tensors share memory, and how its workloads join into one native call."""

from collections.abc import Iterable, Sequence

from netwright.backends.common.constants import ConstantCache
from netwright.backends.common.linking import linked
from netwright.backends.common.lowering import run_passes
from netwright.backends.common.sub_tensors import sub_tensors
from netwright.backends.cpu.codegen.target import Target, host_target
from netwright.backends.cpu.passes import passes_for
from netwright.backends.cpu.passes.halves import in_float32, widen
from netwright.backends.cpu.runtime.launch import aligned_buffer
from netwright.backends.cpu.runtime.program import NativeWorkload, Program, Workspaces
from netwright.core import (
    Array,
    BackendId,
    BackendOptions,
    DataLayout,
    INetwork,
    IWorkload,
    IWorkloadFactory,
    Layer,
    SubTensor,
    TensorInfo,
    WorkloadRegistry,
)
from netwright.core.types.chunks import copy_into


class CpuWorkloadFactory(IWorkloadFactory):
    """CpuAcc: runs layers as vector kernels that it generates for this processor.

    Args:
        options: the number of threads, and whether fast math is allowed. By default, those of `compile`.
        target: what to generate code for. By default `host_target()`, whose instruction set it must keep to run here.
    """

    backend_id = BackendId.CpuAcc
    layout = DataLayout.NHWC
    workloads = WorkloadRegistry()
    takes_named_sizes = True
    widens_16_bit_floats = True

    def __init__(self, options: BackendOptions | None = None, target: Target | None = None) -> None:
        super().__init__(options)
        self.target = target or host_target()
        self.device = f"{self.target.cpu or self.target.triple}, with {32 * self.target.lanes}-bit vectors"
        self.constants = ConstantCache(_aligned_copy)
        self.workspaces = Workspaces()

    def refusal(self, layer: Layer) -> str | None:
        reason = super().refusal(layer)
        return super().refusal(wide) if reason and (wide := in_float32(layer)) else reason

    def lower(self, network: INetwork, layers: Sequence[Layer]) -> None:
        run_passes(network, widen(network, layers, self.workloads.refusal), passes_for(self.target))

    def sub_tensors(self, layer: Layer) -> Iterable[SubTensor]:
        return [each for each in sub_tensors(layer) if each.is_contiguous]

    def link(self, workloads: Sequence[IWorkload]) -> Sequence[IWorkload]:
        def program(members: list[NativeWorkload]) -> Program:
            launches = [launch for each in members for launch in each.launches]
            return Program(launches, self.options.threads, self.workspaces)

        return linked(workloads, NativeWorkload, program)

    def release_memory(self) -> None:
        self.workspaces.idle.clear()


cpu_workload = CpuWorkloadFactory.workloads.register
"""Registers a `CpuWorkload` subclass for some descriptor classes: `@cpu_workload(SwishDescriptor)`."""


def _aligned_copy(values: Array) -> Array:
    copy = aligned_buffer(TensorInfo(values.shape, values.dtype))
    copy_into(copy, values)
    copy.flags.writeable = False
    return copy
