"""Convolution as a matrix product, of output pixels by output channels, that reads the image in place."""

import attrs
import numpy as np

from netwright.backends.cpu.kernels.epilogue import Epilogue, Step
from netwright.backends.cpu.kernels.windows import Window
from netwright.backends.cpu.language import Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.target import Target
from netwright.backends.cpu.values import Index, Pointer
from netwright.core import Array

_MOST_ROWS = 8  # each takes an address register
_BUSY_SUMS = 10  # independent sums that hide the latency of a multiply-add
_UNROLL = 4
_PREFETCH_LINES = 32


@attrs.frozen
class PanelPacking:
    """Weights [O, ...] as [group, panel, tap and input channel, `width` output channels], filled up with zeros."""

    groups: int
    width: int

    def __call__(self, weights: Array) -> Array:
        outputs, depth = len(weights) // self.groups, weights[0].size
        filled = np.zeros((self.groups, ceil_divide(outputs, self.width) * self.width, depth), np.float32)
        filled[:, :outputs] = weights.reshape(self.groups, outputs, depth)
        return filled.reshape(self.groups, filled.shape[1] // self.width, self.width, depth).swapaxes(2, 3)


@attrs.frozen
class Convolution(KernelSpec):
    """Buffers: the output, the input with its padding, the packed weights, the epilogue's operands.

    A tile of pixels by one panel of output channels stays in registers. A task is one tile of pixels by as
    many panels as stay in the cache, and the next task takes the next pixels.
    """

    window: Window
    outputs: int
    groups: int
    steps: tuple[Step, ...]

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return self.window.taps * self.window.channels // self.groups

    @property
    def cost(self) -> int:
        return max(self.window.pixels, _MOST_ROWS) * self.outputs * self.depth

    def packing(self, target: Target) -> PanelPacking:
        vectors = 4 if target.registers >= 32 or self.window.pixels <= 2 else 2
        return PanelPacking(
            self.groups, min(vectors, ceil_divide(self.outputs // self.groups, target.lanes)) * target.lanes
        )

    def _rows(self, target: Target, vectors: int) -> int:
        """The height of a tile. Beside the sums, registers hold a row of weights and one input."""
        most = max(1, min(_MOST_ROWS, (target.registers - vectors - 1) // vectors, self.window.pixels))
        return min(
            range(most, 0, -1),
            key=lambda rows: ceil_divide(self.window.pixels, rows) * (max(rows * vectors, _BUSY_SUMS) + 1),
        )

    def emit(self, k: Kernel) -> None:
        width, pixels, group_outputs = self.packing(k.target).width, self.window.pixels, self.outputs // self.groups
        rows, group_panels = self._rows(k.target, width // k.lanes), ceil_divide(group_outputs, width)
        tiles, panels = ceil_divide(pixels, rows), self.groups * group_panels
        bands = ceil_divide(panels, max(1, k.target.cache_bytes // 3 // max(1, self.depth * width * 4)))
        epilogue = Epilogue(k, self.steps, self.outputs, first=3)
        for task in k.tasks(bands * tiles):
            band, tile = task.unravel((bands, tiles))
            # A last tile that is short computes the last pixel more than once.
            tile_pixels = [tile * rows + row for row in range(rows)]
            if pixels % rows:
                tile_pixels = [pixel.minimum(pixels - 1) for pixel in tile_pixels]
            corners = [k.buffer(1) + self._corner(pixel) for pixel in tile_pixels]
            for panel in k.range(band * panels // bands, (band + 1) * panels // bands):
                group, within = panel.unravel((self.groups, group_panels)) if self.groups > 1 else (k.index(0), panel)
                inputs = [corner + group * (self.window.channels // self.groups) for corner in corners]
                channel = group * group_outputs + within * width
                weights = k.buffer(2) + panel * (self.depth * width)
                # Each tile fetches its share of the next band, whose first tile would otherwise wait for memory.
                share = ceil_divide(width, tiles)
                upcoming = weights + (panels // bands * width + tile * share) * self.depth, share
                for length in k.tile_length(within * width, group_outputs, width):
                    sums = self._products(k, inputs, weights, ceil_divide(length, k.lanes), upcoming)
                    for pixel, row in zip(tile_pixels, sums, strict=True):
                        epilogue.store(row, pixel, channel, length)

    def _corner(self, pixel: Index) -> Index:
        """Where an output pixel's window starts in the padded input."""
        window = self.window
        _, height, width, channels = window.padded_shape
        if (height, width) == (window.y.count, window.x.count) and window.y.stride == window.x.stride == 1:
            return pixel * channels
        image, y, x = pixel.unravel(window.output_shape)
        return ((image * height + y * window.y.stride) * width + x * window.x.stride) * channels

    def _products(
        self, k: Kernel, inputs: list[Pointer], panel: Pointer, vectors: int, upcoming: tuple[Pointer, int]
    ) -> list[list[Variable]]:
        """A tile's sums. `upcoming` is where to prefetch, and how many elements for each product."""
        y, x, channels = self.window.y, self.window.x, self.window.channels
        width, line = self.packing(k.target).width, k.target.line_bytes // 4
        # Where the taps of a row lie side by side in memory, they are one run.
        runs, run = (1, x.taps * channels) if x.dilation == self.groups == 1 else (x.taps, channels // self.groups)
        sums = [[k.variable(0) for _ in range(vectors)] for _ in inputs]
        for tap_y in k.range(0, y.taps):
            for tap_x in k.range(0, runs):
                tap = (tap_y * (y.dilation * x.padded_size) + tap_x * x.dilation) * channels
                sources, done = [each + tap for each in inputs], (tap_y * runs + tap_x) * run
                for start, length in k.tiles(run, _UNROLL):
                    here, values = panel + (done + start) * width, [source + start for source in sources]
                    (upcoming[0] + (done + start) * upcoming[1]).prefetch()
                    for ahead in range(0, length * width, line):
                        (here + (_PREFETCH_LINES * line + ahead)).prefetch()
                    for step in range(length):
                        factors = [(here + (step * width + n * k.lanes)).load() for n in range(vectors)]
                        for source, row in zip(values, sums, strict=True):
                            value = (source + step).load(stride=0)
                            for factor, total in zip(factors, row, strict=True):
                                total.value = value.multiply_add(factor, total.value)
        return sums
