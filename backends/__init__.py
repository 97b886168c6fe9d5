"""The stock backends. Each is imported when it is first used, since they load LLVM or OpenCL."""

from importlib import import_module

from netwright.core import BackendId, BackendOptions, BackendUnavailableError, IWorkloadFactory, register_backend
from netwright.core.extras import how_to_install
from netwright.core.runtime.backend import FactoryMaker


def _when_used(module: str, factory: str, extra: str | None = None) -> FactoryMaker:
    def create(options: BackendOptions) -> IWorkloadFactory:
        try:
            make: FactoryMaker = getattr(import_module(module), factory)
        except ImportError as error:
            if extra is None:
                raise
            raise BackendUnavailableError(f"{error}; {how_to_install(extra)}") from error
        return make(options)

    return create


register_backend(BackendId.CpuAcc, _when_used("netwright.backends.cpu", "CpuWorkloadFactory"))
register_backend(BackendId.CpuRef, _when_used("netwright.backends.reference", "RefWorkloadFactory"))
register_backend(BackendId.GpuAcc, _when_used("netwright.backends.opencl", "ClWorkloadFactory", "opencl"))
register_backend(BackendId.GpuFsa, _when_used("netwright.backends.opencl", "GpuFsaWorkloadFactory", "opencl"))
