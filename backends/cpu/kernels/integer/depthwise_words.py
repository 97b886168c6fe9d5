"""Defines the two kinds of 32-bit word that a depthwise convolution of bytes sums.

Where the target multiplies bytes, a word holds those of four neighbouring columns, so one instruction sums four taps.
Otherwise it holds one column's steps as a float32, in which short sums are exact and a multiply-add is one instruction.
"""

from abc import ABC, abstractmethod

import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.kernels.integer.convolution import Factors
from netwright.backends.cpu.kernels.integer.packing import HEADER_STEPS
from netwright.backends.cpu.kernels.integer.requantization import Encoding


class Words(ABC):
    """Says what the words in scratch memory hold, and how they are summed."""

    taps: int
    """The taps in a word."""
    header: int
    """The words of a channel's weights that come before its first tap."""
    zero: Integers
    """The zero point, as `load` would give it."""

    @abstractmethod
    def load(self, source: Elements, count: int) -> Integers:
        """Read a vector of the input."""

    @abstractmethod
    def word(self, stored: Integers, following: Integers) -> Integers:
        """The word of a column, given its input, or `zero` in the padding, and the word of the next column."""

    @abstractmethod
    def padding(self) -> Integers:
        """The word of a column that sees no data."""

    @abstractmethod
    def start(self, bias: Integers, weights: Elements) -> Integers:
        """What a vector of totals starts from."""

    @abstractmethod
    def multiply_add(self, total: Integers, word: Integers, weights: Integers) -> Integers:
        """Add the products of a word's taps to a total."""

    @abstractmethod
    def sums(self, total: Integers, bias: Integers) -> Integers:
        """Turn a total into exact sums, with their bias."""


class FloatWords(Words):
    """Words that hold one column's steps as float32."""

    taps, header = 1, 0

    def __init__(self, k: Kernel, input: Encoding) -> None:
        self._k, self.zero = k, input.zero(k).repeated(k.lanes)

    def load(self, source: Elements, count: int) -> Integers:
        return source.load(self._k.lanes, count, 32)

    def word(self, stored: Integers, following: Integers) -> Integers:
        return Integers.bits_of((stored - self.zero).real())

    def padding(self) -> Integers:
        return Integers.of(self._k, 0)

    def start(self, bias: Integers, weights: Elements) -> Integers:
        return Integers.of(self._k, 0)

    def multiply_add(self, total: Integers, word: Integers, weights: Integers) -> Integers:
        return Integers.bits_of(word.bits_as_real().multiply_add(weights.bits_as_real(), total.bits_as_real()))

    def sums(self, total: Integers, bias: Integers) -> Integers:
        return Integers.truncating(total.bits_as_real()) + bias


class ByteWords(Words):
    """Words that hold the bytes of four columns. `packing.py` explains their sums."""

    taps, header = 4, HEADER_STEPS

    def __init__(self, k: Kernel, input: Encoding) -> None:
        self._k, self._factors, self.zero = k, Factors(k, input), input.zero(k).repeated(k.lanes).low_bits(8)

    def load(self, source: Elements, count: int) -> Integers:
        return source.viewed(np.uint8).load(self._k.lanes, count, 32)

    def word(self, stored: Integers, following: Integers) -> Integers:
        return (following << 8) ^ stored ^ abs(self._factors.shift)

    def padding(self) -> Integers:
        return self._factors.zero.repeated(4 * self._k.lanes, 8).reinterpreted(32)

    def start(self, bias: Integers, weights: Elements) -> Integers:
        return bias - weights.load(self._k.lanes) * self._factors.zero.repeated(self._k.lanes)

    def multiply_add(self, total: Integers, word: Integers, weights: Integers) -> Integers:
        return total.dot(word.reinterpreted(8), weights.reinterpreted(8), self._k.target)

    def sums(self, total: Integers, bias: Integers) -> Integers:
        return total
