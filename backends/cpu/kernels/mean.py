"""The mean over neighbouring axes, summed in float64 so that long sums do not drift."""

import attrs

from netwright.backends.cpu.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide


@attrs.frozen
class Mean(KernelSpec):
    """Buffers: the output [outer, inner], the input [outer, reduced, inner]."""

    outer: int
    reduced: int
    inner: int

    @property
    def cost(self) -> int:
        return self.outer * self.reduced * self.inner * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        (self._along_rows if self.inner == 1 else self._down_columns)(k)

    def _along_rows(self, k: Kernel) -> None:
        for row in k.tasks(self.outer):
            total = k.variable(k.vector(0).widened())
            for start, count in k.tiles(self.reduced, k.lanes):
                total.value += (k.buffer(1) + row * self.reduced + start).load(count).widened()
            (k.buffer(0) + row).store((total.value.lane_sum() / self.reduced).narrowed(), 1)

    def _down_columns(self, k: Kernel) -> None:
        width = k.target.registers // 4 * k.lanes
        strips = ceil_divide(self.inner, width)
        for task in k.tasks(self.outer * strips):
            matrix, strip = task.unravel((self.outer, strips))
            for length in k.tile_length(strip * width, self.inner, width):
                vectors = k.vectors(length)
                totals = [k.variable(k.vector(0).widened()) for _ in vectors]
                for row in k.range(0, self.reduced):
                    source = k.buffer(1) + (matrix * self.reduced + row) * self.inner + strip * width
                    for (offset, count), total in zip(vectors, totals, strict=True):
                        total.value += (source + offset).load(count).widened()
                output = k.buffer(0) + matrix * self.inner + strip * width
                for (offset, count), total in zip(vectors, totals, strict=True):
                    (output + offset).store((total.value / self.reduced).narrowed(), count)
