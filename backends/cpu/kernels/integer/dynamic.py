"""Quantizes floats to the range that they have in this run, in two kernels that divide them into the same chunks.

Range            notes the lowest and the highest number of each chunk
DynamicQuantize  finds the scale and the zero point from those notes, and stores its chunk as bytes
"""

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Vector
from netwright.core import Dim, Shape

MOST_CHUNKS = 16
_LEAST_CHUNK = 4096
_VECTORS = 4
_ROUNDER = 1.5 * 2**23  # adding it rounds a small float to an integer, which then sits in the low bits


def _lower(known: Vector, x: Vector) -> Vector:
    """The smaller of the two, or `known` if `x` is NaN."""
    return (x < known).select(x, known)


def _higher(known: Vector, x: Vector) -> Vector:
    """The larger of the two, or `known` if `x` is NaN."""
    return (x > known).select(x, known)


@attrs.frozen
class _Chunked(KernelSpec):
    """The base of both kernels. A task is a chunk, and even an empty tensor has one."""

    size: Dim = attrs.field(eq=False)

    @property
    def sizes(self) -> Shape:
        return (self.size,)

    @property
    def cost(self) -> Dim:
        return self.size * STREAMING_COST

    def _chunks(self, k: Kernel) -> Index:
        return (k.size(0) // _LEAST_CHUNK).maximum(1).minimum(MOST_CHUNKS)

    def _stretches(self, k: Kernel, chunk: Index) -> Iterator[tuple[Index, int]]:
        """Loop over a chunk, giving the start and the length of a few vectors."""
        width, chunks = _VECTORS * k.lanes, self._chunks(k)
        steps = ceil_divide(k.size(0), width)
        start, stop = ((each * steps // chunks * width).minimum(k.size(0)) for each in (chunk, chunk + 1))
        for offset, length in k.tiles(stop - start, width):
            yield start + offset, length


@attrs.frozen
class Range(_Chunked):
    """Finds each chunk's range, which includes zero and ignores NaN. Buffers: the ranges [chunk, 2], the input."""

    def emit(self, k: Kernel) -> None:
        for chunk in k.tasks(self._chunks(k)):
            lows, highs = ([k.variable(0) for _ in range(_VECTORS)] for _ in range(2))
            for at, length in self._stretches(k, chunk):
                for (offset, count), low, high in zip(k.vectors(length), lows, highs, strict=False):
                    x = (k.buffer(1) + at + offset).load(count)
                    low.value, high.value = _lower(low.value, x), _higher(high.value, x)
            for place, (ends, choose) in enumerate(((lows, _lower), (highs, _higher))):
                end = functools.reduce(choose, (each.value for each in ends)).lane_fold(choose)
                (k.buffer(0) + chunk * 2 + place).store(end, 1)


@attrs.frozen
class DynamicQuantize(_Chunked):
    """Stores floats as uint8, and NaN as 0. Buffers: the output, the scale, the zero point, the input, its ranges."""

    def emit(self, k: Kernel) -> None:
        output, zero_point = (Elements(k.buffer(n), np.uint8) for n in (0, 2))
        for chunk in k.tasks(self._chunks(k)):
            low, high = k.variable(0), k.variable(0)
            for each in k.range(0, self._chunks(k)):
                low.value = _lower(low.value, (k.buffer(4) + each * 2).load(stride=0))
                high.value = _higher(high.value, (k.buffer(4) + each * 2 + 1).load(stride=0))
            scale = (high.value - low.value) / 255
            scale = scale.if_above(0, scale, 1)
            zero = _lower(k.vector(255), _higher(k.vector(0), -low.value / scale)) + _ROUNDER
            least, most = _ROUNDER - zero, (_ROUNDER + 255) - zero
            with k.when(chunk < 1):
                k.buffer(1).store(scale, 1)
                zero_point.store(Integers.bits_of(zero), 1)
            for at, length in self._stretches(k, chunk):
                for offset, count in k.vectors(length):
                    steps = _lower(most, _higher(least, (k.buffer(3) + at + offset).load(count) / scale))
                    # The zero point comes after rounding, since an odd one would send ties the other way.
                    (output + at + offset).store(Integers.bits_of(steps + _ROUNDER) + Integers.bits_of(zero), count)
