"""Convolves each channel with a window of its own. A vector holds neighbouring channels of one pixel.

for output row, for segment of it:               the tasks
    for tile of columns, for vector of channels:
        for tap_z, for tap_y, for input column under the tile:
            load it once, and add it times a tap to the sum of each column whose window holds it
        store the sums through the epilogue
"""

from collections.abc import Iterator

import attrs

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int, Mask, Pointer, Vector
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.window import Window
from netwright.core import Array, Dim

_MOST_UNROLLED_TAPS = 7
_MOST_COLUMNS = 8
_MOST_BORDER_TILES = 6  # each has code of its own


def pack_taps(weights: Array) -> Array:
    """Pack weights [C, ..., 1] as a row of channels for each tap."""
    return weights.reshape(len(weights), -1).T


@attrs.frozen
class Depthwise(KernelSpec):
    """The depthwise convolution. Buffers: the output, the input, the packed weights, the epilogue's operands."""

    window: Window
    epilogue: Epilogue

    @property
    def cost(self) -> Dim:
        return self.window.pixels * self.window.channels * (self.window.taps + STREAMING_COST)

    def emit(self, k: Kernel) -> None:
        window = self.window
        writer = ResultWriter(k, self.epilogue, window.channels, first=3)
        for line, segment in window.segments(k, window.channels):
            item, plane, row = window.locate(line)
            input = k.buffer(1) + window.offset(item * window.z.size, k.index(0), k.index(0))
            DepthwiseRow(k, window, row, input, k.buffer(2), plane=plane).emit(writer, line * window.x.count, segment)


