"""Looks up a vector of bytes in a table of 256, with `vpermi2b`, `pshufb` or `tbl`.

Each of those picks from just a part of the table. So every part is tried, and a byte's high bits choose among them.
"""

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import intrinsic

ENTRIES = 256


def look_up_lanes(target: Target) -> int | None:
    """How many bytes `looked_up` takes. None if the target has no instruction that beats reading one at a time."""
    if target.lanes >= 16 and target.has("avx512bw"):
        return 64
    if target.lanes >= 8 and target.has("avx2"):
        return 32
    return 16 if target.is_aarch64 else None


def looked_up(indices: Integers, table: Elements, target: Target) -> Integers:
    """The entries of `table` that `look_up_lanes` bytes pick, as unsigned numbers."""
    lanes = indices.lanes
    bits = 7 if lanes == 64 and target.has("avx512vbmi") else 6 if lanes == 16 else 4
    low = indices if bits == 7 else indices.low_bits(bits)  # `vpermi2b` ignores the top bit by itself

    def part(entries: Elements) -> Integers:
        if bits == 7:
            name, operands = "x86.avx512.vpermi2var.qi.512", [entries.load(64), low, (entries + 64).load(64)]
        elif bits == 6:
            name, operands = "aarch64.neon.tbl4.v16i8", [*((entries + 16 * n).load(16) for n in range(4)), low]
        else:
            name, operands = (
                "x86.avx512.pshuf.b.512" if lanes == 64 else "x86.avx2.pshuf.b",
                [entries.load(lanes, 16), low],
            )
        values = (each.value for each in operands)
        return Integers(low.builder, intrinsic(low.builder, f"llvm.{name}", low.value.type, *values))

    def chosen(entries: Elements, bit: int) -> Integers:
        """Pick from the entries that the bits up to `bit` reach."""
        if bit < bits:
            return part(entries)
        return (indices << (7 - bit) < 0).select(chosen(entries + 2**bit, bit - 1), chosen(entries, bit - 1))

    return chosen(table, 7)
