"""Describes a processor to the kernels: its vectors, registers, cache and instruction set."""

import functools
from pathlib import Path

import attrs
import llvmlite.binding as llvm

from netwright.core import require


@attrs.frozen(kw_only=True)
class Target:
    """The processor that code is generated for.

    Any width runs on any processor, because LLVM splits the vectors that are too wide for it.

    Args:
        lanes: the float32 values in a vector: 4 for SSE and NEON, 8 for AVX2 and 16 for AVX-512.
        registers: the number of vector registers.
        cache_bytes: the size of one core's second-level cache.
        line_bytes: the size of a cache line.
        triple: the architecture and system, in LLVM's spelling. By default this process's.
        cpu: LLVM's name of the processor, such as "cortex-a76". By default a generic one.
        features: the instruction sets that code may use, such as "+avx2,+fma".
    """

    lanes: int
    registers: int
    cache_bytes: int = 512 * 1024
    line_bytes: int = 64
    triple: str = attrs.field(factory=llvm.get_process_triple)
    cpu: str = ""
    features: str = ""

    def __attrs_post_init__(self) -> None:
        require(self.lanes in (2, 4, 8, 16, 32), f"a target has 2, 4, 8, 16 or 32 lanes, not {self.lanes!r}")
        require(self.registers >= 8, f"a target has at least 8 vector registers, not {self.registers!r}")


@functools.cache
def host_target() -> Target:
    """Describe this machine's processor, with the widest vectors that it has."""
    features = llvm.get_host_cpu_features()
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    target = Target(
        lanes=lanes,
        registers=32 if is_arm or lanes == 16 else 16,
        cpu=llvm.get_host_cpu_name(),
        features=features.flatten(),
    )
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().rstrip("K\n"))
    except (OSError, ValueError):  # only Linux says
        return target
    return attrs.evolve(target, cache_bytes=kibibytes * 1024)
