"""CpuAcc: the backend that generates vector kernels for the host, and the names that a kernel's author needs.

A `CpuWorkload` picks kernels for a layer. Each kernel is a `KernelSpec`, whose `emit` writes its code through a
`Kernel`, with values of the types `Index`, `Vector`, `Mask`, `Pointer` and `Variable`. docs/cpuacc.md has an example.
"""

from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, Variable
from netwright.backends.cpu.codegen.target import Target, host_target
from netwright.backends.cpu.codegen.values import Index, Mask, Pointer, Vector
from netwright.backends.cpu.factory import CpuWorkloadFactory, cpu_workload
from netwright.backends.cpu.runtime.jit import assembly
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.core.importing import import_package

__all__ = [
    "CpuWorkload",
    "CpuWorkloadFactory",
    "Index",
    "Kernel",
    "KernelSpec",
    "Mask",
    "Pointer",
    "Target",
    "Variable",
    "Vector",
    "assembly",
    "cpu_workload",
    "host_target",
]

import_package(f"{__name__}.workloads")
