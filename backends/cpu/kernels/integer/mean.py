"""Takes the mean of any number of bytes, along the middle axis of [outer, count, inner].

for outer:                                       the tasks
    for a few vectors of inner:
        for stretch of the middle axis, whose sum is exact:  sum it, and add that to a wider total
"""

from abc import abstractmethod
from collections.abc import Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.kernels.integer.pooling import VECTORS, RealAverage, Sum
from netwright.backends.cpu.kernels.integer.requantization import Encoding
from netwright.core import DataType, Dim

EXACT_TERMS = 2**20
"""So many steps have an exact sum in 32 bits, and so have the float32 numbers that they stand for in float64."""


@attrs.frozen
class _Mean(KernelSpec):
    """The base of the means. Buffers: the output, the input. The mean of nothing is the zero point."""

    outer: Dim
    count: Dim
    inner: Dim
    input: Encoding
    output: Encoding

    @property
    def cost(self) -> Dim:
        return self.outer * self.count * self.inner * (STREAMING_COST // 2)

    def emit(self, k: Kernel) -> None:
        for task in k.tasks(self.outer):
            for start, length in k.tiles(self.inner, VECTORS * k.lanes):
                steps = self._means(k, self.input.buffer(k, 1) + task * self.count * self.inner + start, length)
                self.output.store(k, self.output.buffer(k, 0) + task * self.inner + start, steps, length)

    @abstractmethod
    def _means(self, k: Kernel, source: Elements, length: int) -> list[Integers]:
        """Emit the output steps of `length` neighbouring means."""

    def _sums(self, k: Kernel, reducer: Sum, source: Elements, length: int) -> Iterator[list[Integers]]:
        """Loop over the stretches of the middle axis, giving the sums of each."""
        for start in k.range(0, self.count, EXACT_TERMS):
            sums = [reducer.start(k) for _ in k.vectors(length)]
            for n in k.range(start, (start + EXACT_TERMS).minimum(self.count)):
                for (offset, count), total in zip(k.vectors(length), sums, strict=True):
                    reducer.add(total, self.input.steps(source + n * self.inner + offset, k.lanes, count))
            yield [total.value for total in sums]


@attrs.frozen
class FixedPointMean(_Mean):
    """Sums in 64 bits, and does `fixed_point.multiply`. A third buffer has the significand and the shift, as int64."""

    def _means(self, k: Kernel, source: Elements, length: int) -> list[Integers]:
        totals = [Accumulator(k, Integers.of(k, 0, bits=64)) for _ in k.vectors(length)]
        for sums in self._sums(k, Sum(), source, length):
            for total, each in zip(totals, sums, strict=True):
                total.value += each.resized(64)
        significand, shift = ((Elements(k.buffer(2), np.int64) + n).load(k.lanes, 1) for n in range(2))
        left, right = shift.clip(0, 31), (shift.filled(0) - shift).maximum(0)
        half, factor = (shift.filled(1) << right) >> 1, significand.resized(32)

        def multiplied(total: Integers) -> Integers:
            raised = (total << left).clip(*DataType.INT32.integer_range).resized(32)
            high = raised.high_multiply(factor, k.target).resized(64)
            # Negative ties go away from zero, but with no shift there are none.
            return ((high + half).less_one_if_below(high * half, 0) >> right).resized(32)

        return [multiplied(total.value) for total in totals]


@attrs.frozen
class RealMean(_Mean):
    """Averages the float32 numbers that the steps stand for. Their sum is exact until it is rounded to float64."""

    average: RealAverage

    def _means(self, k: Kernel, source: Elements, length: int) -> list[Integers]:
        zero = k.vector(0).widened()
        totals = [(k.variable(zero), k.variable(zero)) for _ in k.vectors(length)]
        for sums in self._sums(k, self.average, source, length):
            for (total, error), bits in zip(totals, sums, strict=True):
                # Knuth's two-sum finds exactly what the addition loses.
                before, term = total.value, bits.bits_as_real()
                total.value = after = before + term
                added = after - before
                error.value += (before - (after - added)) + (term - added)
        divisor = k.index(self.count).maximum(1)
        return [self.average.mean(k, total.value + error.value, divisor) for total, error in totals]
