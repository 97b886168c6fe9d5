"""Converts between stored bytes, exact sums and real numbers.

    output byte = clamp(round((sum + bias) * input scale * weight scale / output scale) + zero point)

A fixed-point rounding has that ratio of scales as a 31-bit significand and a shift. The others have it as a float.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Vector, intrinsic
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.weighted_sum import rescale_sums
from netwright.core import Array, DataType, Rounding, TensorInfo

Writer = Callable[[Index, Sequence[Integers]], None]
"""Given a pixel and the vectors of its sums, it finishes and stores them."""
MOST_STEPS = 255
"""Between a byte and its zero point."""
_SATURATED = 1024
"""More steps than any byte holds."""
_BIAS, _FACTOR, _HALF, _RIGHT, _LEFT, _TIE_LIMIT = range(6)
_TABLE_MARGIN = 32  # the widest vector may start at the last channel


@attrs.frozen
class Encoding:
    """How a tensor's bytes stand for numbers. A result is clamped to `low` and `high`."""

    data_type: DataType
    zero_point: int
    low: int
    high: int

    @staticmethod
    def of(info: TensorInfo, bounds: tuple[int, int] | None = None) -> "Encoding":
        """The encoding of a tensor. It clamps to `bounds`, or by default to the range of the type."""
        zero_point = info.quantization.zero_point if info.quantization else 0
        return Encoding(info.data_type, zero_point, *(bounds or info.data_type.integer_range))

    def buffer(self, k: Kernel, position: int) -> Elements:
        """One of the kernel's buffers, as bytes of this type."""
        return Elements(k.buffer(position), self.data_type.numpy)

    def zero(self, k: Kernel) -> Integers:
        """The zero point, in one lane."""
        return Integers.of(k, self.zero_point, 1)

    def steps(self, source: Elements, lanes: int, count: int | None = None, bits: int = 32) -> Integers:
        """Read elements as steps from the zero point, in integers of `bits`."""
        return source.load(lanes, count, bits) - self.zero_point

    def store(self, k: Kernel, destination: Elements, steps: Sequence[Integers], count: int) -> None:
        """Add the zero point to some vectors of steps, clamp them, and write the first `count` as bytes."""
        destination.store(Integers.packed(steps, self.zero_point, self.low, self.high, k.target), count)


@attrs.frozen
class ComputedEncoding(Encoding):
    """Plain bytes whose zero point is known only at run time, when it lies in the kernel's buffer number `position`."""

    position: int

    @staticmethod
    def at(data_type: DataType, position: int) -> "ComputedEncoding":
        """The encoding of bytes of this type."""
        return ComputedEncoding(data_type, 0, *data_type.integer_range, position)

    def zero(self, k: Kernel) -> Integers:
        return self.buffer(k, self.position).load(1, bits=32)


def rounded(real: Vector, rounding: Rounding, target: Target) -> Integers:
    """Round floats that are not NaN to integers. Those far beyond the range of a byte only stay beyond it."""
    if rounding is Rounding.HALF_EVEN:
        return Integers.nearest(real, _SATURATED, target)
    real, kind = real.maximum(-_SATURATED).minimum(_SATURATED), real.value.type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    is_wide = suffix.endswith("64")
    # CpuRef adds a half in float64. In float32, the number before a half has that effect.
    half = real.filled(0.5 if is_wide else 0.5 - 2**-25)
    nudge = intrinsic(real.builder, f"llvm.copysign.{suffix}", kind, half.value, real.value)
    return Integers.truncating(real + Vector(real.builder, nudge))


def multiplied(x: Integers, multiplier: fp.Multiplier, target: Target) -> Integers:
    """Emit `fixed_point.multiply`, for numbers that pass `fits_32_bits`."""
    significand, shift = map(int, multiplier)
    high = (x << max(shift, 0)).high_multiply(x.filled(significand), target)
    return high if shift >= 0 else (high + (1 << (-shift - 1))).less_one_if_below(high, 0) >> -shift


def fits_32_bits(largest: Array | int, multiplier: fp.Multiplier) -> bool:
    """Whether numbers up to `largest` stay in 32 bits on their way through a fixed-point multiplier."""
    raised = largest * 2.0 ** np.maximum(multiplier.shift + 1, 0) * (multiplier.significand != 0)
    product = raised * multiplier.significand / 2**31 + 2.0 ** (-multiplier.shift - 1) + 2
    return bool(np.all(np.maximum(raised, product) < 2**31))


def narrowed_bias(bias: Array, products: int, scales: Array, rounding: Rounding) -> Array:
    """Shrink each huge bias where no result can tell, so that sums of so many `products` stay in 32 bits.

    Quantizers give dead channels a bias that fills 32 bits.
    """
    reach, bias = products * MOST_STEPS**2, bias.astype(np.int64)
    limit = max(2**30 - 2 * reach, 0)
    near = bias.clip(-limit, limit)
    if np.array_equal(near, bias):
        return bias
    ends = np.minimum(bias, near) - reach, np.maximum(bias, near) + reach
    low, high = (rescale_sums(end, scales, rounding) for end in ends)
    return np.where((low == high) & (np.abs(bias) <= 2**31), near, bias)


