"""Pooling, which visits only the taps that lie in the data."""

import math

import attrs

from netwright.backends.cpu.kernels.windows import Window
from netwright.backends.cpu.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.values import Index, Vector
from netwright.layers import PoolingAlgorithm


@attrs.frozen
class Pooling(KernelSpec):
    """Buffers: the output, the input. A task is one output row."""

    window: Window
    algorithm: PoolingAlgorithm
    count_padding: bool

    @property
    def cost(self) -> int:
        return self.window.pixels * self.window.channels * self.window.taps * STREAMING_COST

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
                output = k.buffer(0) + (task * x.count + column) * window.channels
                for channel, length in k.tiles(window.channels, k.target.registers // 2 * k.lanes):
                    vectors = k.vectors(length)
                    totals = [k.variable(-math.inf if self.algorithm is PoolingAlgorithm.MAX else 0) for _ in vectors]
                    for tap_y in k.range(top, bottom):
                        for tap_x in k.range(left, right):
                            at = y.start(row) + tap_y * y.dilation, x.start(column) + tap_x * x.dilation
                            source = k.buffer(1) + channel + window.offset(image, *at)
                            for (offset, count), total in zip(vectors, totals, strict=True):
                                total.value = self._fold(total.value, (source + offset).load(count))
                    for (offset, count), total in zip(vectors, totals, strict=True):
                        result = (seen > 0).select(self._result(k, total.value, divisor), 0)
                        (output + channel + offset).store(result, count)

    def _fold(self, total: Vector, value: Vector) -> Vector:
        if self.algorithm is PoolingAlgorithm.MAX:
            return total.maximum(value)
        return total + (value * value if self.algorithm is PoolingAlgorithm.L2 else value)

    def _result(self, k: Kernel, total: Vector, divisor: Index) -> Vector:
        if self.algorithm is PoolingAlgorithm.MAX:
            return total
        mean = total / k.vector(divisor)
        return mean.sqrt() if self.algorithm is PoolingAlgorithm.L2 else mean
