"""Computes a convolution as a matrix product, of output pixels by output channels, that reads the image in place.

for band of panels, for tile of pixels:          the tasks; a band's weights stay in the cache
    for panel in the band:
        for tap_z, for tap_y, for run of neighbouring taps, for element of the run:
            sums[pixel, channel] += input[pixel's window, element] * panel[element, channel]
        store the sums through the epilogue

With so few output channels that a panel would be mostly empty, vectors run along the runs instead.
"""

import math
from collections.abc import Iterator

import attrs
import numpy as np

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Pointer, Vector
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.register_tile import MOST_ROWS, MOST_VECTORS, accumulate, tile_rows, tile_time
from netwright.backends.cpu.kernels.window import Window
from netwright.core import Array, DataType, Dim, dims

_NARROW_PANEL_PENALTY = 1.05  # a narrower last panel doubles the code to compile
_PREFETCH_FLOATS = 512
_LEAST_PREFETCHED_DEPTH = 256  # shallower panels are read from the cache
_SEGMENT_TILES = 8
_MOST_OVERLAP = 0.04
# In multiply-adds of vectors: a load that may straddle cache lines, and one round of adding a vector's lanes.
_LOAD_TIME, _FOLD_TIME = 2, 2


@attrs.frozen
class PanelPacking:
    """Packs weights [O, ...] as [group, panel, tap and input channel, `width` output channels], padded with zeros."""

    groups: int
    width: int
    data_type: DataType = DataType.FLOAT32

    def __call__(self, weights: Array) -> Array:
        # The inner axes stay apart: merging those of a transposed view would copy it once more.
        outputs, inner = len(weights) // self.groups, weights.shape[1:]
        filled = weights.reshape(self.groups, outputs, *inner).astype(self.data_type.numpy, copy=False)
        if outputs % self.width:
            filled = np.pad(filled, [(0, 0), (0, -outputs % self.width), *[(0, 0)] * len(inner)])
        return np.moveaxis(filled.reshape(self.groups, filled.shape[1] // self.width, self.width, *inner), 2, -1)


@attrs.frozen
class Convolution(KernelSpec):
    """The direct convolution, with any groups, strides and dilations.

    Buffers: the output, the input with its padding, the packed weights, the epilogue's operands.
    """

    window: Window
    outputs: int
    groups: int
    epilogue: Epilogue

    @property
    def depth(self) -> int:
        """The number of products in each sum."""
        return self.window.taps * self.window.channels // self.groups

    @property
    def cost(self) -> Dim:
        return dims.maximum(self.window.pixels, MOST_ROWS) * self.outputs * self.depth

    @property
    def _fitted_pixels(self) -> int:
        """The number of pixels that tiles are fitted to. If it varies, no height divides it better than another."""
        pixels = self.window.pixels
        return pixels if isinstance(pixels, int) else math.factorial(MOST_ROWS)

    def packing(self, target: Target) -> PanelPacking:
        """How the weights must be packed: in the panels whose width gives the least time on this target."""
        pixels, needed = self._fitted_pixels, ceil_divide(self.outputs // self.groups, target.lanes)

        def time(vectors: int) -> float:
            rows = tile_rows(target, pixels, vectors)
            panels = [min(vectors, needed - start) for start in range(0, needed, vectors)]
            penalty = _NARROW_PANEL_PENALTY if needed % vectors else 1
            return penalty * ceil_divide(pixels, rows) * sum(tile_time(rows, panel) for panel in panels)

        return PanelPacking(self.groups, min(range(1, min(MOST_VECTORS, needed) + 1), key=time) * target.lanes)

    def emit(self, k: Kernel) -> None:
        width, group_outputs = self.packing(k.target).width, self.outputs // self.groups
        rows, group_panels = (
            tile_rows(k.target, self._fitted_pixels, width // k.lanes),
            ceil_divide(group_outputs, width),
        )
        tiles, panels = ceil_divide(self.window.typical_pixels, rows), self.groups * group_panels
        bands = ceil_divide(panels, max(1, k.target.cache_bytes // 3 // max(1, self.depth * width * 4)))
        writer = ResultWriter(k, self.epilogue, self.outputs, first=3)
        for band, tile_pixels, corners in self._tiles(k, bands, rows):
            first = band * panels // bands
            next_input, pace = self._unread_input(k, tile_pixels[0] + rows, rows, self.depth * (panels // bands))
            for panel in k.range(first, (band + 1) * panels // bands):
                group, within = panel.unravel((self.groups, group_panels)) if self.groups > 1 else (k.index(0), panel)
                inputs = [corner + group * (self.window.channels // self.groups) for corner in corners]
                channel = group * group_outputs + within * width
                weights = k.buffer(2) + panel * (self.depth * width)
                streams = [(weights + _PREFETCH_FLOATS, width)] if self.depth >= _LEAST_PREFETCHED_DEPTH else []
                if self.window.channels * 4 > k.target.line_bytes:  # the processor keeps up with narrower pixels
                    streams.append((next_input + (panel - first) * (pace * self.depth), pace))
                if bands > 1:
                    # Each tile fetches its share of the next band, whose first tile would otherwise wait for memory.
                    tile, share = tile_pixels[0] // rows, ceil_divide(width, tiles)
                    streams.append((weights + (panels // bands * width + tile * share) * self.depth, share))
                for length in k.tile_length(within * width, group_outputs, width):
                    for pixel in tile_pixels:
                        writer.prefetch(pixel, channel, length)
                    sums = self._products(k, inputs, weights, ceil_divide(length, k.lanes), streams)
                    for pixel, row in zip(tile_pixels, sums, strict=True):
                        writer.store(row, pixel, channel, length)

    def _tiles(self, k: Kernel, bands: int, rows: int) -> Iterator[tuple[Index, list[Index], list[Pointer]]]:
        """Loop over this call's tiles: the band, the pixels, and where their windows start."""
        pixels, x = self.window.pixels, self.window.x
        if self._is_flat or not isinstance(x.count, int) or not _tiles_a_line(x.count, rows):
            tiles = ceil_divide(pixels, rows)
            for task in k.tasks(bands * tiles):
                band, tile = task.unravel((bands, tiles))
                # A last tile that is short computes the last pixel more than once.
                members = [tile * rows + row for row in range(rows)]
                if pixels % rows != 0:
                    members = [pixel.minimum(pixels - 1) for pixel in members]
                yield band, members, [k.buffer(1) + self._corner(pixel) for pixel in members]
            return
        across = ceil_divide(x.count, rows)
        # Tiles that keep to one line of the image need one address. The last overlaps the one before, in its task.
        lines, segments = self.window.rows, max(1, across // _SEGMENT_TILES)
        step = x.stride * self.window.channels
        for task in k.tasks(bands * lines * segments):
            band, line, segment = task.unravel((bands, lines, segments))
            origin = k.buffer(1) + self._corner(line * x.count)
            for tile in k.range(segment * across // segments, (segment + 1) * across // segments):
                start = (tile * rows).minimum(x.count - rows)
                pixel, corner = line * x.count + start, origin + start * step
                yield band, [pixel + row for row in range(rows)], [corner + row * step for row in range(rows)]

    @property
    def _is_flat(self) -> bool:
        """Whether the windows start at every pixel of the input, in order."""
        return all(axis.padded_size == axis.count and axis.stride == 1 for axis in self.window.axes)

    def _corner(self, pixel: Index) -> Index:
        """Where an output pixel's window starts in the padded input."""
        window = self.window
        _, height, width, channels = window.padded_shape
        if self._is_flat:
            return pixel * channels
        item, z, y, x = pixel.unravel((window.batch, *(axis.count for axis in window.axes)))
        plane = item * window.z.padded_size + z * window.z.stride
        return ((plane * height + y * window.y.stride) * width + x * window.x.stride) * channels

    def _unread_input(self, k: Kernel, pixel: Index, rows: int, steps: int) -> tuple[Pointer, int]:
        """The last line of input under the tile at `pixel`, and how much of it to prefetch in each of `steps`."""
        (z, y, x), channels = self.window.axes, self.window.channels
        below = (z.span(1) - 1) * y.padded_size + y.span(1) - 1
        line = k.buffer(1) + self._corner(pixel) + below * x.padded_size * channels
        return line, min(ceil_divide(rows * x.stride * channels, max(1, steps)), k.target.line_bytes // 4)

    def _products(
        self, k: Kernel, inputs: list[Pointer], panel: Pointer, vectors: int, streams: list[tuple[Pointer, int]]
    ) -> list[list[Variable]]:
        """Emit the loops that give a tile's sums. `streams` are prefetched meanwhile."""
        width, (_, run) = self.packing(k.target).width, self.window.runs(self.groups)
        sums = [[k.variable(0) for _ in range(vectors)] for _ in inputs]
        for tap, done in self._runs(k):
            ahead = [(stream + done * pace, pace) for stream, pace in streams]
            accumulate(k, sums, [each + tap for each in inputs], panel + done * width, width, run, ahead)
        return sums

    def _runs(self, k: Kernel) -> Iterator[tuple[Index, Index]]:
        """Loop over a window's runs: how far each lies from the window's start, and how many products precede it."""
        (z, y, x), (runs, run) = self.window.axes, self.window.runs(self.groups)
        for tap_z in k.range(0, z.taps):
            for tap_y in k.range(0, y.taps):
                line = tap_z * (z.dilation * y.padded_size) + tap_y * y.dilation
                for tap_x in k.range(0, runs):
                    tap = (line * x.padded_size + tap_x * x.dilation) * self.window.channels
                    yield tap, ((tap_z * y.taps + tap_y) * runs + tap_x) * run


@attrs.frozen
class NarrowConvolution(Convolution):
    """The direct convolution to a few channels, as in a network's last layer. Each sum is a dot product."""

    @staticmethod
    def instead_of(plain: Convolution, target: Target) -> "NarrowConvolution | None":
        """The kernel for the same layer, if it should be faster."""
        if plain.groups > 1 or not 0 < plain.outputs <= min(MOST_VECTORS, target.lanes // 2):
            return None
        narrow = NarrowConvolution(plain.window, plain.outputs, 1, plain.epilogue)
        plain_time = plain.window.typical_pixels * plain.depth * tile_time(MOST_ROWS, 1) / MOST_ROWS
        return narrow if narrow.time(target) < plain_time else None

    def packing(self, target: Target) -> PanelPacking:
        """Each output channel's weights lie together."""
        return PanelPacking(1, 1)

    def time(self, target: Target) -> float:
        """Estimate the kernel's time, in multiply-adds of vectors."""
        window, rows = self.window, tile_rows(target, self._fitted_pixels, self.outputs)
        runs, run = window.runs(1)
        steps = window.z.taps * window.y.taps * runs * ceil_divide(run, target.lanes)
        step = max(tile_time(rows, self.outputs), (rows + self.outputs) * _LOAD_TIME)
        return window.typical_pixels * (steps * step / rows + self.outputs * _FOLD_TIME * math.log2(target.lanes))

    def emit(self, k: Kernel) -> None:
        writer, (_, run) = ResultWriter(k, self.epilogue, self.outputs, first=3), self.window.runs(1)
        for _, pixels, corners in self._tiles(k, 1, tile_rows(k.target, self._fitted_pixels, self.outputs)):
            sums = [[k.variable(0) for _ in range(self.outputs)] for _ in pixels]
            for tap, done in self._runs(k):
                for at, count in k.tiles(run, k.lanes):
                    factors = [(k.buffer(2) + done + at + n * self.depth).load(count) for n in range(self.outputs)]
                    for corner, totals in zip(corners, sums, strict=True):
                        value = (corner + tap + at).load(count)
                        for factor, total in zip(factors, totals, strict=True):
                            total.value = value.multiply_add(factor, total.value)
            for pixel, totals in zip(pixels, sums, strict=True):
                result, *others = (total.value.lane_fold(Vector.__add__) for total in totals)
                for lane, other in enumerate(others):
                    result = (result.lane_numbers() > lane).select(other, result)
                writer.store([k.variable(result)], pixel, k.index(0), self.outputs)


def _tiles_a_line(pixels: int, rows: int) -> bool:
    """Whether tiles of `rows` cover a line of the image with little overlap."""
    return rows <= pixels and ceil_divide(pixels, rows) * rows <= pixels * (1 + _MOST_OVERLAP)
