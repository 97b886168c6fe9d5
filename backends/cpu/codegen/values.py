"""Defines the types of the kernel language: indices, float vectors, masks and pointers.

Each object stands for a value that will exist when the kernel runs, and its operators emit LLVM instructions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir

from netwright.backends.common.formulas import log1p_series, polynomial
from netwright.backends.cpu.codegen.target import Target
from netwright.core import Dim, SymbolicDim

BIT, INT32, INT64, FLOAT, POINTER = ir.IntType(1), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.PointerType()
T = TypeVar("T", bound="Emitted")

# Adding this to a small float32 rounds it to an integer, which then sits in the low bits.
_ROUNDER = 1.5 * 2**23
_FIRST_LANE = INT32(0)
# Minimax fits within log(2) / 2 of zero: to 2 * exp(x), and to expm1(x) / x.
_TWICE_EXP = [2 * each for each in (1, 0.9999997, 0.49999148, 0.16667637, 0.041898143, 0.008290302)]
_EXPM1_RATIO = 1, 0.49999997, 0.16666543, 0.0416672, 0.008366545, 0.0013882534
_SINE_RATIO = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]
"""Taylor's series of `sin(2 * pi * t) / t` in `t * t`, for up to a quarter turn."""
_TURNS_PER_RADIAN = [
    bits * 2.0 ** (-28 * n)
    for n, bits in enumerate((0x28BE60D, 0xB939105, 0x4A7F09D, 0x5F47D4D, 0x377036D, 0x8A5664F, 0x10E4107), 1)
]
"""`1 / (2 * pi)` in parts of 28 bits. Each one's product with a float32 is exact in float64."""
_FRACTION_BITS = 23
_BITS_OF_ROOT_HALF = int(np.float32(math.sqrt(0.5)).view(np.int32))


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Emits the instructions of a kernel's body."""

    def __init__(self, block: ir.Block, size_of: Callable[[SymbolicDim], ir.Value], target: Target) -> None:
        super().__init__(block)
        self._size_of, self._target = size_of, target

    def compare_floats(self, relation: str, left: ir.Value, right: ir.Value, holds_for_nan: bool = False) -> ir.Value:
        """Compare two vectors, by a relation that is spelled as in Python."""
        test, lanes = self.fcmp_unordered if holds_for_nan else self.fcmp_ordered, left.type.count
        if not (self._target.is_32_bit and left.type.element == ir.DoubleType()):
            return test(relation, left, right)
        # ARMv7 has no vectors of float64, and LLVM 22 ends the process on some that it must take apart itself.
        result = _zeros(BIT, lanes)
        for lane in map(INT32, range(lanes)):
            holds = test(relation, self.extract_element(left, lane), self.extract_element(right, lane))
            result = self.insert_element(result, holds, lane)
        return result

    def integer(self, value: Int) -> ir.Value:
        """An `Int` as a 64-bit value."""
        if isinstance(value, Index):
            return value.value
        return self._size_of(value) if isinstance(value, SymbolicDim) else INT64(value)


