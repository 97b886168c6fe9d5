"""A formula over strided inputs. Strides of 0 broadcast, and permuted strides transpose."""

import math
from collections.abc import Sequence

import attrs

from netwright.backends.cpu.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.formulas import evaluate
from netwright.core import BaseDescriptor

_DENSE_STRIP = 4096
_GATHERED_STRIP = 128  # few enough cache lines for the next row to find them again


def dense_strides(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """The strides, in elements, of a dense array that is broadcast to `rank` axes."""
    strides = (0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))
    return (0,) * (rank - len(shape)) + tuple(strides)


def merged_axes(
    shape: Sequence[int], inputs: Sequence[Sequence[int]]
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]:
    """From each input's strides: the sizes once axes that all walk as one are merged, and the strides by axis."""
    sizes: list[int] = []
    strides: list[tuple[int, ...]] = []
    for axis, size in enumerate(shape):
        steps = tuple(each[axis] for each in inputs)
        if size == 1:
            continue
        if strides and strides[-1] == tuple(step * size for step in steps):
            size *= sizes.pop()
            strides.pop()
        sizes.append(size)
        strides.append(steps)
    return tuple(sizes or [1]), tuple(strides or [(0,) * len(inputs)])


@attrs.frozen
class Elementwise(KernelSpec):
    """Buffers: the dense output, the inputs. A task is a strip of one row."""

    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    """For each axis, the stride of each input."""
    descriptor: BaseDescriptor | None
    """None copies the one input."""

    @staticmethod
    def of(shape: Sequence[int], inputs: Sequence[Sequence[int]], descriptor: BaseDescriptor | None) -> "Elementwise":
        """From the strides of each input. Axes that every input walks as one are merged."""
        return Elementwise(*merged_axes(shape, inputs), descriptor)

    @property
    def cost(self) -> int:
        return math.prod(self.shape) * (len(self.strides[0]) + 1) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        *outer, width = self.shape
        steps = self.strides[-1]
        size = _GATHERED_STRIP if max(steps) > 1 else _DENSE_STRIP
        rows, strips = math.prod(outer), ceil_divide(width, size)
        for task in k.tasks(strips * rows):
            strip, row = task.unravel((strips, rows))
            sources = [k.buffer(1 + n) for n in range(len(steps))]
            for coordinate, strides in zip(row.unravel(outer), self.strides[:-1], strict=True):
                sources = [source + coordinate * stride for source, stride in zip(sources, strides, strict=True)]
            for length in k.tile_length(strip * size, width, size):
                for offset, count in k.tiles(length, k.lanes):
                    at = strip * size + offset
                    values = [(each + at * step).load(count, step) for each, step in zip(sources, steps, strict=True)]
                    result = evaluate(self.descriptor, *values) if self.descriptor else values[0]
                    (k.buffer(0) + row * width + at).store(result, count)
