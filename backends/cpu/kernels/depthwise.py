"""Convolution of each channel with its own kernel."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright.backends.cpu.kernels.epilogue import Epilogue, Step
from netwright.backends.cpu.kernels.windows import Window
from netwright.backends.cpu.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.values import Int
from netwright.core import Array

_MOST_UNROLLED_TAPS = 5


def pack_taps(weights: Array) -> Array:
    """Weights [C, H, W, 1] as a row of channels for each tap, after a row of zeros that stands for padding."""
    return np.pad(weights.reshape(len(weights), -1).T, ((1, 0), (0, 0)))


@attrs.frozen
class Depthwise(KernelSpec):
    """Buffers: the output, the input, the packed weights, the epilogue's operands. A task is one output row."""

    window: Window
    steps: tuple[Step, ...]

    @property
    def cost(self) -> int:
        return self.window.pixels * self.window.channels * (self.window.taps + STREAMING_COST) * 2

    def emit(self, k: Kernel) -> None:
        window, channels = self.window, self.window.channels
        epilogue = Epilogue(k, self.steps, channels, first=3)
        for task in k.tasks(window.batch * window.y.count):
            image, row = task.unravel((window.batch, window.y.count))
            for column in k.range(0, window.x.count):
                for channel, length in k.tiles(channels, k.target.registers // 2 * k.lanes):
                    zeros, vectors = k.buffer(2) + channel, k.vectors(length)
                    sums = [k.variable(0) for _ in vectors]
                    for tap_y in k.range(0, window.y.taps):
                        y = window.y.start(row) + tap_y * window.y.dilation
                        for tap_x in _taps(k, window.x.taps):
                            x = window.x.start(column) + tap_x * window.x.dilation
                            is_inside = y.within(window.y.size) & x.within(window.x.size)
                            source = is_inside.select(k.buffer(1) + channel + window.offset(image, y, x), zeros)
                            weights = zeros + (tap_y * window.x.taps + tap_x + 1) * channels
                            for (offset, count), total in zip(vectors, sums, strict=True):
                                factor = (weights + offset).load(count)
                                total.value = (source + offset).load(count).multiply_add(factor, total.value)
                    epilogue.store(sums, task * window.x.count + column, channel, length)


def _taps(k: Kernel, count: int) -> Iterable[Int]:
    return range(count) if count <= _MOST_UNROLLED_TAPS else k.range(0, count)
