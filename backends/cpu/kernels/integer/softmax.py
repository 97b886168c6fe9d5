"""Computes LiteRT's softmax from bytes to bytes, one element at a time in 64 bits.

for line:                                        the tasks
    find the top score; sum the exponentials, which a table has; invert the sum; scale each exponential
"""

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Accumulator, Integers
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.integer.requantization import Encoding
from netwright.backends.reference.integer import fixed_point as fp
from netwright.backends.reference.integer.normalization import SUM_BITS
from netwright.core import Dim

_LARGEST = 2**31 - 1
_LARGEST_SUM = 2**32 - 1


def _high_multiply(a: Integers, b: Integers | int) -> Integers:
    return (a * b + 2**30) >> 31


def _one_over_one_plus(x: Integers) -> Integers:
    """Emit `1 / (1 + x)` for x from 0 to 1, by three steps of Newton's method, as `fixed_point` does."""
    half = (x + 2**31) >> 1
    result = _high_multiply(half, fp.constant(-32 / 17, 2)) + fp.constant(48 / 17, 2)
    for _ in range(3):
        result += _high_multiply(result, x.filled(2**29) - _high_multiply(half, result)) << 2
    return (result << 1).clip(0, _LARGEST)


@attrs.frozen
class IntegerSoftmax(KernelSpec):
    """The softmax along the middle axis of [outer, size, inner].

    Buffers: the output, the input, and the exponential of each distance from the top score.
    """

    outer: Dim
    size: Dim
    inner: Dim
    input: Encoding
    output: Encoding

    @property
    def cost(self) -> Dim:
        return self.outer * self.size * self.inner * 100

    def emit(self, k: Kernel) -> None:
        for task in k.tasks(self.outer * self.inner):
            self._normalize(k, task // self.inner * (self.size * self.inner) + task % self.inner)

    def _normalize(self, k: Kernel, first: Index) -> None:
        top, total = (Accumulator(k, Integers.of(k, start, 1, 64)) for start in (-128, 0))

        def score(n: Index) -> Integers:
            return (self.input.buffer(k, 1) + first + n * self.inner).load(1, bits=64)

        def power(n: Index) -> Integers:
            return (Elements(k.buffer(2), np.int64) + (top.value - score(n)).first()).load(1)

        for n in k.range(0, self.size):
            top.value = top.value.maximum(score(n))
        for n in k.range(0, self.size):
            total.value += (power(n) + 2 ** (SUM_BITS - 1)) >> SUM_BITS
        # Long before a sum leaves 32 bits, every result has been rounded to zero.
        total.value = total.value.clip(0, _LARGEST_SUM)
        headroom = total.value.leading_zeros() - 32
        inverse = _one_over_one_plus((total.value << headroom) - 2**31)
        shift = headroom.filled(SUM_BITS + 31 - 8) - headroom
        half = shift.filled(1) << (shift - 1)
        for n in k.range(0, self.size):
            steps = (_high_multiply(inverse, power(n)) + half) >> shift
            stored = (steps + self.output.zero_point).clip(self.output.low, self.output.high)
            (self.output.buffer(k, 0) + first + n * self.inner).store(stored)
