"""Running CpuAcc's plans as AArch64 code: each native call becomes a small static program under QEMU."""

import ctypes
import functools
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from netwright.backends.cpu import Target
from netwright.backends.cpu.runtime import jit, launch, program
from netwright.core.runtime.binding import Arena

TOOLS = ASSEMBLER, LINKER, EMULATOR = "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64"
BASELINE = Target(lanes=4, registers=32, triple="aarch64-linux-gnu", cpu="cortex-a53", features="+neon")
DOT_PRODUCTS = Target(lanes=4, registers=32, triple="aarch64-linux-gnu", cpu="cortex-a76", features="+neon,+dotprod")
_ALIGNMENT = 128

# Asks each step of the table for its number of tasks, runs them, and at the end prints the memory.
_DRIVER = """
.text
.global _start, memset, memcpy
_start:
    ldr x19, =steps
1:  ldp x20, x21, [x19], 16
    cbz x20, 2f
    ldr x22, =scratch
    mov x0, x21; mov x1, 0; mov x2, 0; mov x3, x22
    blr x20
    ldr x2, [x22]
    cbz x2, 1b
    mov x0, x21; mov x1, 0; mov x3, x22
    blr x20
    b 1b
2:  mov x0, 1; ldr x1, =memory; ldr x2, =memory_end; sub x2, x2, x1; mov x8, 64; svc 0
    mov x0, 0; mov x8, 93; svc 0
memset:
    subs x2, x2, 1; b.lo 3f; strb w1, [x0, x2]; b memset
memcpy:
    subs x2, x2, 1; b.lo 3f; ldrb w3, [x1, x2]; strb w3, [x0, x2]; b memcpy
3:  ret
.bss
.balign 128
scratch: .skip 1 << 26
.data
.balign 128
memory: .incbin "memory"
memory_end:
.balign 8
"""


@contextmanager
def emulated(target, folder):
    """Within it, kernels are not loaded into this process. Yields the list of the specs that were asked for."""
    specs = []

    def placeholder(spec, _):
        specs.append(spec)
        return SimpleNamespace(address=0)

    with (
        mock.patch.object(launch, "compiled", placeholder),
        mock.patch.object(program, "scheduler", lambda: SimpleNamespace(measure=lambda *_: None, lead=None)),
        mock.patch.object(program.Program, "execute", lambda bound: _replay(bound, target, folder)),
    ):
        yield specs


def _replay(bound, target, folder):
    binding, workspace = bound._binding.extended({}), Arena()
    workspace.reserve(bound._workspace_bytes)
    binding.places[launch.WORKSPACE] = workspace, 0
    launches = [each for each in bound.launches if binding.evaluate([each.condition])[0] > 0]

    def located(view):
        """The array that a view lies in, and its address."""
        is_array = isinstance(view.base, np.ndarray)
        address = binding.evaluate([view.address])[0] + (0 if is_array else binding.address(view.base))
        return _owner(view.base if is_array else binding.places[view.base][0].bytes), address

    owners = {id(owner): owner for each in launches for owner, _ in map(located, each.buffers)}
    image, shifts = bytearray(), {}
    for key, owner in owners.items():
        start, end = byte_bounds(owner)
        image += b"\xff" * ((start - len(image)) % _ALIGNMENT)
        shifts[key] = len(image) - start
        image += ctypes.string_at(start, end - start)
    kernels = {spec: f"kernel{n}" for n, spec in enumerate(dict.fromkeys(each.spec for each in launches))}
    lines = ["steps:", *(f".quad {kernels[each.spec]}, arguments{n}" for n, each in enumerate(launches)), ".quad 0, 0"]
    for n, each in enumerate(launches):
        lines += [f".quad {size}" for size in reversed(binding.evaluate(each.sizes))]
        lines += [f"arguments{n}:"]
        lines += [f".quad memory + {address + shifts[id(owner)]}" for owner, address in map(located, each.buffers)]
    (folder / "memory").write_bytes(image)
    (folder / "driver.s").write_text(_DRIVER + "\n".join(lines) + "\n")
    for spec, name in kernels.items():
        (folder / f"{name}.o").write_bytes(_object_file(spec, target, name))
    run = functools.partial(subprocess.run, cwd=folder, check=True, timeout=60)
    run([ASSEMBLER, "driver.s", "-o", "driver.o"])
    run([LINKER, "-z", "noexecstack", "driver.o", *(f"{name}.o" for name in kernels.values()), "-o", "program"])
    with (folder / "result").open("wb") as file:
        run([EMULATOR, "-cpu", target.cpu, "program"], stdout=file)
    result = (folder / "result").read_bytes()
    assert len(result) == len(image)
    for key, owner in owners.items():
        if owner.flags.writeable:
            start, end = byte_bounds(owner)
            ctypes.memmove(start, result[start + shifts[key] : end + shifts[key]], end - start)


def _owner(buffer):
    """A kernel may be given just the first element of a strided view, so it needs the whole allocation."""
    owner = buffer
    while (buffer := getattr(buffer, "base", None)) is not None:
        owner = buffer if isinstance(buffer, np.ndarray) else owner
    return owner


def _object_file(spec, target, name):
    with jit.locked:
        return jit.object_code(jit.source_of(spec, target).replace('@"kernel"', f'@"{name}"'), target)
