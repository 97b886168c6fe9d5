"""Compiles a kernel's spec to machine code, which is kept in memory and on disk.

spec --emit--> LLVM IR --object_code--> object file (the disk cache) --NativeCode--> a function in this process
"""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from netwright.backends.cpu.codegen.language import ENTRY_POINT, Kernel, KernelSpec
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.runtime.cache import cached
from netwright.backends.cpu.runtime.fingerprint import fingerprint
from netwright.core.locks import Lock, hold_during_forks

# Workloads keep their kernels alive. These few stay for the next model, at 45 KB each; the rest come back from disk.
_MOST_KERNELS = 128

locked = Lock()
"""Held while LLVM works, since all its modules share one context."""
# llvmlite takes this for each call into LLVM, also for those that free code when the garbage is collected.
hold_during_forks(llvm.ffi.lib._lock)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class NativeCode:
    """An object file, loaded into the process for as long as this lives.

    `key` stands for the LLVM IR that `source` returns, which is asked for only if the disk cache lacks its code.
    """

    def __init__(self, key: str, source: Callable[[], str], target: Target) -> None:
        key = f"{llvmlite.__version__} {llvm.llvm_version_info} {target!r} {key}"
        object_file = cached(key, lambda: object_code(source(), target))
        empty = llvm.parse_assembly("")
        # The engine only loads, and a machine without a processor's features is quicker to make.
        self._engine = llvm.create_mcjit_compiler(empty, target_machine(target.triple))
        self._engine.remove_module(empty)  # compiling even that takes most of the time and memory of loading
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where the function `name` lies in memory."""
        return int(self._engine.get_function_address(name))

    def function(self, name: str, *parameters: Any) -> Callable[..., None]:
        """Wrap the function `name`, whose `parameters` are ctypes types. Calling it releases the GIL."""
        return ctypes.CFUNCTYPE(None, *parameters)(self.address(name))


class CompiledKernel:
    """A kernel's machine code, which the scheduler calls at its `address`."""

    def __init__(self, spec: KernelSpec, target: Target) -> None:
        source = functools.cache(lambda: source_of(spec, target))
        self._code = NativeCode(fingerprint(spec) or source(), source, target)
        self.address = self._code.address(ENTRY_POINT)


_alive: weakref.WeakValueDictionary[tuple[KernelSpec, Target], CompiledKernel] = weakref.WeakValueDictionary()


@functools.lru_cache(_MOST_KERNELS)
def _cached(spec: KernelSpec, target: Target) -> CompiledKernel:
    if (kernel := _alive.get((spec, target))) is None:
        kernel = _alive[spec, target] = CompiledKernel(spec, target)
    return kernel


def compiled(spec: KernelSpec, target: Target) -> CompiledKernel:
    """Return the kernel's machine code, which equal specs share."""
    with locked:
        return _cached(spec, target)


def assembly(spec: KernelSpec, target: Target) -> str:
    """Return a kernel's instructions as text, for reading.

    Args:
        spec: the kernel.
        target: the processor to compile for, which need not be this machine's.
    """
    with locked:
        machine = target_machine(target.triple, target.cpu, target.features)
        return str(machine.emit_assembly(optimized(llvm.parse_assembly(source_of(spec, target)), machine)))


def source_of(spec: KernelSpec, target: Target) -> str:
    """Emit the kernel, and return it in LLVM's assembly language."""
    kernel = Kernel(target)
    spec.emit(kernel)
    return kernel.finish()


def object_code(source: str, target: Target) -> bytes:
    """Compile LLVM IR to the bytes of an object file. Call it with `locked` held."""
    machine = target_machine(target.triple, target.cpu, target.features)
    return bytes(machine.emit_object(optimized(llvm.parse_assembly(source), machine)))


def target_machine(triple: str, cpu: str = "", features: str = "", **options: str) -> llvm.TargetMachine:
    """Make LLVM's code generator. Without `options` for it, the code is for loading into this process."""
    if triple != llvm.get_process_triple():  # the other targets take 10 MB
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, jit=not options, **options)


def optimized(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Check a module of kernels, and make it ready for `machine`."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are vectorized and unrolled as written, so a full pipeline would only take time.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