@attrs.frozen
class DepthwiseRow:
    """Emits one output row of a depthwise convolution.

    Padding is multiplied like data, because an infinite weight makes NaN of it.
    """

    k: Kernel
    window: Window
    row: Index
    image: Pointer
    weights: Pointer
    ring: int | None = None
    """Given this, `image` holds only so many rows, each at its number modulo `ring`."""
    plane: Int = 0
    """The row's position along `z`, if `image` is a volume."""

    def emit(self, writer: ResultWriter, first_pixel: Index, segment: tuple[Index, Index] | None = None) -> None:
        """Compute the row, which is stored from `first_pixel` on, or only the columns of `segment`."""
        k, channels = self.k, self.window.channels
        count = min(channels, k.lanes)
        for column, length, known in self._tiles(segment):
            for start in k.range(0, channels, count):
                # A short last vector moves back, and computes some channels twice.
                channel = start.minimum(channels - count) if channels % count else start
                for offset, total in enumerate(self._sums(column, length, known, channel, count)):
                    writer.store([total], first_pixel + column + offset, channel, count)

    def _tiles(self, segment: tuple[Index, Index] | None) -> Iterator[tuple[Index, int, int | None]]:
        """Loop over the tiles: the column, the length, and a fixed column that meets the same padding.

        That last is None if the padding must be found at run time.
        """
        k, x = self.k, self.window.x
        most = max(1, min(_MOST_COLUMNS, k.target.registers - x.taps - 2))
        if segment or not x.is_fixed:
            left, right = segment or (k.index(0), k.index(x.count))
            yield from ((left + column, size, None) for column, size in k.tiles(right - left, most))
            return
        count, (first, end) = x.count, x.interior
        assert isinstance(count, int) and isinstance(first, int) and isinstance(end, int)
        length = ceil_divide(count, ceil_divide(count, most))
        plain = range(ceil_divide(first, length) * length, end - length + 1, length)
        borders = [start for start in range(0, count, length) if start not in plain]
        if x.taps > _MOST_UNROLLED_TAPS or len(borders) > _MOST_BORDER_TILES:
            yield from ((column, size, None) for column, size in k.tiles(count, length))
            return
        for start in sorted([*borders, *plain[:1]]):
            for column in k.range(start, (plain[-1] if start in plain else start) + 1, length):
                yield column, min(length, count - start), start

    def _sums(self, column: Index, length: int, known: int | None, channel: Index, count: int) -> list[Variable]:
        k, (z, y, x), channels = self.k, self.window.axes, self.window.channels
        sums = [k.variable(0) for _ in range(length)]
        for tap_row, at, has_data in self._input_rows():
            weights = self.weights + channel + tap_row * (x.taps * channels)
            with k.when(has_data):
                slot = at % self.ring if self.ring else at
                source = self.image + ((slot * x.size + x.start(column)) * channels + channel)
                if x.taps > _MOST_UNROLLED_TAPS:
                    self._add_tested(sums, source, weights, column, count)
                else:
                    self._add_unrolled(sums, source, weights, column if known is None else known, count)
            if y.padded_size != y.size or z.padded_size != z.size:
                with k.when(~has_data):
                    padding = k.variable(0)
                    for tap in k.range(0, x.taps):
                        padding.value = (weights + tap * channels).load(count).multiply_add(0, padding.value)
                    for total in sums:
                        total.value += padding.value
        return sums

    def _input_rows(self) -> Iterator[tuple[Index, Index, Mask]]:
        """Loop over the rows of taps: the number of each, the row of `image` that it meets, and whether that exists."""
        k, (z, y, _) = self.k, self.window.axes
        for tap_z in k.range(0, z.taps):
            plane = z.start(k.index(self.plane)) + tap_z * z.dilation
            for tap_y in k.range(0, y.taps):
                row = y.start(self.row) + tap_y * y.dilation
                yield tap_z * y.taps + tap_y, plane * y.size + row, plane.within(z.size) & row.within(y.size)

    def _add_unrolled(
        self, sums: list[Variable], source: Pointer, weights: Pointer, column: Index | int, count: int
    ) -> None:
        """Add one row of taps to the tile at `column`, or to one that meets the padding as it does."""
        x, channels = self.window.x, self.window.channels
        factors = [(weights + tap * channels).load(count) for tap in range(x.taps)]
        readers: dict[int, list[tuple[int, int]]] = {}
        for offset in range(len(sums)):
            for tap in range(x.taps):
                readers.setdefault(offset * x.stride + tap * x.dilation, []).append((offset, tap))
        values = [total.value for total in sums]
        for at in sorted(readers):
            value = self._load(source + at * channels, column, len(sums), at, count)
            for offset, tap in readers[at]:
                values[offset] = value.multiply_add(factors[tap], values[offset])
        for total, value in zip(sums, values, strict=True):
            total.value = value

    def _load(self, address: Pointer, column: Index | int, length: int, at: int, count: int) -> Vector:
        """Read input column `at` of those under a tile, or zeros if it lies in the padding."""
        k, x = self.k, self.window.x
        if isinstance(column, int):
            assert isinstance(x.before, int) and isinstance(x.size, int)
            return address.load(count) if 0 <= column * x.stride - x.before + at < x.size else k.vector(0)
        # Padding with a name is "same", which takes at most half a window on each side.
        before, after = (each if isinstance(each, int) else x.span(1) // 2 for each in (x.before, x.after))
        if before <= at < x.span(length) - after:
            return address.load(count)
        value = k.variable(0)
        with k.when((x.start(column) + at).within(x.size)):
            value.value = address.load(count)
        return value.value

    def _add_tested(self, sums: list[Variable], source: Pointer, weights: Pointer, column: Index, count: int) -> None:
        """Add one row of taps to a tile, testing at run time which of them lie in the padding."""
        k, x, channels = self.k, self.window.x, self.window.channels
        for tap in k.range(0, x.taps):
            factor = (weights + tap * channels).load(count)
            for offset, total in enumerate(sums):
                at = tap * x.dilation + offset * x.stride
                is_data = (x.start(column) + at).within(x.size)
                # In the padding, the load is of something readable, and is dropped.
                value = is_data.select(is_data.select(source + at * channels, weights).load(count), 0)
                total.value = value.multiply_add(factor, total.value)
