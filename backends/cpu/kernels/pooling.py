"""Pools windows of floats, visiting only the taps that lie in the data.

for output row, for segment of it:               the tasks
    for column, first those whose windows meet no padding, for a few vectors of channels:
        for tap_z, for tap_y, for tap_x:  fold the pixel into the totals
"""

import math

import attrs

from netwright.backends.common.accumulation import is_long_sum
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Int, Pointer, Vector
from netwright.backends.cpu.kernels.window import POINT, Axis, Window
from netwright.core import Dim
from netwright.layers import PoolingAlgorithm

_MOST_UNROLLED_TAPS = 4

Taps = tuple[Index, Index]
"""The first tap that lies in the data along one axis, and the one after the last."""


@attrs.frozen
class Pooling(KernelSpec):
    """Takes the maximum, the mean or the root mean square of each window. Buffers: the output, the input."""

    window: Window
    """Its path over a single channel."""
    channels: Dim
    algorithm: PoolingAlgorithm
    count_padding: bool

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.channels * self.window.taps * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        window, (z, y, x) = self.window, self.window.axes
        for line, segment in window.segments(k, self.channels):
            item, plane, row = window.locate(line)
            (planes, depth), (rows, height) = self._taps(z, plane), self._taps(y, row)
            input = (
                k.buffer(1) + window.offset(item * z.size + z.start(plane), y.start(row), k.index(0)) * self.channels
            )
            output = k.buffer(0) + line * (x.count * self.channels)
            start, stop = segment or (0, x.count)
            first, inside = self._unrolled(segment)
            for column in k.range(first, first + inside):
                self._pool(k, output, input, column, (planes, rows, None), depth * height * x.taps)
            for border in k.range(start, stop - inside):
                column = (border < first).select(border, border + inside)
                columns, width = self._taps(x, column)
                self._pool(k, output, input, column, (planes, rows, columns), depth * height * width)

    def _taps(self, axis: Axis, position: Index) -> tuple[Taps, Index]:
        """The taps at a position that lie in the data, and how many an average counts."""
        first, end = axis.taps_below(position, 0), axis.taps_below(position, axis.size)
        return (first, end), axis.taps_below(position, axis.size + axis.after) if self.count_padding else end - first

    def _unrolled(self, segment: tuple[Index, Index] | None) -> tuple[Int, Int]:
        """The first of a task's columns whose taps are unrolled, since all lie in the data, and how many those are."""
        first, end = self.window.x.interior
        if self.window.x.taps > _MOST_UNROLLED_TAPS:
            return 0, 0
        if segment is None:
            return first, end - first
        start, stop = segment[0].maximum(first), segment[1].minimum(end)
        return start, (stop - start).maximum(0)

    def _pool(
        self,
        k: Kernel,
        output: Pointer,
        input: Pointer,
        column: Index,
        taps: tuple[Taps, Taps, Taps | None],
        size: Index,
    ) -> None:
        """Emit one pixel of a row, whose divisor is `size`.

        `taps` are along each axis. Without the last, every tap along the row lies in the data.
        """
        (z, y, x), (planes, rows, columns), channels = self.window.axes, taps, self.channels
        has_data = rows[0] < rows[1]
        for first, end in filter(None, (planes, columns)):
            has_data &= first < end
        corner = input + x.start(column) * channels
        # A window that sees only padding gives zero.
        start = has_data.select(k.vector(-math.inf), 0) if self.algorithm is PoolingAlgorithm.MAX else k.vector(0)
        for channel, length in k.tiles(channels, k.target.registers // 4 * k.lanes):
            vectors = k.vectors(length)
            totals = [k.variable(self._term(start)) for _ in vectors]
            for tap_z in k.range(*planes) if z != POINT else range(1):
                for tap_y in k.range(*rows):
                    line = corner + channel + (tap_z * (z.dilation * y.size) + tap_y * y.dilation) * (x.size * channels)
                    for tap_x in k.range(*columns) if columns else range(x.taps):
                        source = line + tap_x * x.dilation * channels
                        for (offset, count), total in zip(vectors, totals, strict=True):
                            total.value = self._fold(total.value, self._term((source + offset).load(count)))
            for (offset, count), total in zip(vectors, totals, strict=True):
                (output + column * channels + channel + offset).store(self._result(total.value, size), count)

    @property
    def _is_wide(self) -> bool:
        return self.algorithm is not PoolingAlgorithm.MAX and is_long_sum(self.window.taps)

    def _term(self, value: Vector) -> Vector:
        return value.widened() if self._is_wide else value

    def _fold(self, total: Vector, value: Vector) -> Vector:
        if self.algorithm is PoolingAlgorithm.MAX:
            return total.maximum(value)
        return total + (value * value if self.algorithm is PoolingAlgorithm.L2 else value)

    def _result(self, total: Vector, divisor: Index) -> Vector:
        if self.algorithm is PoolingAlgorithm.MAX:
            return total
        mean = total / total.converted(divisor.maximum(1))
        result = mean.sqrt() if self.algorithm is PoolingAlgorithm.L2 else mean
        return result.narrowed() if self._is_wide else result
