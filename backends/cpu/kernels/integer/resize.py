"""Resizes bytes bilinearly. Ties are common, so each form repeats CpuRef's operations in their order.

for output row:                                  the tasks
    for column, for vector of channels:  blend the four neighbours, round, and store
"""

import functools
import operator
from abc import abstractmethod
from collections.abc import Sequence

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.integer.requantization import Encoding, rounded
from netwright.backends.reference.integer.resize import FRACTION_BITS
from netwright.core import Array, DataType, Dim, Rounding, Shape, dims

_Pair = Sequence[Integers]


def neighbour_table(indices: Array, weights: Array) -> Array:
    """Tabulate [positions, 2] of each, as int32 [positions, 2, 2]. Weights that are floats give their float32 bits."""
    stored = weights.astype(np.float32).view(np.int32) if weights.dtype.kind == "f" else weights
    return np.stack([indices, stored], axis=-1).astype(np.int32)


@attrs.frozen
class Bilinear(KernelSpec):
    """Resizes [images, height, width, channels].

    Buffers: the output, the input, and the `neighbour_table`s of the rows and the columns.
    """

    images: Dim = attrs.field(eq=False)
    input_size: Shape = attrs.field(eq=False)
    output_size: Shape = attrs.field(eq=False)
    channels: int
    input: Encoding
    output: Encoding

    @property
    def sizes(self) -> Shape:
        return self.images, *self.input_size, *self.output_size

    @property
    def cost(self) -> Dim:
        return dims.product([self.images, *self.output_size, self.channels, 2 * STREAMING_COST])

    @abstractmethod
    def blend(self, k: Kernel, stored: Sequence[_Pair], rows: _Pair, columns: _Pair) -> Integers:
        """Give the output's steps, from the neighbours' bytes by column and then row, and the weights of those."""

    def emit(self, k: Kernel) -> None:
        images, input_height, input_width, height, width = map(k.size, range(5))
        for task in k.tasks(images * height):
            rows, row_weights = _neighbours(k, 2, task % height)
            lines = [(task // height * input_height + row) * input_width for row in rows]
            for x in k.range(0, width):
                columns, column_weights = _neighbours(k, 3, x)
                pixels = [[self.input.buffer(k, 1) + (a + b) * self.channels for a in lines] for b in columns]
                result = self.output.buffer(k, 0) + (task * width + x) * self.channels
                for at, count in k.tiles(self.channels, k.lanes):
                    stored = [[(pixel + at).load(k.lanes, count, 32) for pixel in pair] for pair in pixels]
                    self.output.store(k, result + at, [self.blend(k, stored, row_weights, column_weights)], count)


@attrs.frozen
class RealBilinear(Bilinear):
    """Blends the real numbers in float32, down and then across."""

    input_scale: float
    output_scale: float
    rounding: Rounding

    def blend(self, k: Kernel, stored: Sequence[_Pair], rows: _Pair, columns: _Pair) -> Integers:
        (up, down), (left, right) = ([each.bits_as_real() for each in pair] for pair in (rows, columns))
        reals = [[(each - self.input.zero_point).real() * self.input_scale for each in pair] for pair in stored]
        first, second = (above * up + below * down for above, below in reals)
        return rounded((first * left + second * right) / self.output_scale, self.rounding, k.target)


@attrs.frozen
class LiteRtBilinear(Bilinear):
    """Blends the stored bytes: int8 in fixed point, and uint8 in float32."""

    def blend(self, k: Kernel, stored: Sequence[_Pair], rows: _Pair, columns: _Pair) -> Integers:
        taps = [(stored[x][y], rows[y], columns[x]) for x in range(2) for y in range(2)]
        if self.input.data_type is DataType.UINT8:
            terms = (value.real() * row.bits_as_real() * column.bits_as_real() for value, row, column in taps)
            return Integers.truncating(functools.reduce(operator.add, terms) + 0.5) - self.output.zero_point
        total = functools.reduce(operator.add, (value * (row * column) for value, row, column in taps))
        nudged = (total + (1 << (2 * FRACTION_BITS - 1))).less_one_if_below(total, 0)
        steps: Integers = (nudged >> 2 * FRACTION_BITS) - self.output.zero_point
        return steps


def _neighbours(k: Kernel, buffer: int, position: Index) -> tuple[list[Index], _Pair]:
    """Read the indices of a position's two neighbours, and their weights in every lane."""
    entries = [Elements(k.buffer(buffer), np.int32) + (position * 4 + 2 * n) for n in range(2)]
    return [each.load(1).first() for each in entries], [(each + 1).load(k.lanes, 1) for each in entries]
