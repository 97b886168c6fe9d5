"""Defines the integer vectors of the kernel language, with the few operations that depend on the instruction set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.codegen.target import Feature, Target
from netwright.backends.cpu.codegen.values import INT32, Emitted, Index, Int, Mask, Vector, intrinsic, shuffle, splat
from netwright.core import DataType

# By 32-bit lanes: the feature that has `pmaddwd`, its intrinsic, and the features that have `vpdpwssd` and `vpdpbusd`.
_PAIR_INSTRUCTIONS: dict[int, tuple[Feature, str, tuple[Feature, ...]]] = {
    16: ("avx512bw", "avx512.pmaddw.d.512", ("avx512vnni",)),
    8: ("avx2", "avx2.pmadd.wd", ("avx512vnni", "avxvnni")),
    4: ("sse2", "sse2.pmadd.wd", ("avx512vnni", "avxvnni")),
}
_CURRENT_ROUNDING = 4


def products_per_lane(target: Target) -> int:
    """How many neighbouring 16-bit products `Integers.dot` adds to each sum."""
    return 2 if target.lanes >= 4 and target.has("sse2") else 1


def _x86_width(target: Target, lanes: int) -> int:
    """The most 32-bit lanes, up to `lanes`, that one instruction multiplies."""
    return next(n for n, each in _PAIR_INSTRUCTIONS.items() if n <= lanes and target.has(each[0]))


def _has_vnni(target: Target, lanes: int) -> bool:
    return any(target.has(feature) for feature in _PAIR_INSTRUCTIONS[_x86_width(target, lanes)][2])


def byte_factor_type(target: Target) -> DataType | None:
    """The type of the bytes that `Integers.dot` multiplies by int8, four to each sum. None if the target cannot."""
    if target.lanes >= 4 and target.is_aarch64 and target.has("dotprod"):
        return DataType.INT8
    return DataType.UINT8 if products_per_lane(target) == 2 and _has_vnni(target, target.lanes) else None


class Integers(Emitted):
    """A signed integer in each lane, with arithmetic that wraps."""

    @staticmethod
    def of(k: Kernel, value: Int, lanes: int | None = None, bits: int = 32) -> Integers:
        """A vector with `value` in every lane. By default it has as many lanes as a vector of floats."""
        index = k.index(value)
        return Integers(index.builder, splat(index.builder, index.value, lanes or k.lanes)).resized(bits)

    @staticmethod
    def truncating(real: Vector) -> Integers:
        """Convert floats that are in range to 32-bit integers, rounding towards zero."""
        return Integers(real.builder, real.builder.fptosi(real.value, ir.VectorType(INT32, real.value.type.count)))

    @staticmethod
    def nearest(real: Vector, limit: int, target: Target) -> Integers:
        """Round floats that are not NaN, with ties to even. Those beyond ±`limit` give some integer that is too."""
        kind, lanes = real.value.type, real.value.type.count
        result = Integers._type(lanes, 32)
        if kind.element == ir.DoubleType():
            return Integers.truncating(real.maximum(-limit).minimum(limit) + 1.5 * 2**52 - 1.5 * 2**52)
        if lanes == 4 and target.is_aarch64:
            name, operands = "aarch64.neon.fcvtns.v4i32.v4f32", [real.value]
        # x86 turns whatever is out of range into the lowest integer.
        elif lanes == 8 and target.has("avx"):
            name, operands = "x86.avx.cvt.ps2dq.256", [real.minimum(limit).value]
        elif lanes == 16 and target.has("avx512f"):
            unmasked = result(None), ir.IntType(16)(-1), INT32(_CURRENT_ROUNDING)
            name, operands = "x86.avx512.mask.cvtps2dq.512", [real.minimum(limit).value, *unmasked]
        else:
            rounder = real.filled(1.5 * 2**23)  # a sum with it has the rounded number in its low bits
            return Integers.bits_of(real.maximum(-limit).minimum(limit) + rounder) - Integers.bits_of(rounder)
        return Integers(real.builder, intrinsic(real.builder, f"llvm.{name}", result, *operands))

    @staticmethod
    def packed(parts: Sequence[Integers], offset: int, low: int, high: int, target: Target) -> Integers:
        """Join vectors of 32 bits, add `offset`, and clamp them to bytes from `low` to `high`, signed or not."""
        lanes = parts[0].lanes
        suffix = {8: "avx2.{}", 16: "avx512.{}.512"}.get(lanes)
        if not (suffix and target.has(_PAIR_INSTRUCTIONS[lanes][0]) and 2 <= len(parts) <= 4):
            # Saturating to 16 bits and then to 8 is what packing instructions do.
            words = Integers.joined(parts).clip(*DataType.INT16.integer_range).resized(16)
            return words.saturating_add(offset).clip(low, high).resized(8)

        def pack(name: str, a: Integers, b: Integers) -> Integers:
            kind = Integers._type(2 * a.lanes, a.bits // 2)
            return a._like(intrinsic(a.builder, f"llvm.x86.{suffix.format(name)}", kind, a.value, b.value))

        halves = [pack("packssdw", pair[0], pair[-1]).saturating_add(offset) for pair in (parts[:2], parts[2:]) if pair]
        name, (least, most) = ("packsswb", (-128, 127)) if low < 0 else ("packuswb", (0, 255))
        halves = [each.maximum(low) if low > least else each for each in halves]
        halves = [each._call("smin", high) if high < most else each for each in halves]
        # x86 packs each 128 bits on its own, so one shuffle at the end puts the bytes in order.
        order = [4 * group + part for part in range(4) for group in range(lanes // 4)]
        return pack(name, halves[0], halves[-1]).reinterpreted(32).shuffled(order).reinterpreted(8)

    @staticmethod
    def bits_of(real: Vector) -> Integers:
        """The bit patterns of floats, as integers of the same width."""
        kind = real.value.type
        bits = 64 if kind.element == ir.DoubleType() else 32
        return Integers(real.builder, real.builder.bitcast(real.value, Integers._type(kind.count, bits)))

    @staticmethod
    def joined(parts: Sequence[Integers]) -> Integers:
        """Concatenate vectors of one type. The result is filled up to a power of two of them."""
        if len(parts) == 1:
            return parts[0]
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        return Integers.joined([left.shuffled(range(2 * left.lanes), right) for left, right in pairs])

    @property
    def lanes(self) -> int:
        """The number of integers."""
        return int(self.value.type.count)

    @property
    def bits(self) -> int:
        """The width of each integer."""
        return int(self.value.type.element.width)

    def _operand(self, other: Any) -> ir.Value:
        return other.value if isinstance(other, Emitted) else self.value.type([int(other)] * self.lanes)

    def _call(self, name: str, other: Integers | int) -> Integers:
        name = f"llvm.{name}.v{self.lanes}i{self.bits}"
        return self._like(intrinsic(self.builder, name, self.value.type, self.value, self._operand(other)))

    def __add__(self, other: Integers | int) -> Integers:
        return self._emit("add", other) if isinstance(other, Integers) or other else self

    def __sub__(self, other: Integers | int) -> Integers:
        return self._emit("sub", other) if isinstance(other, Integers) or other else self

    def __mul__(self, other: Integers | int) -> Integers:
        return self._emit("mul", other)

    def __xor__(self, other: Integers | int) -> Integers:
        return self._emit("xor", other) if isinstance(other, Integers) or other else self

    def __lshift__(self, other: Integers | int) -> Integers:
        return self._emit("shl", other)

    def __rshift__(self, other: Integers | int) -> Integers:
        return self._emit("ashr", other)

    def __lt__(self, other: Integers | int) -> Mask:
        return Mask(self.builder, self.builder.icmp_signed("<", self.value, self._operand(other)))

    def low_bits(self, count: int) -> Integers:
        """The lowest `count` bits of each lane, with zeros above them."""
        return self._emit("and_", 2**count - 1)

    def filled(self, other: Integers | int) -> Integers:
        """A vector of this type with `other` in every lane."""
        return self._like(self._operand(other))

    def maximum(self, other: Integers | int) -> Integers:
        """The larger of the two, in each lane."""
        return self._call("smax", other)

    def clip(self, low: int, high: int) -> Integers:
        """Limit each lane to `low` and `high`, both included."""
        return self.maximum(low)._call("smin", high)

    def saturating_add(self, other: int) -> Integers:
        """Add, stopping at the ends of the type instead of wrapping."""
        return self._call("sadd.sat", other) if other else self

    def less_one_if_below(self, tested: Integers, limit: Integers | int) -> Integers:
        """Subtract 1 in the lanes where `tested < limit`."""
        return self + self._like(self.builder.sext((tested < limit).value, self.value.type))

    def leading_zeros(self) -> Integers:
        """Count the zero bits above each lane's highest one."""
        name = f"llvm.ctlz.v{self.lanes}i{self.bits}"
        return self._like(intrinsic(self.builder, name, self.value.type, self.value, ir.IntType(1)(0)))

    def resized(self, bits: int, signed: bool = True) -> Integers:
        """Each lane cut to its low `bits`, or extended to them: with its sign if `signed`, or else with zeros."""
        convert = self.builder.trunc if bits < self.bits else self.builder.sext if signed else self.builder.zext
        return self if bits == self.bits else self._like(convert(self.value, self._type(self.lanes, bits)))

    def reinterpreted(self, bits: int) -> Integers:
        """The same bytes, divided into lanes of `bits`."""
        return self._like(self.builder.bitcast(self.value, self._type(self.lanes * self.bits // bits, bits)))

    def shuffled(self, lanes: Sequence[int], other: Integers | None = None) -> Integers:
        """A vector of the chosen `lanes`, where those of `other` are numbered after this one's."""
        return self._like(shuffle(self.builder, self.value, (self if other is None else other).value, lanes))

    def repeated(self, lanes: int, bits: int = 32) -> Integers:
        """A vector with this one's first lane in each of its `lanes`, cut or extended to `bits`."""
        return self.shuffled([0]).resized(bits).shuffled([0] * lanes)

    def real(self, wide: bool = False) -> Vector:
        """Convert to float32, or to float64 if `wide`."""
        kind = ir.VectorType(ir.DoubleType() if wide else ir.FloatType(), self.lanes)
        return Vector(self.builder, self.builder.sitofp(self.value, kind))

    def can_look_up(self, target: Target) -> bool:
        """Whether the target has the instruction for `looked_up`."""
        return (self.lanes, self.bits) == (16, 32) and target.has("avx512f")

    def looked_up(self, table: Sequence[float]) -> Vector:
        """The entries of a table of 16 floats that the low four bits of each lane pick."""
        kind, name = ir.VectorType(ir.FloatType(), 16), "llvm.x86.avx512.permvar.sf.512"
        return Vector(self.builder, intrinsic(self.builder, name, kind, kind(list(map(float, table))), self.value))

    def bits_as_real(self) -> Vector:
        """The floats that have these bit patterns. It undoes `bits_of`."""
        kind = ir.VectorType(ir.DoubleType() if self.bits == 64 else ir.FloatType(), self.lanes)
        return Vector(self.builder, self.builder.bitcast(self.value, kind))

    def first(self) -> Index:
        """The first lane, as an index."""
        return Index(self.builder, self.builder.extract_element(self.resized(64).value, INT32(0)))

    def dot(self, left: Integers, right: Integers, target: Target) -> Integers:
        """Add some neighbouring products of `left` and `right` to each of these 32-bit sums. None saturates.

        The factors are 16-bit integers above -32768, `products_per_lane` to a sum. Or they are bytes, four to a sum:
        of `byte_factor_type` on the left, and signed on the right.
        """
        is_bytes, is_x86 = left.bits == 8, products_per_lane(target) == 2
        if not is_x86 and not is_bytes:
            return self + left.resized(32) * right.resized(32)  # one `smlal` on NEON
        width = _x86_width(target, self.lanes) if is_x86 else 4
        if width < self.lanes:
            split = [(x, x.lanes // 2) for x in (self, left, right)]
            halves = [[x.shuffled(range(n * half, (n + 1) * half)) for x, half in split] for n in range(2)]
            return Integers.joined([sums.dot(a, b, target) for sums, a, b in halves])
        if is_bytes:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * width}" if is_x86 else "llvm.aarch64.neon.sdot.v4i32.v16i8"
        elif _has_vnni(target, width):
            name = f"llvm.x86.avx512.vpdpwssd.{32 * width}"
            left, right = left.reinterpreted(32), right.reinterpreted(32)
        else:
            name = f"llvm.x86.{_PAIR_INSTRUCTIONS[width][1]}"
            return self + self._like(intrinsic(self.builder, name, self.value.type, left.value, right.value))
        return self._like(intrinsic(self.builder, name, self.value.type, self.value, left.value, right.value))

    def high_multiply(self, factor: Integers, target: Target, rounds: bool = True) -> Integers:
        """`self * factor / 2 ** 31` in 32 bits: rounded with ties upwards, or else down."""
        half = rounds << 30
        if products_per_lane(target) == 1 or self.lanes < 4:
            return ((self.resized(64) * factor.resized(64) + half) >> 31).resized(32)
        # x86 multiplies the even lanes to 64 bits where they stand.
        odd = [lane | 1 for lane in range(self.lanes)]
        low, high = (
            ((a.reinterpreted(64) << 32) >> 32) * ((b.reinterpreted(64) << 32) >> 32) + half
            for a, b in ((self, factor), (self.shuffled(odd), factor.shuffled(odd)))
        )
        alternating = [lane + lane % 2 * self.lanes for lane in range(self.lanes)]
        return (low >> 31).reinterpreted(32).shuffled(alternating, (high << 1).reinterpreted(32))

    @staticmethod
    def _type(lanes: int, bits: int) -> ir.Type:
        return ir.VectorType(ir.IntType(bits), lanes)


class Accumulator:
    """An integer vector that changes from one iteration of a loop to the next, as a `Variable` does for floats."""

    def __init__(self, k: Kernel, initial: Integers) -> None:
        self._variable = k.variable(Vector(initial.builder, initial.value))

    @property
    def value(self) -> Integers:
        """The integers that it holds at this point of the kernel. Assign to it to change them."""
        held = self._variable.value
        return Integers(held.builder, held.value)

    @value.setter
    def value(self, integers: Integers) -> None:
        self._variable.value = Vector(integers.builder, integers.value)
