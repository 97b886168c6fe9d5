"""Runs a depthwise convolution with the 1x1 convolutions around it, row by row, so that the rows stay in the cache.

for band of output rows:                         the tasks
    for row in the band:
        expand (1x1) the input rows that are new to the window, into a ring of scratch rows
        filter (depthwise) the ring into one scratch row
        project (1x1) that row into the output
"""

from collections.abc import Iterator

import attrs

from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Pointer
from netwright.backends.cpu.kernels.depthwise import DepthwiseRow
from netwright.backends.cpu.kernels.epilogue import ResultWriter
from netwright.backends.cpu.kernels.register_tile import RowTile, accumulate
from netwright.backends.cpu.kernels.window import Window
from netwright.core import Dim, dims

_BAND_PER_SHARED_ROW = 4  # a thread that starts at a band repeats the rows that it shares with the band before


@attrs.frozen
class Stage:
    """One convolution of a block, whose output rows have `columns` pixels. `inputs` and `outputs` count channels."""

    columns: Dim
    inputs: int
    outputs: int
    epilogue: Epilogue

    @property
    def buffers(self) -> int:
        """How many of the kernel's buffers it takes: the packed weights, and then the epilogue's operands."""
        return 1 + len(self.epilogue.operands)

    def tile(self, target: Target) -> RowTile:
        """The register tile of a 1x1 stage."""
        return RowTile.best(target, self.columns, self.outputs)

    def writer(self, k: Kernel, first: int, output: Pointer | None = None) -> ResultWriter:
        """What stores its results, in the kernel's output or a scratch row. Its buffers start at number `first`."""
        return ResultWriter(k, self.epilogue, self.outputs, first + 1, output)


@attrs.frozen
class InvertedResidual(KernelSpec):
    """The fused block, which may lack `expand` or `project`.

    Buffers: the output, the input, and those of each stage.
    """

    window: Window
    expand: Stage | None
    filter: Stage
    project: Stage | None
    threads: int = 1
    """Bands come in multiples of this, because they are too few to even out otherwise."""

    @property
    def stages(self) -> list[Stage]:
        """The convolutions that it has, in order."""
        return [stage for stage in (self.expand, self.filter, self.project) if stage]

    @property
    def products(self) -> list[Stage]:
        """The 1x1 convolutions that it has."""
        return [stage for stage in (self.expand, self.project) if stage]

    @property
    def ring(self) -> int:
        """How many expanded rows are kept: the height of the window."""
        return self.window.y.span(1)

    @property
    def cost(self) -> Dim:
        window = self.window
        expanding = window.batch * window.y.size * window.x.size * self.expand.inputs if self.expand else 0
        projecting = self.project.outputs if self.project else 0
        return window.channels * (expanding + window.pixels * (2 * window.taps + projecting))

    def emit(self, k: Kernel) -> None:
        window, y, x = self.window, self.window.y, self.window.x
        shared = max(0, self.ring - y.stride) if self.expand else 0
        turns = y.count // (shared * _BAND_PER_SHARED_ROW * self.threads) if shared else y.count
        bands = dims.minimum(y.count, dims.maximum(1, turns) * self.threads)
        expanded = k.scratch(self.ring * x.size * window.channels if self.expand else 0)
        filtered = k.scratch(x.count * window.channels if self.project else 0)
        for task in k.tasks(window.batch * bands):
            image, band = task.unravel((window.batch, bands))
            top = band * y.count // bands
            for row in k.range(top, (band + 1) * y.count // bands):
                if self.expand:
                    is_warm = (row > top) | (task > k.first_task()) & (row > 0)
                    first = y.start(row) + is_warm.select(k.index(shared), 0)
                    for at in k.range(first.maximum(0), (y.start(row) + self.ring).minimum(y.size)):
                        input = k.buffer(1) + (image * y.size + at) * (x.size * self.expand.inputs)
                        writer = self.expand.writer(k, 2, expanded)
                        _pointwise(k, self.expand, input, k.buffer(2), writer, at % self.ring * x.size)
                source = expanded if self.expand else k.buffer(1) + window.offset(image, k.index(0), k.index(0))
                self._finish_row(k, source, filtered, row, (image * y.count + row) * x.count)

    def _finish_row(self, k: Kernel, source: Pointer, filtered: Pointer, row: Index, pixel: Index) -> None:
        first = 2 + (self.expand.buffers if self.expand else 0)
        depthwise = DepthwiseRow(k, self.window, row, source, k.buffer(first), self.ring if self.expand else None)
        if self.project is None:
            depthwise.emit(self.filter.writer(k, first), pixel)
            return
        depthwise.emit(self.filter.writer(k, first, filtered), k.index(0))
        first += self.filter.buffers
        writer = self.project.writer(k, first)
        _pointwise(k, self.project, filtered, k.buffer(first), writer, pixel)


def _pointwise(k: Kernel, stage: Stage, input: Pointer, weights: Pointer, writer: ResultWriter, pixel: Index) -> None:
    """Emit a 1x1 convolution of one row, whose results are stored from `pixel` on."""
    for tile, columns, inputs in _tiles(k, stage, input):
        for channel, length in k.tiles(stage.outputs, tile.width):
            sums = tile.zeros(k, length)
            accumulate(k, sums, inputs, weights + channel * stage.inputs, tile.width, stage.inputs)
            for column, totals in zip(columns, sums, strict=True):
                writer.store(totals, pixel + column, channel, length)


def _tiles(k: Kernel, stage: Stage, input: Pointer) -> Iterator[tuple[RowTile, list[Index], list[Pointer]]]:
    """Loop over a row's tiles, with their columns and those columns' inputs. The last computes some pixels twice."""
    tile = stage.tile(k.target)
    for start in k.range(0, stage.columns, tile.pixels):
        if isinstance(stage.columns, int):
            column = start.minimum(stage.columns - tile.pixels)
            corner, offsets = input + column * stage.inputs, range(tile.pixels)
            yield tile, [column + each for each in offsets], [corner + each * stage.inputs for each in offsets]
            continue
        # The row may be shorter than a tile, which therefore cannot move back.
        for fitted in tile.fitted(k, stage.columns, -start + stage.columns):
            columns = [(start + offset).minimum(stage.columns - 1) for offset in range(fitted.pixels)]
            yield fitted, columns, [input + column * stage.inputs for column in columns]
