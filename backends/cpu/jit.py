"""From a kernel's spec to machine code, once per process."""

import ctypes
import functools
import os
import threading

import llvmlite.binding as llvm

from netwright.backends.cpu.language import ENTRY_POINT, Kernel, KernelSpec
from netwright.backends.cpu.target import Target

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
# Every new shape has its own code, so a server with free shapes needs a bound. Workloads keep theirs alive.
_MOST_KERNELS = 2048

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


class CompiledKernel:
    """`function(buffers, begin, end)` runs some of the `task_count` tasks, without holding the GIL."""

    def __init__(self, spec: KernelSpec, target: Target) -> None:
        module, machine, self.task_count = _optimized(spec, target)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.function = _SIGNATURE(self._engine.get_function_address(ENTRY_POINT))


_cached = functools.lru_cache(_MOST_KERNELS)(CompiledKernel)


def compiled(spec: KernelSpec, target: Target) -> CompiledKernel:
    with _lock:
        return _cached(spec, target)


def assembly(spec: KernelSpec, target: Target) -> str:
    """The kernel's instructions, for reading. The target need not be this machine."""
    with _lock:
        module, machine, _ = _optimized(spec, target)
        return str(machine.emit_assembly(module))


def _optimized(spec: KernelSpec, target: Target) -> tuple[llvm.ModuleRef, llvm.TargetMachine, int]:
    kernel = Kernel(target)
    spec.emit(kernel)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, opt=2, jit=True)
    module = llvm.parse_assembly(kernel.finish())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # Kernels are vectorized and unrolled as written, so a full pipeline would only take time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine, kernel.task_count
