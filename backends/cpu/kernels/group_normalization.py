"""Normalizes each group of channels of [batch, pixels, channels]. Instance normalization has a group for each channel.

    BlockSums         for item, for block of pixels:  add up each channel's values, and their squares
    GroupStatistics   for item, for group:            combine those sums into a mean and a deviation
    Standardize       for item, for block of pixels:  store (x - mean) / deviation through the epilogue

The variance is the mean square less the squared mean. So that the two do not cancel when the mean is far from zero, the
sums are in float64, and are of the distances from an origin that is one of the values: that of the item's first pixel.
"""

from collections.abc import Iterator

import attrs

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int, Vector
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.core import Dim, Shape

_BLOCK_PIXELS = 256
_DOUBLE_BYTES = 8


@attrs.frozen
class Items:
    """The input's sizes, and those of what the kernels hand to each other. The code depends only on the channels."""

    batch: Dim = attrs.field(eq=False)
    pixels: Dim = attrs.field(eq=False)
    channels: int

    def strip(self, target: Target) -> int:
        """How many channels are summed together."""
        return min(2 * target.lanes, 1 << (self.channels - 1).bit_length())

    def pitch(self, target: Target) -> int:
        """The channels, rounded up to whole strips."""
        return ceil_divide(self.channels, self.strip(target)) * self.strip(target)

    def sums_shape(self, target: Target) -> Shape:
        """For each block, in float64: a row of sums, and a row of sums of squares."""
        return self.batch, ceil_divide(self.pixels, _BLOCK_PIXELS), 2, self.pitch(target)

    @property
    def statistics_shape(self) -> Shape:
        """For each item: a row of means, one of what rounding took from those, and one of inverse deviations."""
        return self.batch, 3, self.channels


@attrs.frozen
class _ItemKernel(KernelSpec):
    items: Items

    @property
    def sizes(self) -> Shape:
        return self.items.batch, self.items.pixels

    @property
    def cost(self) -> Dim:
        return self.items.batch * self.items.pixels * self.items.channels * STREAMING_COST

    def _blocks(self, k: Kernel) -> Iterator[tuple[Index, Index, Index, Index]]:
        """Loop over this call's blocks: the number, the item, and the start and the end of the pixels in the batch."""
        batch, pixels = k.size(0), k.size(1)
        blocks = ceil_divide(pixels, _BLOCK_PIXELS)
        for task in k.tasks(batch * blocks):
            item, block = task.unravel((batch, blocks))
            start = item * pixels + block * _BLOCK_PIXELS
            yield task, item, start, (start + _BLOCK_PIXELS).minimum((item + 1) * pixels)

    def _sum_at(self, k: Kernel, buffer: int, block: Index, row: int, channel: Int) -> Bytes:
        return Bytes.of(k, buffer) + ((block * 2 + row) * self.items.pitch(k.target) + channel) * _DOUBLE_BYTES


@attrs.frozen
class BlockSums(_ItemKernel):
    """Sums each channel's distances from its origin, and their squares, by blocks. Buffers: the sums, the input."""

    def emit(self, k: Kernel) -> None:
        channels, strip = self.items.channels, self.items.strip(k.target)
        input = k.buffer(1).with_lanes(strip)
        for block, item, start, stop in self._blocks(k):
            for channel, count in k.tiles(channels, strip):
                origin = (input + item * k.size(1) * channels + channel).load(count).widened()
                total, squares = k.variable(origin.filled(0)), k.variable(origin.filled(0))
                for pixel in k.range(start, stop):
                    distance = (input + pixel * channels + channel).load(count).widened() - origin
                    total.value += distance
                    squares.value = distance.multiply_add(distance, squares.value)
                for row, each in enumerate((total, squares)):
                    self._sum_at(k, 0, block, row, channel).store(each.value.value)


@attrs.frozen
class GroupStatistics(_ItemKernel):
    """Gives each channel the statistics of its group. Buffers: the statistics, the input, the sums."""

    groups: int
    epsilon: float

    @property
    def cost(self) -> Dim:
        items = self.items
        return items.batch * ceil_divide(items.pixels, _BLOCK_PIXELS) * items.channels * STREAMING_COST**2

    def emit(self, k: Kernel) -> None:
        channels, members = self.items.channels, self.items.channels // self.groups
        for task in k.tasks(k.size(0) * self.groups):
            item, first = task // self.groups, task % self.groups * members
            mean, variance = self._moments(k, item, first, members)
            rounded = mean.narrowed()
            rows = rounded, (mean - rounded.widened()).narrowed(), (1 / (variance + self.epsilon).sqrt()).narrowed()
            for channel in k.range(first, first + members):
                for row, value in enumerate(rows):
                    (k.buffer(0).with_lanes(1) + (item * 3 + row) * channels + channel).store(value)

    def _moments(self, k: Kernel, item: Index, first: Index, members: int) -> tuple[Vector, Vector]:
        """The mean and the variance of `members` channels from `first` on, each as one float64."""
        pixels = k.size(1)
        origins = k.buffer(1).with_lanes(1) + item * pixels * self.items.channels
        origin = (origins + first).load().widened()
        total, squares = k.variable(origin.filled(0)), k.variable(origin.filled(0))
        blocks = ceil_divide(pixels, _BLOCK_PIXELS)
        for channel in k.range(first, first + members):
            sums = [k.variable(origin.filled(0)) for _ in range(2)]
            for block in k.range(item * blocks, (item + 1) * blocks):
                for row, each in enumerate(sums):
                    each.value += Vector(
                        origin.builder, self._sum_at(k, 2, block, row, channel).load(origin.value.type)
                    )
            # The channel's sums move from its own origin to the group's.
            shift = (origins + channel).load().widened() - origin
            moved = sums[0].value + shift * origin.converted(pixels)
            total.value += moved
            squares.value += sums[1].value + shift * (sums[0].value + moved)
        count = origin.converted(pixels * members)
        offset = total.value / count
        return origin + offset, (squares.value / count - offset * offset).maximum(0)


@attrs.frozen
class Standardize(_ItemKernel):
    """Applies the statistics. Buffers: the output, the input, the statistics, the epilogue's operands."""

    epilogue: Epilogue

    def emit(self, k: Kernel) -> None:
        channels = self.items.channels
        writer = ResultWriter(k, self.epilogue, channels, first=3)
        for _, item, start, stop in self._blocks(k):
            for pixel in k.range(start, stop):
                for channel, count in k.tiles(channels, k.lanes):
                    statistics = k.buffer(2) + item * (3 * channels) + channel
                    mean, rest, factor = ((statistics + row * channels).load(count) for row in range(3))
                    value = (k.buffer(1) + pixel * channels + channel).load(count)
                    writer.store([k.variable((value - mean - rest) * factor)], pixel, channel, count)
