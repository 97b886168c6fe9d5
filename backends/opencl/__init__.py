"""GpuAcc and GpuFsa: OpenCL 1.2 kernels, generated for each layer or each fused group of layers."""

from netwright.backends.opencl import workloads as _workloads  # noqa: F401  (registers them)
from netwright.backends.opencl.base import ClWorkloadFactory as ClWorkloadFactory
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
