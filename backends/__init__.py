"""The stock backends. Each is imported when it is first used, since CpuAcc loads LLVM."""

from importlib import import_module

from netwright.core import BackendId, BackendOptions, IWorkloadFactory, register_backend
from netwright.core.backend import FactoryMaker


def _when_used(module: str, factory: str) -> FactoryMaker:
    def create(options: BackendOptions) -> IWorkloadFactory:
        make: FactoryMaker = getattr(import_module(module), factory)
        return make(options)

    return create


register_backend(BackendId.CpuAcc, _when_used("netwright.backends.cpu", "CpuWorkloadFactory"))
register_backend(BackendId.CpuRef, _when_used("netwright.backends.reference", "RefWorkloadFactory"))
