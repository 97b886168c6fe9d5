"""Computes 3x3 and 5x5 convolutions by Winograd's method, with as little as a quarter of the multiplications.

The output is cut into tiles of `side` by `side` pixels, which lie a dilation apart. A tile's input `d` and the weights
`g` are transformed to squares of `side + taps - 1` cells, in which convolving is multiplying cell by cell:

    tile = At @ (sum over input channels of (G @ g @ Gt) * (Bt @ d @ B)) @ A

    for block of tiles, for band of panels:          the tasks
        for tile in the block:  transform its input into scratch memory, and check it for outliers
        for panel in the band:
            for cell:  products[cell] = inputs[cell] @ weights[panel, cell], of tiles by output channels
            for tile:  transform its products back, or compute it directly if it has an outlier; store it

A volume is computed plane by plane. The input planes under the window are stacked, and count as further channels.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import attrs

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, Variable, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Int, Pointer
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.register_tile import accumulate, most_rows, tile_heights, tile_rows, tile_time
from netwright.backends.cpu.kernels.window import POINT, Axis, Window
from netwright.backends.cpu.kernels.winograd.outliers import DirectTile, OutlierCheck
from netwright.backends.cpu.kernels.winograd.transforms import (
    TILE_SIDES,
    WinogradPacking,
    transform_inputs,
    transform_products,
)
from netwright.core import Array, Dim, Shape, dims

# Times are counted in multiply-adds of vectors, of which a core does two in a cycle.
_WEIGHT_TIME = 1.6  # to bring one weight from main memory
_CELL_TIME = 8  # to transform one vector of a tile, either way
_COPY_TIME = 4  # to copy one vector of a tile into a stack of planes
_MARGIN = 1.15  # what Winograd must gain, to be worth its memory and its rounding
_LEAST_BLOCK, _MOST_BLOCK = 18, 24  # tiles that share one pass over the weights
_PREFETCH_FLOATS = 1024


def stack_planes(weights: Array) -> Array:
    """Rearrange weights [O, D, H, W, I] as those of an image whose channels are [D, I]."""
    outputs, planes, height, width, inputs = weights.shape
    return weights.transpose(0, 2, 3, 1, 4).reshape(outputs, height, width, planes * inputs)


@attrs.frozen
class Winograd(KernelSpec):
    """The convolution by Winograd's method, for one group and a stride of 1 within a plane.

    Buffers: the output, the input without padding, the packed weights, their `channel_scales`, the first of the
    weights as the layer or `stack_planes` has them, the epilogue's operands.
    """

    window: Window
    outputs: int
    epilogue: Epilogue
    side: int
    vectors: int
    """The width of a panel, in vectors."""
    threads: int = 1
    weight_strides: tuple[int, ...] = attrs.field(default=(), eq=False)
    """Of the layer's own weights, in elements."""

    @staticmethod
    def fastest(window: Window, outputs: int, epilogue: Epilogue, target: Target, threads: int) -> "Winograd | None":
        """The best kernel for an ungrouped convolution, or None if none should beat the direct one."""
        y, x = window.y, window.x
        if not (window.channels and y.taps == x.taps and y.taps in TILE_SIDES and y.stride == x.stride == 1):
            return None
        widths = range(4 if target.registers >= 32 else 3, 0, -1)
        candidates = [
            Winograd(window, outputs, epilogue, side, vectors) for side in TILE_SIDES[x.taps] for vectors in widths
        ]
        best = min(candidates, key=lambda each: each.time(target))
        direct_step = max(window.typical_pixels * ceil_divide(outputs, target.lanes), outputs * _WEIGHT_TIME)
        if best.time(target) * _MARGIN > window.taps * window.channels * direct_step:
            return None
        return attrs.evolve(best, threads=threads)

    @property
    def sizes(self) -> Shape:
        return self.weight_strides

    @property
    def cost(self) -> Dim:
        return self._tiles * self._span**2 * self._depth * self.outputs

    def packing(self, target: Target) -> WinogradPacking:
        """How the weights must be transformed and packed."""
        return WinogradPacking(self.side, self.vectors * target.lanes)

    @property
    def _depth(self) -> int:
        """The channels of a pixel of a tile's input."""
        return self.window.z.taps * self.window.channels

    @property
    def _span(self) -> int:
        """The side of a tile's input, and of its transform."""
        return self.side + self.window.x.taps - 1

    @property
    def _grid(self) -> Shape:
        y, x = self.window.y, self.window.x
        return self.window.output_shape[0], self._tiles_along(y, y.count), self._tiles_along(x, x.count)

    def _tiles_along(self, axis: Axis, count: Dim) -> Any:
        if axis.dilation == 1:
            return ceil_divide(count, self.side)
        period = self.side * axis.dilation
        return count // period * axis.dilation + dims.minimum(count % period, axis.dilation)

    @property
    def _tiles(self) -> Dim:
        return dims.product(self._grid)

    @property
    def _typical_tiles(self) -> int:
        batch, height, width = self.window.typical_shape
        tiles: int = batch * self._tiles_along(self.window.y, height) * self._tiles_along(self.window.x, width)
        return tiles

    def _panels(self, target: Target) -> int:
        return ceil_divide(self.outputs, self.vectors * target.lanes)

    def _heights(self, target: Target) -> list[int]:
        """The heights of the register tiles. If the number of tiles varies, lower ones take the remainder."""
        if isinstance(self._tiles, int):
            return [tile_rows(target, self._tiles, self.vectors)]
        rows = most_rows(target, self.vectors)
        return sorted({ceil_divide(rows * third, 3) for third in (1, 2, 3)}, reverse=True)

    def _blocks(self, k: Kernel, rows: int) -> tuple[Int, int]:
        """The number of tiles in a task, and the most that this can be: whole register tiles, evenly spread."""
        floats = self._span**2 * (self._depth + self.vectors * k.lanes)
        wanted = min(_MOST_BLOCK, max(_LEAST_BLOCK, k.target.cache_bytes // 2 // (4 * floats)))
        if isinstance(self._tiles, int):
            block = ceil_divide(self._tiles, max(1, round(self._tiles / wanted)) * rows) * rows
            return block, block
        tiles = k.index(self._tiles)
        blocks = ((tiles + wanted // 2) // wanted).maximum(1)
        return ceil_divide(tiles, blocks * rows) * rows, ceil_divide(wanted * 3 // 2 + 1, rows) * rows

    def _bands(self, k: Kernel, blocks: Index) -> Int:
        """Into how many parts the panels are divided. Each repeats the transform of the input."""
        if self.threads == 1:
            return 1
        # With few blocks, only a multiple of the threads keeps them all busy to the end.
        bands = k.index(self.threads)
        for fewer in (each for each in reversed(range(1, self.threads)) if self.threads % each == 0):
            bands = (blocks * fewer % self.threads < 1).select(k.index(fewer), bands)
        return bands.minimum(self._panels(k.target)).minimum(ceil_divide(k.index(2 * self.threads), blocks))

    def time(self, target: Target) -> float:
        """Estimate the kernel's time, in multiply-adds of vectors."""
        tiles, channels, lanes = self._typical_tiles, self._depth, target.lanes
        rows = tile_rows(target, tiles, self.vectors)
        products = ceil_divide(tiles, rows) * tile_time(rows, self.vectors)
        fetching = self.vectors * lanes * _WEIGHT_TIME
        # Fetching and computing overlap, though not perfectly.
        step = max(products, fetching) + min(products, fetching) / 4
        transforms = tiles * (ceil_divide(channels, lanes) + ceil_divide(self.outputs, lanes)) * _CELL_TIME
        z = self.window.z
        stacking = 0 if z == POINT else tiles * z.taps * ceil_divide(self.window.channels, lanes) * _COPY_TIME
        return self._span**2 * (self._panels(target) * channels * step + transforms + stacking)

    def emit(self, k: Kernel) -> None:
        cells, width, line = self._span**2, self.vectors * k.lanes, k.target.line_bytes // 4
        heights, panels, channels = self._heights(k.target), self._panels(k.target), self._depth
        rows, tiles = heights[0], k.index(self._tiles)
        block, largest_block = self._blocks(k, rows)
        blocks = ceil_divide(tiles, block)
        bands = self._bands(k, blocks)
        pitch = ceil_divide(channels, k.lanes) * k.lanes
        # Planes are an odd number of lines apart, so that a tile's cells fall in different sets of the cache.
        input_plane, product_plane = ((ceil_divide(largest_block * size, line) | 1) * line for size in (pitch, width))
        inputs, products = k.scratch(cells * input_plane), k.scratch(cells * product_plane)
        patch, halfway = k.scratch(cells * channels), k.scratch(cells * k.lanes)
        writer = ResultWriter(k, self.epilogue, self.outputs, first=5)
        check = OutlierCheck(k, k.buffer(3), channels, self.side, self.window.x.taps, largest_block)
        direct = DirectTile(k, k.buffer(4), self.outputs, channels, self.side, self.window.x.taps, width)

        def sums_of_row(n: Index, column: Index, y: Index) -> list[Variable]:
            half = halfway + y * (self._span * k.lanes)
            values = transform_products([(half + x * k.lanes).load() for x in range(self._span)], self.side)
            totals = [k.variable(value) for value in check.masked(values, n, y)]
            with k.when(check.has_outlier(n)):
                for total, value in zip(totals, direct.sums(y, column), strict=True):
                    total.value = value
            return totals

        def multiply(cell: Index, panel: Index, count: Index) -> None:
            weights = k.buffer(2) + (panel * cells + cell) * (channels * width)
            # Each register tile fetches its share of the next cell's weights, and the next tile's inputs.
            share = ceil_divide(width * rows, min(largest_block, ceil_divide(self._typical_tiles, rows) * rows))
            upcoming = weights + max(channels * width, _PREFETCH_FLOATS)
            for tile in k.range(0, ceil_divide(count, rows)):
                left = inputs + (cell * input_plane + tile * (rows * pitch))
                result = products + (cell * product_plane + tile * (rows * width))
                streams = [(upcoming + tile * (share * channels), share), (left + rows * pitch, rows)]
                for height in tile_heights(k, count - tile * rows, heights):
                    sums = [[k.variable(0) for _ in range(self.vectors)] for _ in range(height)]
                    accumulate(k, sums, [left + n * pitch for n in range(height)], weights, width, channels, streams)
                    for slot, total in enumerate(total for row in sums for total in row):
                        (result + slot * k.lanes).store(total.value)

        for task in k.tasks(blocks * bands):
            number, band = task.unravel((blocks, bands))
            first = number * block
            count = (tiles - first).minimum(block)
            rest = filled = count % rows
            for height in heights:  # the last register tile reads as many tiles as it is high
                filled = (rest - 1).within(height).select(k.index(height), filled)
            outliers = k.variable(0)
            for n in k.range(0, count - rest + filled):
                source, stride = self._source(k, (first + n).minimum(tiles - 1), patch)
                check.measure(source, stride)
                for at, length in k.tiles(channels, k.lanes):
                    self._forward(k, source + at, stride, length, halfway, inputs + (n * pitch + at), input_plane)
                check.classify(n)
                outliers.value = check.has_outlier(n).select(k.vector(1), outliers.value)
            for panel in k.range(band * panels // bands, (band + 1) * panels // bands):
                for cell in k.range(0, cells):
                    multiply(cell, panel, count)
                with k.when((outliers.value > 0).any()):
                    direct.pack(panel)
                for n in k.range(0, count):
                    corner = self._corner(first + n)
                    with k.when(check.has_outlier(n)):
                        direct.compute(*self._source(k, first + n, patch))
                    for at in k.range(0, (self.outputs - panel * width).minimum(width), k.lanes):
                        self._backward_columns(k, products + (n * width + at), product_plane, halfway)
                        self._store(k, functools.partial(sums_of_row, n, at), corner, panel * width + at, writer)

    def _corner(self, tile: Index) -> tuple[Index, Index, Index]:
        """The image or plane, row and column of a tile's first output."""
        image, y, x = tile.unravel(self._grid)
        top, left = (
            position * self.side - position % axis.dilation * (self.side - 1)
            for position, axis in ((y, self.window.y), (x, self.window.x))
        )
        return image, top, left

    def _source(self, k: Kernel, tile: Index, patch: Pointer) -> tuple[Pointer, Index]:
        """A tile's input and the distance between its rows. If padded, dilated or stacked, it is copied to `patch`."""
        window, span, channels = self.window, self._span, self.window.channels
        image, top, left = self._corner(tile)
        top, left = window.y.start(top), window.x.start(left)
        down, across = (
            dims.maximum(0, axis.size - span + 1) if axis.dilation == 1 and window.z == POINT else 0
            for axis in (window.y, window.x)
        )
        is_inside = top.within(down) & left.within(across)
        with k.when(~is_inside):
            item, position = image.unravel((window.batch, window.z.count))
            for tap in k.range(0, window.z.taps):
                plane = window.z.start(position) + tap * window.z.dilation
                self._copy_plane(k, item, (plane, top, left), patch + tap * channels)
        return (
            is_inside.select(k.buffer(1) + window.offset(image, top, left), patch),
            is_inside.select(k.index(window.x.size * channels), span * self._depth),
        )

    def _copy_plane(self, k: Kernel, item: Index, corner: tuple[Index, Index, Index], patch: Pointer) -> None:
        """Copy one plane of a tile's input, with zeros for the padding."""
        window, span, (plane, top, left) = self.window, self._span, corner
        for y in k.range(0, span):
            for x in k.range(0, span):
                row, column = top + y * window.y.dilation, left + x * window.x.dilation
                has_data = plane.within(window.z.size) & row.within(window.y.size) & column.within(window.x.size)
                pixel = k.buffer(1) + window.offset(item * window.z.size + plane, row, column)
                copy = patch + (y * span + x) * self._depth
                with k.when(has_data):
                    for at, length in k.tiles(window.channels, k.lanes):
                        (copy + at).store((pixel + at).load(length), length)
                with k.when(~has_data):
                    for at, length in k.tiles(window.channels, k.lanes):
                        (copy + at).store(k.vector(0), length)

    def _forward(
        self, k: Kernel, source: Pointer, stride: Index, length: int, halfway: Pointer, result: Pointer, plane: int
    ) -> None:
        """Transform `length` channels of a tile's input, along its rows and then down its columns."""
        span = self._span
        for y in k.range(0, span):
            row, half = source + y * stride, halfway + y * k.lanes
            for ahead in range(span, span + self.side):  # what the next tile adds
                (row + ahead * self._depth).prefetch()
            pixels = [(row + x * self._depth).load(length) for x in range(span)]
            for cell, value in enumerate(transform_inputs(pixels)):
                (half + cell * span * k.lanes).store(value)
        for x in k.range(0, span):
            half, column = halfway + x * (span * k.lanes), result + x * plane
            for cell, value in enumerate(transform_inputs([(half + n * k.lanes).load() for n in range(span)])):
                (column + cell * span * plane).store(value)

    def _backward_columns(self, k: Kernel, products: Pointer, plane: int, halfway: Pointer) -> None:
        """Transform one vector of a tile's products back, down its columns. Its rows follow as each is stored."""
        span = self._span
        for x in k.range(0, span):
            column, half = products + x * plane, halfway + x * k.lanes
            cells = [(column + y * span * plane).load() for y in range(span)]
            for y, value in enumerate(transform_products(cells, self.side)):
                (half + y * span * k.lanes).store(value)

    def _store(
        self,
        k: Kernel,
        sums_of_row: Callable[[Index], list[Variable]],
        corner: tuple[Index, Index, Index],
        channel: Index,
        writer: ResultWriter,
    ) -> None:
        """Finish one vector of channels, for those of a tile's pixels that the output has."""
        (image, top, left), (_, height, width) = corner, self.window.output_shape
        down, across = self.window.y.dilation, self.window.x.dilation
        # The last pixel, counted from the last tiles' start, or the least that this can be.
        rightmost = (width - 1) % (self.side * across) if isinstance(width, int) else 0
        for length in k.tile_length(channel, self.outputs, k.lanes):
            for y in k.range(0, ((height + down - 1 - top) // down).minimum(self.side)):
                pixel = (image * height + top + y * down) * width + left
                for x, total in enumerate(sums_of_row(y)):
                    is_certain = (x + 1) * across - 1 <= rightmost
                    with contextlib.nullcontext() if is_certain else k.when(left < width - x * across):
                        writer.store([total], pixel + x * across, channel, length)