class Finisher(ABC):
    """Says what becomes of a kernel's exact sums, which go to buffer 0 as a matrix of pixels by `channels`."""

    channels: int

    def bias(self, k: Kernel, channel: Index) -> Integers:
        """What the sums of one vector of channels start from."""
        return Integers.of(k, 0)

    @abstractmethod
    def writer(self, k: Kernel, channel: Index, length: int) -> Writer:
        """Load what `length` channels from `channel` on need, and return the function that stores a pixel's sums."""


@attrs.frozen
class PlainSums(Finisher):
    """Stores sums as int32, or as floats through an `epilogue`, whose operands are the buffers from 4 on."""

    channels: int
    epilogue: Epilogue | None

    def writer(self, k: Kernel, channel: Index, length: int) -> Writer:
        def write(pixel: Index, sums: Sequence[Integers]) -> None:
            if self.epilogue is not None:
                reals = [k.variable(each.real()) for each in sums]
                ResultWriter(k, self.epilogue, self.channels, first=4).store(reals, pixel, channel, length)
                return
            output = Elements(k.buffer(0), np.int32) + pixel * self.channels + channel
            for (offset, count), each in zip(k.vectors(length), sums, strict=True):
                (output + offset).store(each, count)

        return write


@attrs.frozen
class Requantizer(Finisher):
    """Turns sums into bytes, with a bias and a scale for each channel, which it reads from a table in buffer 3."""

    output: Encoding
    channels: int
    rounding: Rounding
    amplifies: bool
    """Whether some multiplier is above a half."""

    @staticmethod
    def of(output: Encoding, scales: Array, bias: Array, rounding: Rounding) -> tuple["Requantizer", Array]:
        """Make a requantizer and its table, whose rows have room for 8 bytes a channel."""
        rows = {_BIAS: bias.astype(np.int32), _FACTOR: scales}
        amplifies = False
        if rounding.is_fixed_point:
            significand, shift = fp.quantize_multiplier(scales)
            shift = np.where(significand == 0, -1, shift)
            # A single rounding happens in the last shift, which must then be one of at least a bit.
            right = np.maximum(-shift, int(rounding is Rounding.FIXED_POINT_ONCE))
            limit = np.where(right > 0, 0, -(2**31))
            fixed = {_FACTOR: significand, _HALF: (1 << right) >> 1, _RIGHT: right, _LEFT: shift + right}
            rows |= {row: np.asarray(each, np.int32) for row, each in (fixed | {_TIE_LIMIT: limit}).items()}
            amplifies = bool(np.any(shift >= 0))
        table = np.zeros((len(rows), len(bias) + _TABLE_MARGIN), np.int64)
        for row, values in rows.items():
            table[row].view(values.dtype)[: len(bias)] = values
        return Requantizer(output, len(bias), rounding, amplifies), table

    def _row(self, k: Kernel, row: int) -> Elements:
        return Elements(k.buffer(3), np.int32) + row * 2 * (self.channels + _TABLE_MARGIN)

    def bias(self, k: Kernel, channel: Index) -> Integers:
        return (self._row(k, _BIAS) + channel).load(k.lanes)

    def writer(self, k: Kernel, channel: Index, length: int) -> Writer:
        rescalers = [self.rescaler(k, channel + offset) for offset, _ in k.vectors(length)]

        def write(pixel: Index, sums: Sequence[Integers]) -> None:
            steps = [rescale(each) for rescale, each in zip(rescalers, sums, strict=True)]
            self.output.store(k, self.output.buffer(k, 0) + pixel * self.channels + channel, steps, length)

        return write

    def rescaler(self, k: Kernel, channel: Index) -> Callable[[Integers], Integers]:
        """Load what one vector of channels needs, and return the function that turns their sums into output steps."""
        if not self.rounding.is_fixed_point:
            is_wide = self.rounding is Rounding.HALF_AWAY
            row = self._row(k, _FACTOR).viewed(np.float64 if is_wide else np.float32)
            scales = (row + channel).load(k.lanes).bits_as_real()
            return lambda sums: rounded(sums.real(is_wide) * scales, self.rounding, k.target)
        factor, half, right, left, limit = (
            (self._row(k, row) + channel).load(k.lanes) for row in (_FACTOR, _HALF, _RIGHT, _LEFT, _TIE_LIMIT)
        )
        rounds_twice = self.rounding is Rounding.FIXED_POINT

        def rescale(sums: Integers) -> Integers:
            high = (sums << left if self.amplifies else sums).high_multiply(factor, k.target, rounds_twice)
            nudged = high + half
            # Negative ties go away from zero, which shows only if the clamp lets negative steps through.
            if rounds_twice and self.output.low < self.output.zero_point:
                nudged = nudged.less_one_if_below(high, limit if self.amplifies else 0)
            return nudged >> right

        return rescale
