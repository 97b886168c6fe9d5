"""Describes a processor to the kernels: its vectors, registers, cache and instruction set."""

import functools
from pathlib import Path
from typing import Literal

import attrs
import llvmlite.binding as llvm

from netwright.core import require

Feature = Literal[
    "sse2", "avx", "avx2", "avxvnni", "f16c", "avx512f", "avx512bw", "avx512vbmi", "avx512vnni", "dotprod"
]
"""The instruction sets that kernels ask about."""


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

    @staticmethod
    def with_widest_vectors(triple: str, cpu: str, features: str) -> "Target":
        """Describe a processor, with the widest vectors that its `features` have."""
        target = Target(lanes=4, registers=16, triple=triple, cpu=cpu, features=features)
        lanes = 16 if target.has("avx512f") else 8 if target.has("avx") else 4
        return attrs.evolve(target, lanes=lanes, registers=32 if target.is_aarch64 or lanes == 16 else 16)

    @property
    def is_aarch64(self) -> bool:
        """Whether it is a 64-bit Arm processor, which always has NEON."""
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_32_bit(self) -> bool:
        """Whether it is an Arm processor with addresses of 32 bits."""
        return self.triple.startswith("armv")

    def has(self, feature: Feature) -> bool:
        """Whether `features` lists an instruction set."""
        return f"+{feature}" in self.features.split(",")


@functools.cache
def host_target() -> Target:
    """Describe this machine's processor, with the widest vectors that it has."""
    features = llvm.get_host_cpu_features().flatten()
    target = Target.with_widest_vectors(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    try:
        kibibytes = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().rstrip("K\n"))
    except (OSError, ValueError):  # only Linux says
        return target
    return attrs.evolve(target, cache_bytes=kibibytes * 1024)
