"""GpuAcc and GpuFsa: the backends that generate OpenCL 1.2 kernels, for each layer or each fused group of layers.

A workload (`workloads/`) describes its tensors as `View`s, and hands them to a template (`kernels/`). That writes C
through a `Kernel` (`language.py`), and stores through a `Result`, where fused layers are applied. The factory builds
all of a model's kernels as one program, and each region of workloads is queued with a single wait (`commands.py`).
"""

from netwright.backends.opencl.factory import ClWorkloadFactory as ClWorkloadFactory
from netwright.backends.opencl.fusion import GpuFsaWorkloadFactory as GpuFsaWorkloadFactory
from netwright.backends.opencl.handles import (
    ClImportSubTensorHandle,
    ClImportTensorHandle,
    ClSubTensorHandle,
    ClTensorHandle,
    ClTensorHandleDecorator,
    GpuFsaSubTensorHandle,
    GpuFsaTensorHandle,
    IClTensorHandle,
)
from netwright.core.importing import import_package

__all__ = [
    "ClImportSubTensorHandle",
    "ClImportTensorHandle",
    "ClSubTensorHandle",
    "ClTensorHandle",
    "ClTensorHandleDecorator",
    "GpuFsaSubTensorHandle",
    "GpuFsaTensorHandle",
    "IClTensorHandle",
]

import_package(f"{__name__}.workloads")
