"""Converts between float32 and the 16-bit floats, which are only stored, and to LLVM are 16-bit integers."""

from __future__ import annotations

from llvmlite import ir

from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import FLOAT, INT32, Emitted, Int, Mask, Pointer, Vector, advanced, splat
from netwright.core import DataType

HALVES = DataType.FLOAT16, DataType.BFLOAT16
_BITS = ir.IntType(16)
_SIGN, _MAGNITUDE, _INFINITY = -(1 << 31), (1 << 31) - 1, 0xFF << 23
_DROPPED = 13  # the bits of a float32's fraction that a float16 lacks
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL, _FIRST_TOO_LARGE = (127 - 14) << 23, (127 + 16) << 23  # of float16, as the bits of a float32


class _Bits(Emitted):
    """The 32 bits of each lane, as a signed integer."""

    @staticmethod
    def of(real: Vector) -> _Bits:
        return _Bits(real.builder, real.builder.bitcast(real.value, ir.VectorType(INT32, real.value.type.count)))

    @property
    def real(self) -> Vector:
        return Vector(self.builder, self.builder.bitcast(self.value, ir.VectorType(FLOAT, self.value.type.count)))

    def __add__(self, other: _Bits | int) -> _Bits:
        return self._emit("add", other)

    def __and__(self, other: int) -> _Bits:
        return self._emit("and_", other)

    def __or__(self, other: _Bits | int) -> _Bits:
        return self._emit("or_", other)

    def __lshift__(self, count: int) -> _Bits:
        return self._emit("shl", count)

    def __rshift__(self, count: int) -> _Bits:
        return self._emit("lshr", count)

    def __lt__(self, limit: int) -> Mask:
        return Mask(self.builder, self.builder.icmp_signed("<", self.value, self._operand(limit)))

    def rounded(self, dropped: int) -> _Bits:
        """Without its lowest bits, to the nearest and with ties to the even."""
        return (self + ((self >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped


def converts_float16(target: Target) -> bool:
    """Whether the processor has instructions for it. Without them LLVM would call a library that may not be there."""
    return target.is_aarch64 or target.has("f16c")


def widened(builder: ir.IRBuilder, stored: ir.Value, data_type: DataType, target: Target) -> Vector:
    """The float32 values of a vector of 16-bit floats, exactly."""
    lanes = stored.type.count
    if data_type is DataType.FLOAT16 and converts_float16(target):
        halves = builder.bitcast(stored, ir.VectorType(ir.HalfType(), lanes))
        return Vector(builder, builder.fpext(halves, ir.VectorType(FLOAT, lanes)))
    high = _Bits(builder, builder.zext(stored, ir.VectorType(INT32, lanes))) << 16
    if data_type is DataType.BFLOAT16:
        return high.real
    moved = ((high & _MAGNITUDE) >> 16 - _DROPPED) + _REBIAS
    subnormal = _Bits.of((moved + (1 << 23)).real - 2.0**-14)
    size = (moved < _FIRST_TOO_LARGE).select((moved < _LEAST_NORMAL).select(subnormal, moved), moved | _INFINITY)
    return (size | high & _SIGN).real


def narrowed(real: Vector, data_type: DataType, target: Target) -> ir.Value:
    """Round float32 values to the nearest 16-bit floats, with ties to the even. What is too large becomes infinite."""
    builder, lanes = real.builder, real.value.type.count
    kind = ir.VectorType(_BITS, lanes)
    if data_type is DataType.FLOAT16 and converts_float16(target):
        return builder.bitcast(builder.fptrunc(real.value, ir.VectorType(ir.HalfType(), lanes)), kind)
    bits = _Bits.of(real)
    if data_type is DataType.BFLOAT16:
        return builder.trunc((~real.is_nan()).select(bits.rounded(16), bits >> 16 | 0x40).value, kind)
    size = bits & _MAGNITUDE
    # Beside one half, the last bit of a float32 is worth that of a subnormal float16.
    finite = (size < _LEAST_NORMAL).select(_Bits.of(size.real + 0.5), (size + -_REBIAS).rounded(_DROPPED))
    result = (~real.is_nan()).select((size < _FIRST_TOO_LARGE).select(finite, 0x7C00), 0x7E00)
    return builder.trunc((result | (bits & _SIGN) >> 16).value, kind)


class HalfPointer(Pointer):
    """The address of 16-bit floats, which `load` widens. It takes the place of a `Pointer` that is only loaded from."""

    def __init__(self, pointer: Pointer, data_type: DataType, target: Target) -> None:
        super().__init__(pointer.builder, pointer.value, pointer._type.count)
        self._data_type, self._target = data_type, target

    def _like(self, value: ir.Value) -> HalfPointer:
        return HalfPointer(super()._like(value), self._data_type, self._target)

    def __add__(self, offset: Int) -> HalfPointer:
        return self._like(advanced(self, offset, _BITS))

    def load(self, count: int | None = None, stride: int = 1) -> Vector:
        builder, lanes = self.builder, self._type.count
        kind = ir.VectorType(_BITS, lanes)
        if stride == 0:
            stored = splat(builder, builder.load(self.value, typ=_BITS, align=2), lanes)
        elif stride == 1 and count in (None, lanes):
            stored = builder.load(self.value, typ=kind, align=2)
        else:
            stored = kind(None)
            for lane in range(lanes if count is None else count):
                element = builder.load((self + lane * stride).value, typ=_BITS, align=2)
                stored = builder.insert_element(stored, element, INT32(lane))
        return widened(builder, stored, self._data_type, self._target)


def floats_at(pointer: Pointer, data_type: DataType, target: Target) -> Pointer:
    """The address as one of floats of any of the three types, which `load` gives as float32."""
    return HalfPointer(pointer, data_type, target) if data_type in HALVES else pointer
