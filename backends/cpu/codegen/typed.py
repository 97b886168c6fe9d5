"""Defines vectors of any data type, which compute as NumPy does, and their addresses.

No operation traps or is undefined for any value. A 16-bit float is only its bits: it can be moved, selected and cast.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from netwright.backends.cpu.codegen.halves import HALVES, narrowed, widened
from netwright.backends.cpu.codegen.language import BYTE, Kernel
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import (
    BIT,
    FLOAT,
    INT64,
    Emitted,
    Index,
    Int,
    Mask,
    Pointer,
    Vector,
    advanced,
    intrinsic,
    shuffle,
    splat,
)
from netwright.core import DataType

_ELEMENTS = {DataType.FLOAT32: FLOAT, DataType.FLOAT64: ir.DoubleType(), DataType.BOOL: BIT}


def _element(data_type: DataType) -> ir.Type:
    return _ELEMENTS.get(data_type) or ir.IntType(8 * data_type.numpy.itemsize)


class Typed(Emitted):
    """An element of `data_type` in each lane. Integers wrap, and comparisons give booleans.

    The other operand of an operation is a vector of the same type, or a Python number.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, data_type: DataType) -> None:
        super().__init__(builder, value)
        self.data_type, self.lanes, self.bits = data_type, int(value.type.count), 8 * data_type.numpy.itemsize
        self.is_float, self.is_signed = data_type.is_float, data_type.numpy.kind == "i"

    @staticmethod
    def of(k: Kernel, number: float, data_type: DataType, lanes: int) -> Typed:
        """A vector with `number` in every lane."""
        return Typed(k.index(0).builder, ir.VectorType(_element(data_type), lanes)(None), data_type).filled(number)

    @staticmethod
    def repeating(index: Index, lanes: int) -> Typed:
        """The int64 vector with `index` in every lane."""
        return Typed(index.builder, splat(index.builder, index.value, lanes), DataType.INT64)

    @staticmethod
    def counting(first: Index, lanes: int) -> Typed:
        """The int64 vector `first`, `first + 1`, ..."""
        start = Typed.repeating(first, lanes)
        return start + start._like(ir.VectorType(INT64, lanes)(list(range(lanes))))

    def _like(self, value: ir.Value) -> Typed:
        return Typed(self.builder, value, self.data_type)

    def _operand(self, other: Any) -> ir.Value:
        if isinstance(other, Emitted):
            return other.value
        return self.value.type([float(other) if self.is_float else int(other)] * self.lanes)

    def filled(self, number: float) -> Typed:
        """A vector of this type with `number` in every lane."""
        return self._like(self._operand(number))

    def repeated(self, lanes: int) -> Typed:
        """A vector with this one's first element in each of `lanes`."""
        return self._like(shuffle(self.builder, self.value, self.value, [0] * lanes))

    def index(self) -> Index:
        """The first element of this int64 vector."""
        return Index(self.builder, self.builder.extract_element(self.value, INT64(0)))

    def reinterpreted(self, data_type: DataType) -> Typed:
        """The same bits as another type of the same size."""
        kind = ir.VectorType(_element(data_type), self.lanes)
        return Typed(self.builder, self.builder.bitcast(self.value, kind), data_type)

    def folded(self, combine: Callable[[Typed, Typed], Typed]) -> Typed:
        """Combine all lanes, whose number is a power of two, into a vector of one."""
        if not (half := self.lanes // 2):
            return self
        low, high = (shuffle(self.builder, self.value, self.value, range(n, n + half)) for n in (0, half))
        return combine(self._like(low), self._like(high)).folded(combine)

    def __add__(self, other: Typed | float) -> Typed:
        return self._emit("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Typed | float) -> Typed:
        return self._emit("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Typed | float) -> Typed:
        return self._emit("fmul" if self.is_float else "mul", other)

    def __neg__(self) -> Typed:
        return self._like(self.builder.fneg(self.value)) if self.is_float else self.filled(0) - self

    def __abs__(self) -> Typed:
        return self.compare("<", 0).select(-self, self)

    def __and__(self, other: Typed | int) -> Typed:
        return self._emit("and_", other)

    def __or__(self, other: Typed | int) -> Typed:
        return self._emit("or_", other)

    def __xor__(self, other: Typed | int) -> Typed:
        return self._emit("xor", other)

    def __invert__(self) -> Typed:
        return self ^ -1

    def __lshift__(self, count: Typed) -> Typed:
        return self._shifted("shl", count, 0)

    def __rshift__(self, count: Typed) -> Typed:
        if self.is_signed:
            return self._shifted("ashr", count, self._emit("ashr", self.bits - 1))
        return self._shifted("lshr", count, 0)

    def _shifted(self, instruction: str, count: Typed, emptied: Typed | int) -> Typed:
        """Shift, or give `emptied` for a count that is negative or leaves no bit."""
        return (count & -self.bits).compare("==", 0).select(self._emit(instruction, count), emptied)

    def compare(self, relation: str, other: Typed | float) -> Typed:
        """Test a relation that is spelled as in Python, such as "<=". With NaN, only "!=" holds."""
        builder = self.builder
        if self.is_float:
            test = functools.partial(builder.compare_floats, holds_for_nan=relation == "!=")
        else:
            test = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        return Typed(builder, test(relation, self.value, self._operand(other)), DataType.BOOL)

    def select(self, then: Typed, otherwise: Typed | float) -> Typed:
        """Choose `then` where this boolean is true, and `otherwise` elsewhere."""
        return Mask(self.builder, self.value).select(then, otherwise)

    def any(self) -> Mask:
        """Whether this boolean is true in some lane, for `Kernel.when`."""
        return Mask(self.builder, self.value).any()

    def is_nan(self) -> Typed:
        """Whether each lane is NaN."""
        return self.compare("!=", self)

    def maximum(self, other: Typed | float) -> Typed:
        """The larger of the two, or NaN if either is."""
        return (self.compare(">", other) | self.is_nan()).select(self, other)

    def minimum(self, other: Typed | float) -> Typed:
        """The smaller of the two, or NaN if either is."""
        return (self.compare("<", other) | self.is_nan()).select(self, other)

    def divided(self, divisor: Typed, floors: bool) -> tuple[Typed, Typed]:
        """The integer quotient, rounded towards zero or down, and its remainder. A divisor of 0 counts as 1."""
        if not self.is_signed:
            quotient = self._emit("udiv", divisor := divisor.maximum(1))
            return quotient, self - quotient * divisor
        # The lowest integer divided by -1 would trap too.
        negates = divisor.compare("==", -1)
        divisor = (negates | divisor.compare("==", 0)).select(self.filled(1), divisor)
        quotient = self._emit("sdiv", divisor)
        rest = self - quotient * divisor
        if floors:
            is_above = rest.compare("!=", 0) & (rest ^ divisor).compare("<", 0)
            quotient, rest = is_above.select(quotient - 1, quotient), is_above.select(rest + divisor, rest)
        return negates.select(-self, quotient), rest

    def cast(self, data_type: DataType, target: Target) -> Typed:
        """Convert to another type, as `astype` does on the processor `target`."""
        builder, kind = self.builder, ir.VectorType(_element(data_type), self.lanes)
        narrows = 8 * data_type.numpy.itemsize < self.bits
        if data_type is self.data_type:
            return self
        if self.data_type in HALVES:
            real = widened(builder, self.value, self.data_type, target)
            return Typed(builder, real.value, DataType.FLOAT32).cast(data_type, target)
        if data_type in HALVES:
            real = Vector(builder, self.cast(DataType.FLOAT32, target).value)
            return Typed(builder, narrowed(real, data_type, target), data_type)
        if data_type is DataType.BOOL:
            return self.compare("!=", 0)
        if self.is_float and data_type.is_integer:
            return self._truncated(data_type, target).cast(data_type, target)
        if kind == self.value.type:
            return Typed(builder, self.value, data_type)
        if self.is_float:
            convert = builder.fptrunc if narrows else builder.fpext
        elif data_type.is_float:
            convert = builder.sitofp if self.is_signed else builder.uitofp
        else:
            convert = builder.trunc if narrows else builder.sext if self.is_signed else builder.zext
        return Typed(builder, convert(self.value, kind), data_type)

    def _truncated(self, data_type: DataType, target: Target) -> Typed:
        """Round floats towards zero, to integers that hold `data_type`.

        For NaN and what does not fit, NumPy gives what the processor does: x86 its lowest integer, others the nearest.
        """
        whole = DataType.INT32 if data_type.integer_range[1] < 2**31 else DataType.INT64
        kind, lowest = ir.VectorType(_element(whole), self.lanes), whole.integer_range[0]
        if not target.triple.startswith("x86"):
            sign, source = "s" if data_type.numpy.kind == "i" else "u", self.value.type.element.intrinsic_name
            name = f"llvm.fpto{sign}i.sat.v{self.lanes}{kind.element}.v{self.lanes}{source}"
            return Typed(self.builder, intrinsic(self.builder, name, kind, self.value), whole)

        def signed(real: Typed) -> Typed:
            fits = abs(real).compare("<", -lowest)
            return fits.select(Typed(self.builder, self.builder.fptosi(real.value, kind), whole), lowest)

        if data_type is DataType.UINT64:
            return self.compare(">=", -lowest).select(signed(self + lowest) ^ lowest, signed(self))
        return signed(self)


class TypedPointer:
    """The address of elements of `data_type`. `pointer + n` is n of them further on."""

    def __init__(self, pointer: Pointer, data_type: DataType) -> None:
        self.pointer, self.data_type = pointer, data_type
        self._stored = BYTE if data_type is DataType.BOOL else _element(data_type)

    def __add__(self, offset: Int) -> TypedPointer:
        return TypedPointer(self.pointer._like(advanced(self.pointer, offset, self._stored)), self.data_type)

    def load(self, lanes: int, repeats: bool = False) -> Typed:
        """Read a vector of neighbouring elements, or with `repeats` one element into every lane."""
        builder, kind = self.pointer.builder, self._stored if repeats else ir.VectorType(self._stored, lanes)
        value = builder.load(self.pointer.value, typ=kind, align=self.data_type.numpy.itemsize)
        value = splat(builder, value, lanes) if repeats else value
        if self.data_type is DataType.BOOL:
            return Typed(builder, value, DataType.UINT8).compare("!=", 0)
        return Typed(builder, value, self.data_type)

    def store(self, vector: Typed | Vector) -> None:
        """Write a vector of this type to neighbouring elements."""
        builder, value = self.pointer.builder, vector.value
        if self.data_type is DataType.BOOL:
            value = builder.zext(value, ir.VectorType(BYTE, value.type.count))
        builder.store(value, self.pointer.value, align=self.data_type.numpy.itemsize)


class TypedVariable:
    """A typed vector that changes from one iteration of a loop to the next, as a `Variable` does for floats."""

    def __init__(self, k: Kernel, initial: Typed) -> None:
        self._initial, self._variable = initial, k.variable(Vector(initial.builder, initial.value))

    @property
    def value(self) -> Typed:
        """The vector that it holds at this point of the kernel. Assign to it to change that."""
        return self._initial._like(self._variable.value.value)

    @value.setter
    def value(self, vector: Typed) -> None:
        self._variable.value = Vector(vector.builder, vector.value)
