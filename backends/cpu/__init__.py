"""CpuAcc: vector kernels generated for the host."""

from netwright.core import BackendId, IWorkloadFactory, WorkloadRegistry


class CpuWorkloadFactory(IWorkloadFactory):
    backend_id = BackendId.CpuAcc
    workloads = WorkloadRegistry()
