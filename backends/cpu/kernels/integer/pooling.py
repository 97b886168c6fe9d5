"""Takes maxima and averages of windows of bytes. A `Reducer` supplies the arithmetic.

for output row:                                  the tasks
    for column, for a few vectors of channels:
        for each tap in the data:  add its steps to the totals
"""

from abc import ABC, abstractmethod

import attrs

from netwright.backends.cpu.codegen.integers import Accumulator, Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Vector
from netwright.backends.cpu.kernels.integer.requantization import Encoding, multiplied, rounded
from netwright.backends.cpu.kernels.window import Window
from netwright.backends.reference.integer.fixed_point import Multiplier
from netwright.core import Dim, Rounding

VECTORS = 4
"""Of channels, that are reduced together."""


class Sum:
    """Takes the steps in a window into a total, which is their exact sum unless a subclass says otherwise."""

    def start(self, k: Kernel) -> Accumulator:
        """Make the total of an empty window."""
        return Accumulator(k, Integers.of(k, 0))

    def add(self, total: Accumulator, steps: Integers) -> None:
        """Take one tap into the total."""
        total.value += steps


class Reducer(Sum, ABC):
    """Says what becomes of the steps in a window."""

    @abstractmethod
    def result(self, k: Kernel, total: Accumulator, divisor: Index) -> Integers:
        """Turn the total into output steps. An average is over `divisor` taps."""


@attrs.frozen
class Maximum(Reducer):
    """Keeps the largest step, for an output with the input's quantization."""

    def start(self, k: Kernel) -> Accumulator:
        return Accumulator(k, Integers.of(k, -256))

    def add(self, total: Accumulator, steps: Integers) -> None:
        total.value = total.value.maximum(steps)

    def result(self, k: Kernel, total: Accumulator, divisor: Index) -> Integers:
        return total.value


@attrs.frozen
class StoredAverage(Reducer):
    """Averages the stored bytes, as LiteRT does. So ties go away from 0, and not from the zero point."""

    zero_point: int

    def result(self, k: Kernel, total: Accumulator, divisor: Index) -> Integers:
        mean = total.value.real(wide=True) / Integers.of(k, divisor).real(wide=True)
        return rounded(mean + self.zero_point, Rounding.HALF_AWAY, k.target) - self.zero_point


@attrs.frozen
class ScaledSum(Reducer):
    """Multiplies the sum by a fixed-point number, which includes the division of a mean."""

    multiplier: Multiplier

    def result(self, k: Kernel, total: Accumulator, divisor: Index) -> Integers:
        return multiplied(total.value, self.multiplier, k.target)


@attrs.frozen
class RealAverage(Reducer):
    """Averages the float32 numbers that the steps stand for. They are summed in order, and in float64 if `wide`."""

    scale: float
    output_scale: float
    rounding: Rounding
    wide: bool

    def start(self, k: Kernel) -> Accumulator:
        return Accumulator(k, Integers.of(k, 0, bits=64 if self.wide else 32))

    def add(self, total: Accumulator, steps: Integers) -> None:
        real: Vector = steps.real() * self.scale
        total.value = Integers.bits_of(total.value.bits_as_real() + (real.widened() if self.wide else real))

    def result(self, k: Kernel, total: Accumulator, divisor: Index) -> Integers:
        return self.mean(k, total.value.bits_as_real(), divisor)

    def mean(self, k: Kernel, total: Vector, divisor: Index) -> Integers:
        """Turn a sum of `divisor` real numbers into output steps."""
        return rounded(total / total.converted(divisor) / self.output_scale, self.rounding, k.target)


@attrs.frozen
class IntegerPooling(KernelSpec):
    """Pools bytes. Buffers: the output, the input. A window without data gives the zero point."""

    window: Window
    reducer: Reducer
    count_padding: bool
    input: Encoding
    output: Encoding

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.window.channels * self.window.taps * STREAMING_COST // 2

    def emit(self, k: Kernel) -> None:
        window, y, x = self.window, self.window.y, self.window.x
        for task in k.tasks(window.batch * y.count):
            image, row = task.unravel((window.batch, y.count))
            top, bottom = y.taps_below(row, 0), y.taps_below(row, y.size)
            for column in k.range(0, x.count):
                left, right = x.taps_below(column, 0), x.taps_below(column, x.size)
                divisor = seen = (bottom - top) * (right - left)
                if self.count_padding:
                    divisor = y.taps_below(row, y.size + y.after) * x.taps_below(column, x.size + x.after)
                output = self.output.buffer(k, 0) + (task * x.count + column) * window.channels
                for channel, length in k.tiles(window.channels, VECTORS * k.lanes):
                    totals = [self.reducer.start(k) for _ in k.vectors(length)]
                    for tap_y in k.range(top, bottom):
                        for tap_x in k.range(left, right):
                            at = y.start(row) + tap_y * y.dilation, x.start(column) + tap_x * x.dilation
                            source = self.input.buffer(k, 1) + channel + window.offset(image, *at)
                            for (offset, count), total in zip(k.vectors(length), totals, strict=True):
                                self.reducer.add(total, self.input.steps(source + offset, k.lanes, count))
                    results = [self.reducer.result(k, total, divisor.maximum(1)) for total in totals]
                    steps = [(seen > 0).select(each, each.filled(0)) for each in results]
                    self.output.store(k, output + channel, steps, length)