class Emitted:
    """A value that exists when the kernel runs."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs; use `kernel.when` or `Mask.select`")

    def _operand(self, other: Any) -> ir.Value:
        return other.value if isinstance(other, Emitted) else ir.Constant(self.value.type, other)

    def _like(self: T, value: ir.Value) -> T:
        return type(self)(self.builder, value)

    def _emit(self: T, instruction: str, other: Any) -> T:
        return self._like(getattr(self.builder, instruction)(self.value, self._operand(other)))


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to one of LLVM's built-in functions, which is declared at its first use."""
    if name not in builder.module.globals:
        ir.Function(builder.module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
    return builder.call(builder.module.globals[name], arguments)


@functools.cache
def _zeros(element: ir.Type, lanes: int) -> ir.Value:
    return ir.VectorType(element, lanes)(None)


def splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    zeros = _zeros(scalar.type, lanes)
    return builder.shuffle_vector(builder.insert_element(zeros, scalar, _FIRST_LANE), zeros, _zeros(INT32, lanes))


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Emit a vector of the chosen `lanes`, where those of `second` are numbered after those of `first`."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def transposed_square(builder: ir.IRBuilder, lines: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """Transpose, in registers, a square of vectors whose side is a power of two.

    Each round exchanges one bit of the line's number with that bit of the lane's.
    """
    side = len(lines)
    for bit in (side >> shift for shift in range(1, side.bit_length())):
        lower = [side + lane - bit if lane & bit else lane for lane in range(side)]
        upper = [lane + bit for lane in lower]
        lines = [shuffle(builder, lines[n & ~bit], lines[n | bit], upper if n & bit else lower) for n in range(side)]
    return lines


class Mask(Emitted):
    """The result of a comparison: one truth value for indices, and one in each lane for vectors.

    Masks combine with `&`, `|` and `~`. Use one with `select` or `Kernel.when`; Python's `if` cannot test it.
    """

    def __and__(self, other: Mask) -> Mask:
        return self._emit("and_", other)

    def __or__(self, other: Mask) -> Mask:
        return self._emit("or_", other)

    def __invert__(self) -> Mask:
        return self._like(self.builder.not_(self.value))

    def any(self) -> Mask:
        """Whether some lane is true, as one truth value for `Kernel.when`."""
        name = f"llvm.vector.reduce.or.v{self.value.type.count}i1"
        return self._like(intrinsic(self.builder, name, BIT, self.value))

    def select(self, then: T, otherwise: T | float | Dim) -> T:
        """Choose `then` where the mask is true, and `otherwise` elsewhere. Both are computed.

        Args:
            then: a `Vector`; or an `Index` or a `Pointer`, if the mask is one truth value.
            otherwise: a value of the same type, or a Python number.
        """
        return then._like(self.builder.select(self.value, then.value, then._operand(otherwise)))


class Index(Emitted):
    """A signed 64-bit integer that is known when the kernel runs, such as a loop's counter.

    It has `+`, `-`, `*`, `//` and `%`, with any `Int`, and `<` and `>`, which give a `Mask`.
    `//` and `%` take only values that are not negative. There is no `==`: use `within`.
    """

    def _operand(self, other: Any) -> ir.Value:
        return self.builder.integer(other)

    def __add__(self, other: Int) -> Index:
        return self if _is(other, 0) else self._emit("add", other)

    def __sub__(self, other: Int) -> Index:
        return self._emit("sub", other)

    def __rsub__(self, other: Dim) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self._like(self.builder.neg(self.value))

    def __mul__(self, other: Int) -> Index:
        return self if _is(other, 1) else self._emit("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Int) -> Index:
        return self._divided("udiv", other)

    def __mod__(self, other: Int) -> Index:
        return self._divided("urem", other)

    def _divided(self, instruction: str, divisor: Int) -> Index:
        result = self._emit(instruction, divisor)
        if isinstance(divisor, int):
            return result
        # Otherwise LLVM repeats the division, and all that follows from it, inside the innermost loop.
        frozen = ir.Instruction(self.builder.block, INT64, "freeze", [result.value])
        self.builder._insert(frozen)
        return self._like(frozen)

    def __lt__(self, other: Int) -> Mask:
        return Mask(self.builder, self.builder.icmp_signed("<", self.value, self._operand(other)))

    def __gt__(self, other: Int) -> Mask:
        return Mask(self.builder, self.builder.icmp_signed(">", self.value, self._operand(other)))

    def within(self, size: Int) -> Mask:
        """Whether `0 <= self < size`."""
        return Mask(self.builder, self.builder.icmp_unsigned("<", self.value, self._operand(size)))

    def minimum(self, other: Int) -> Index:
        """The smaller of the two."""
        return (self < other).select(self, other)

    def maximum(self, other: Int) -> Index:
        """The larger of the two."""
        return (self > other).select(self, other)

    def bit_length(self) -> Index:
        """How many bits this number needs, which is not negative."""
        return 64 - self._like(intrinsic(self.builder, "llvm.ctlz.i64", INT64, self.value, BIT(0)))

    def unravel(self, shape: Sequence[Int]) -> list[Index]:
        """The coordinates of this flat position in a row-major array of `shape`."""
        rest, coordinates = self, []
        for size in reversed(shape[1:]):
            coordinates.append(rest % size)
            rest //= size
        return [rest, *reversed(coordinates)][: len(shape)]


Int: TypeAlias = Index | Dim
"""An `Index`, a Python integer, or an expression over the sizes that the spec leaves to run time."""


def _is(value: Int, number: int) -> bool:
    """Whether `value` is this very constant. Leaving out what does nothing shortens compiling."""
    return isinstance(value, int) and value == number


def advanced(address: Emitted, offset: Int, element: ir.Type) -> ir.Value:
    """Emit the address that lies `offset` elements of the type `element` after `address`."""
    if _is(offset, 0):
        return address.value
    return address.builder.gep(address.value, [address.builder.integer(offset)], source_etype=element)


class Vector(Emitted):
    """A float in each lane, with IEEE arithmetic. Get one from `Pointer.load` or `Kernel.vector`.

    It has `+`, `-`, `*` and `/`, with another `Vector` or a Python number, and `abs`. `<` and `>` give a `Mask`, which
    is false where either side is NaN. Every operation works lane by lane, unless it says otherwise.
    """

    def _operand(self, other: Any) -> ir.Value:
        if isinstance(other, Emitted):
            return other.value
        with np.errstate(over="ignore"):
            number = float(np.float32(other) if self.value.type.element == FLOAT else other)
        return self.value.type([self.value.type.element(number)] * self.value.type.count)

    def _call(self, name: str, *others: Vector | float) -> Vector:
        kind = self.value.type
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        return self._like(intrinsic(self.builder, name, kind, self.value, *map(self._operand, others)))

    def __add__(self, other: Vector | float) -> Vector:
        return self._emit("fadd", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._emit("fsub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._emit("fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._emit("fdiv", other)

    def __rsub__(self, other: float) -> Vector:
        return self.filled(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.filled(other) / self

    def __neg__(self) -> Vector:
        return self._like(self.builder.fneg(self.value))

    def __abs__(self) -> Vector:
        return self._call("fabs")

    def __lt__(self, other: Vector | float) -> Mask:
        return Mask(self.builder, self.builder.compare_floats("<", self.value, self._operand(other)))

    def __gt__(self, other: Vector | float) -> Mask:
        return Mask(self.builder, self.builder.compare_floats(">", self.value, self._operand(other)))

    def filled(self, other: Vector | float) -> Vector:
        """A vector of this type with the number `other` in every lane. A `Vector` is returned as it is."""
        return self._like(self._operand(other))

    def is_nan(self) -> Mask:
        """The mask of the lanes that hold NaN."""
        return Mask(self.builder, self.builder.compare_floats("!=", self.value, self.value, holds_for_nan=True))

    def multiply_add(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """`self * factor + addend`, in one instruction where the processor has one."""
        return self._call("fmuladd", factor, addend)

    def sqrt(self) -> Vector:
        """The square root."""
        return self._call("sqrt")

    def maximum(self, other: Vector | float) -> Vector:
        """The larger of the two, or NaN if either is."""
        return self._yield_to(other, self < other)

    def minimum(self, other: Vector | float) -> Vector:
        """The smaller of the two, or NaN if either is."""
        return self._yield_to(other, self > other)

    def unsigned_maximum(self, other: Vector) -> Vector:
        """`maximum` in one instruction, for results of `abs`: their bits order as integers, with NaN on top."""
        bits, name = self._bits(), f"llvm.smax.v{self.value.type.count}i32"
        larger = intrinsic(self.builder, name, bits.value.type, bits.value, other._bits().value)
        return self._from_bits(bits._like(larger))

    def unsigned_lane_maximum(self) -> Vector:
        """The `unsigned_maximum` of all lanes, in every lane."""
        lanes = self.value.type.count
        largest = intrinsic(self.builder, f"llvm.vector.reduce.smax.v{lanes}i32", INT32, self._bits().value)
        return self._like(splat(self.builder, self.builder.bitcast(largest, FLOAT), lanes))

    def _yield_to(self, other: Vector | float, loses: Mask) -> Vector:
        """Take `other` where this one `loses`, or where `other` is NaN."""
        rival = self.filled(other)
        winner = loses.select(rival, self)
        return rival.is_nan().select(rival, winner) if isinstance(other, Vector) or math.isnan(other) else winner

    def if_above(self, limit: float, then: Vector | float, otherwise: Vector | float) -> Vector:
        """`then` where the value exceeds `limit`, and `otherwise` elsewhere, NaN included."""
        return (self > limit).select(self.filled(then), otherwise)

    def if_below(self, limit: float, then: Vector | float, otherwise: Vector | float) -> Vector:
        """`then` where the value is under `limit`, and `otherwise` elsewhere, NaN included."""
        return (self < limit).select(self.filled(then), otherwise)

    def floor(self) -> Vector:
        """Round down to a whole number."""
        return self._call("floor")

    def ceil(self) -> Vector:
        """Round up to a whole number."""
        return self._call("ceil")

    def round_even(self) -> Vector:
        """Round to the nearest whole number, with ties to the even one."""
        return self._call("rint")

    def exp(self) -> Vector:
        """The exponential. Results under 2e-38 are zero, since subnormal numbers are slow on many processors."""
        half_scale, rest = self._split_exponent()
        return half_scale * polynomial(rest, _TWICE_EXP)

    def expm1(self) -> Vector:
        """`exp(x) - 1`, which stays accurate near zero."""
        half_scale, rest = self._split_exponent()
        return (half_scale * rest).multiply_add(polynomial(rest, _EXPM1_RATIO), half_scale - 0.5) * 2

    def _split_exponent(self) -> tuple[Vector, Vector]:
        """`2 ** (n - 1)` and `self - n * log(2)`, for the nearest n. `2 ** n` may overflow where `exp` does not."""
        x = self.maximum(-87.3).minimum(89)  # these already give zero and infinity
        biased = x.multiply_add(1 / math.log(2), _ROUNDER + 126)
        power = biased - (_ROUNDER + 126)
        # log(2) comes in two parts, of which the first has few enough bits for an exact product.
        rest = power.multiply_add(355 / 512 - math.log(2), power.multiply_add(-355 / 512, x))
        return self._from_bits(biased._bits()._emit("shl", _FRACTION_BITS)), rest

    def log(self) -> Vector:
        """The natural logarithm: minus infinity at zero, and NaN below it."""
        is_tiny = self < 2.0**-126
        bits = is_tiny.select(self * 2.0**_FRACTION_BITS, self)._bits()
        # Taking out a power of two leaves a factor between the roots of 1/2 and 2.
        exponent = bits._emit("sub", _BITS_OF_ROOT_HALF)._emit("ashr", _FRACTION_BITS)
        factor = self._from_bits(bits._emit("sub", exponent._emit("shl", _FRACTION_BITS)))
        power = self._like(self.builder.sitofp(exponent.value, self.value.type))
        power = is_tiny.select(power - _FRACTION_BITS, power)
        result = self.if_below(math.inf, power.multiply_add(math.log(2), log1p_series(factor - 1, 4)), self)
        return self.if_above(0, result, self.if_below(0, math.nan, self - math.inf))

    def sin(self) -> Vector:
        """The sine, which is accurate however large the angle."""
        turns = self._turns()
        mirrored = turns.if_above(0.25, 0.5 - turns, turns.if_below(-0.25, -0.5 - turns, turns))
        return abs(self).if_below(1e-4, self, mirrored._sine_of_turns())

    def cos(self) -> Vector:
        """The cosine, which is accurate however large the angle."""
        return (0.25 - abs(self._turns()))._sine_of_turns()

    def tan(self) -> Vector:
        """The tangent."""
        return self.sin() / self.cos()

    def _turns(self) -> Vector:
        """The angle in turns, from -1/2 to 1/2, as float64. Whole turns go before anything is rounded."""
        angle = self.widened()
        products = [angle * part for part in _TURNS_PER_RADIAN]
        total = functools.reduce(Vector.__add__, [each - each.round_even() for each in products])
        return total - total.round_even()

    def _sine_of_turns(self) -> Vector:
        return (self * polynomial(self * self, _SINE_RATIO)).narrowed()

    def _bits(self) -> Emitted:
        return Emitted(self.builder, self.builder.bitcast(self.value, ir.VectorType(INT32, self.value.type.count)))

    def _from_bits(self, bits: Emitted) -> Vector:
        return self._like(self.builder.bitcast(bits.value, self.value.type))

    def widened(self) -> Vector:
        """The same numbers as float64, for long sums. Transcendental functions and unsigned maxima need float32."""
        return self._like(self.builder.fpext(self.value, ir.VectorType(ir.DoubleType(), self.value.type.count)))

    def narrowed(self) -> Vector:
        """Float64 numbers rounded to float32."""
        return self._like(self.builder.fptrunc(self.value, ir.VectorType(FLOAT, self.value.type.count)))

    def converted(self, index: Index) -> Vector:
        """A vector of this type with `index` in every lane."""
        kind = self.value.type
        return self._like(splat(self.builder, self.builder.sitofp(index.value, kind.element), kind.count))

    def shuffled(self, other: Vector, lanes: Sequence[int]) -> Vector:
        """A vector of the chosen `lanes`, where those of `other` are numbered after this one's."""
        return self._like(shuffle(self.builder, self.value, other.value, lanes))

    def lane_numbers(self) -> Vector:
        """A vector of this type that holds 0, 1, 2, ..."""
        return self._like(self.value.type([float(lane) for lane in range(self.value.type.count)]))

    def lane_fold(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Combine all lanes into one number, which fills every lane. `x.lane_fold(Vector.maximum)` is the largest."""
        total, lanes = self, self.value.type.count
        for bit in reversed(range(lanes.bit_length() - 1)):
            total = combine(total, total.shuffled(total, [lane ^ (1 << bit) for lane in range(lanes)]))
        return total


class Pointer(Emitted):
    """The address of float32 data. Get one from `Kernel.buffer` or `Kernel.scratch`.

    `pointer + n` is n elements further on, where n is any `Int`. Nothing checks an address.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, lanes: int) -> None:
        super().__init__(builder, value)
        self._type = ir.VectorType(FLOAT, lanes)

    def _like(self, value: ir.Value) -> Pointer:
        return Pointer(self.builder, value, self._type.count)

    def __add__(self, offset: Int) -> Pointer:
        return self._like(advanced(self, offset, FLOAT))

    def load(self, count: int | None = None, stride: int = 1) -> Vector:
        """Read a vector.

        Args:
            count: how many leading lanes to read; the others are zero. By default all.
            stride: how many elements apart the lanes lie. With 0, one element fills every lane.
        """
        builder, lanes = self.builder, self._type.count
        if stride == 0:
            return Vector(builder, splat(builder, self._scalar(), lanes))
        if stride != 1:
            value = self._type(None)
            for lane in range(lanes if count is None else count):
                value = builder.insert_element(value, (self + lane * stride)._scalar(), INT32(lane))
            return Vector(builder, value)
        if count is None or count == lanes:
            return Vector(builder, builder.load(self.value, typ=self._type, align=4))
        return self.load_where(Mask(builder, ir.VectorType(BIT, lanes)([int(lane < count) for lane in range(lanes)])))

    def store(self, vector: Vector, count: int | None = None) -> None:
        """Write `vector` to neighbouring elements: its first `count` lanes, or by default all."""
        builder, lanes = self.builder, self._type.count
        value = vector.value
        if count is not None and count != lanes:
            # A shorter vector becomes a few plain stores, which beat a masked one on many processors.
            value = shuffle(builder, value, value, range(count))
        builder.store(value, self.value, align=4)

    def load_where(self, mask: Mask) -> Vector:
        """Read only the lanes of `mask`. The others are zero."""
        name, arguments = f"llvm.masked.load.v{self._type.count}f32.p0", (INT32(4), mask.value, self._type(None))
        return Vector(self.builder, intrinsic(self.builder, name, self._type, self.value, *arguments))

    def store_where(self, vector: Vector, mask: Mask) -> None:
        """Write only the lanes of `mask`."""
        name = f"llvm.masked.store.v{self._type.count}f32.p0"
        intrinsic(self.builder, name, ir.VoidType(), vector.value, self.value, INT32(4), mask.value)

    def with_lanes(self, lanes: int) -> Pointer:
        """The same address, for vectors of another length. Long ones take several registers."""
        return Pointer(self.builder, self.value, lanes)

    def filled(self, value: float) -> Vector:
        """A vector like those that are loaded from here, with `value` in every lane."""
        return Vector(self.builder, self._type(None)).filled(value)

    def gather(self, offsets: Sequence[Index], bytewise: bool = False) -> Vector:
        """Read a vector from scattered elements.

        Args:
            offsets: each lane's distance from here, in elements. A single offset fills every lane.
            bytewise: whether the data is uint8, which is then converted to float.
        """
        builder, kind, value = self.builder, ir.IntType(8) if bytewise else FLOAT, self._type(None)
        for lane, offset in enumerate(offsets):
            element = builder.load(advanced(self, offset, kind), typ=kind)
            element = builder.uitofp(element, FLOAT) if bytewise else element
            value = builder.insert_element(value, element, INT32(lane))
        return Vector(builder, splat(builder, element, self._type.count) if len(offsets) == 1 else value)

    def scatter(self, vector: Vector, count: int, stride: int) -> None:
        """Write the first `count` lanes of `vector`, `stride` elements apart."""
        if stride == 1:
            self.store(vector, count)
            return
        for lane in range(count):
            self.builder.store(self.builder.extract_element(vector.value, INT32(lane)), (self + lane * stride).value)

    def prefetch(self) -> None:
        """Ask the processor to bring this cache line closer. The address may lie outside every buffer."""
        intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), self.value, INT32(0), INT32(3), INT32(1))

    def _scalar(self) -> ir.Value:
        return self.builder.load(self.value, typ=FLOAT, align=4)
