"""CpuAcc: vector kernels generated for the host."""

from netwright.backends.cpu import workloads as _workloads  # noqa: F401  (registers them)
from netwright.backends.cpu.base import CpuWorkload, CpuWorkloadFactory, cpu_workload
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec
from netwright.backends.cpu.codegen.target import Target, host_target
from netwright.backends.cpu.runtime.jit import assembly

__all__ = [
    "CpuWorkload",
    "CpuWorkloadFactory",
    "Kernel",
    "KernelSpec",
    "Target",
    "assembly",
    "cpu_workload",
    "host_target",
]
