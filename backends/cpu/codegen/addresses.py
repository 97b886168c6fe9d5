"""Defines addresses of data that is not float32: raw bytes for copying, and typed elements for integer kernels."""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import BYTE, Kernel
from netwright.backends.cpu.codegen.values import INT64, Emitted, Index, Int, Mask, Pointer, advanced


class Bytes(Emitted):
    """An address that counts in bytes."""

    @staticmethod
    def of(k: Kernel, position: int) -> Bytes:
        """The address of one of the kernel's buffers."""
        pointer = k.buffer(position)
        return Bytes(pointer.builder, pointer.value)

    def __add__(self, offset: Int) -> Bytes:
        return self._like(advanced(self, offset, BYTE))

    def differs_from(self, other: Bytes) -> Mask:
        """Whether the two addresses are unequal."""
        return Mask(self.builder, self.builder.icmp_unsigned("!=", self.value, other.value))

    def load(self, kind: ir.Type) -> ir.Value:
        """Read a value of the LLVM type `kind`, which need not be aligned."""
        return self.builder.load(self.value, typ=kind, align=1)

    def store(self, value: ir.Value) -> None:
        """Write an LLVM value, which need not be aligned."""
        self.builder.store(value, self.value, align=1)

    def integer(self, size: int) -> Index:
        """Read the signed integer of `size` bytes that lies here."""
        return Index(self.builder, self.builder.sext(self.load(ir.IntType(8 * size)), INT64))


class Elements:
    """The address of elements of any type. `elements + n` is n of them further on."""

    def __init__(self, pointer: Pointer, dtype: DTypeLike) -> None:
        self._pointer, self._builder, self.dtype = pointer, pointer.builder, np.dtype(dtype)
        self._element = ir.IntType(8 * self.dtype.itemsize)

    def __add__(self, offset: Int) -> Elements:
        return Elements(self._pointer._like(advanced(self._pointer, offset, self._element)), self.dtype)

    def viewed(self, dtype: DTypeLike) -> Elements:
        """The same address, for elements of another type."""
        return Elements(self._pointer, dtype)

    def where(self, condition: Mask, otherwise: Elements) -> Elements:
        """This address if `condition` holds, and else the other."""
        return Elements(condition.select(self._pointer, otherwise._pointer), self.dtype)

    def prefetch(self) -> None:
        """Ask the processor to bring this cache line closer. The address may lie outside every buffer."""
        self._pointer.prefetch()

    def load(self, lanes: int, count: int | None = None, bits: int | None = None) -> Integers:
        """Read `count` elements, repeat them to fill `lanes`, and widen them to `bits`."""
        count = count or lanes
        kind = ir.VectorType(self._element, count)
        loaded = Integers(self._builder, self._builder.load(self._pointer.value, typ=kind, align=1))
        if count < lanes:
            loaded = loaded.shuffled([lane % count for lane in range(lanes)])
        return loaded.resized(bits or loaded.bits, signed=self.dtype.kind == "i")

    def store(self, values: Integers, count: int | None = None) -> None:
        """Write the low bits of the first `count` lanes, or by default of all."""
        values = values.resized(self._element.width)
        if count and count < values.lanes:
            values = values.shuffled(range(count))
        self._builder.store(values.value, self._pointer.value, align=1)
