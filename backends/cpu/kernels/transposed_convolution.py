"""Computes a transposed convolution as an ordinary one for each phase of the output.

Output position `o` gets input `i` through tap `t` where `o + before = i * stride + t * dilation`. So columns that lie a
stride apart, a phase, meet the same taps, and make a tile.

    for band of phases and panels, for output row, for segment of it:     the tasks; a band's weights stay in the cache
        for panel and phase in the band, for tile of the phase's columns:
            for each tap that reaches them:  sums += input * panel[tap], with zeros beyond the image
            store the sums through the epilogue
"""

from collections.abc import Iterator

import attrs

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Pointer
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.register_tile import RowTile, accumulate
from netwright.backends.cpu.kernels.window import POINT, Axis, Window
from netwright.core import Dim

_SEGMENT_TILES = 16


@attrs.frozen
class TransposedConvolution(KernelSpec):
    """The transposed convolution, with any groups, strides and dilations.

    Buffers: the output, the input, the packed weights, a pixel of zeros, the epilogue's operands. An axis of `window`
    has the input's `size` and the output's `count`, and `before` is what the output loses at its start.
    """

    window: Window
    outputs: int
    groups: int
    epilogue: Epilogue

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel is a group of its own."""
        return self.groups == self.window.channels == self.outputs

    @property
    def panel_groups(self) -> int:
        """The groups that weights are packed in. Depthwise channels lie side by side, as those of a single group do."""
        return 1 if self.is_depthwise else self.groups

    @property
    def depth(self) -> int:
        """The number of products for each tap."""
        return self.window.channels // self.groups

    @property
    def cost(self) -> Dim:
        window = self.window
        taps = ceil_divide(window.taps, window.z.stride * window.y.stride * window.x.stride)
        return window.pixels * self.outputs * (taps * self.depth + STREAMING_COST)

    def tile(self, target: Target) -> RowTile:
        """The register tile for the columns of one phase."""
        x = self.window.x
        return RowTile.best(target, ceil_divide(x.count, x.stride), self.outputs // self.panel_groups)

    def emit(self, k: Kernel) -> None:
        window, x, tile = self.window, self.window.x, self.tile(k.target)
        outputs = self.outputs // self.panel_groups
        panels = ceil_divide(outputs, tile.width)
        parts = self.panel_groups * panels * x.stride  # each is one phase of one panel
        weight_bytes = self.panel_groups * panels * tile.width * window.taps * self.depth * 4
        bands = max(1, min(parts, ceil_divide(weight_bytes, k.target.cache_bytes // 3)))
        step, lines = tile.pixels * x.stride, window.rows
        segments = ceil_divide(x.count, _SEGMENT_TILES * step)
        writer = ResultWriter(k, self.epilogue, self.outputs, first=4)
        for task in k.tasks(bands * lines * segments):
            band, line, segment = task.unravel((bands, lines, segments))
            item, plane, row = window.locate(line)
            start = segment * (_SEGMENT_TILES * step)
            stop = (start + _SEGMENT_TILES * step).minimum(x.count)
            for part in k.range(band * parts // bands, (band + 1) * parts // bands):
                group, number, phase = part.unravel((self.panel_groups, panels, x.stride))
                within = number * tile.width
                panel = k.buffer(2) + part // x.stride * (tile.width * window.taps * self.depth)
                channel = within if self.is_depthwise else group * self.depth
                input = k.buffer(1) + window.offset(item * window.z.size, k.index(0), k.index(0)) + channel
                for length in k.tile_length(within, outputs, tile.width):
                    for column in k.range(start + phase, stop, step):
                        for fitted in tile.fitted(k, x.count, ceil_divide(stop - column, x.stride)):
                            pixel, first = line * x.count + column, group * outputs + within
                            sums = self._sums(k, fitted, input, panel, (plane, row, column), length)
                            for offset, totals in enumerate(sums):
                                with k.when(column + offset * x.stride < stop):
                                    writer.store(totals, pixel + offset * x.stride, first, length)

    def _sums(
        self,
        k: Kernel,
        tile: RowTile,
        input: Pointer,
        panel: Pointer,
        position: tuple[Index, Index, Index],
        length: int,
    ) -> list[list[Variable]]:
        (z, y, x), (plane, row, column), sums = self.window.axes, position, tile.zeros(k, length)
        for tap_z, source_z in _taps_in_data(k, z, plane):
            for tap_y, source_y in _taps_in_data(k, y, row):
                for tap_x, source_x in _taps(k, x, column):
                    corner = input + self.window.offset(source_z, source_y, source_x)
                    inputs = [
                        (source_x + offset).within(x.size).select(corner + offset * self.window.channels, k.buffer(3))
                        for offset in range(tile.pixels)
                    ]
                    weights = panel + ((tap_z * y.taps + tap_y) * x.taps + tap_x) * (self.depth * tile.width)
                    if self.is_depthwise:
                        _add_channelwise(k, sums, inputs, weights, length)
                    else:
                        accumulate(k, sums, inputs, weights, tile.width, self.depth)
        return sums


def _add_channelwise(k: Kernel, sums: list[list[Variable]], inputs: list[Pointer], taps: Pointer, length: int) -> None:
    for n, (offset, count) in enumerate(k.vectors(length)):
        factor = (taps + offset).load()
        for input, totals in zip(inputs, sums, strict=True):
            totals[n].value = (input + offset).load(count).multiply_add(factor, totals[n].value)


def _taps_in_data(k: Kernel, axis: Axis, position: Index) -> Iterator[tuple[Index, Index]]:
    """Loop over those of `_taps` whose input exists."""
    if axis == POINT:
        yield k.index(0), k.index(0)
        return
    for tap, source in _taps(k, axis, position):
        with k.when(source.within(axis.size)):
            yield tap, source


def _taps(k: Kernel, axis: Axis, position: Index) -> Iterator[tuple[Index, Index]]:
    """Loop over the taps that reach an output position, each with its input position, which may lie outside."""
    margin = axis.taps * axis.dilation  # whole strides, which keep the dividend from being negative
    shifted = position + (axis.before + margin * axis.stride)
    taps = k.range(shifted % axis.stride, axis.taps, axis.stride) if axis.dilation == 1 else k.range(0, axis.taps)
    for tap in taps:
        distance = shifted - tap * axis.dilation
        with k.when(distance % axis.stride < 1):
            yield tap, distance // axis.stride - margin
