"""Describes the geometry of a sliding window, and makes the padded copy of an image.

  before      size        after
| . . | x x x x x x x x | . . |
  ^   ^   ^                        position 0, with 3 taps and a dilation of 2
      ^   ^   ^                    position 1, a stride of 2 further on; there are `count` positions
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs

from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.core import Dim, Shape, dims
from netwright.layers import WindowDescriptor

N = TypeVar("N", int, Dim, Index)
_ENOUGH_ROWS = 16  # for threads to share them evenly
_FEW_SEGMENTS = 3  # so short a row stays whole, which lets the code know its borders
_SEGMENT_ELEMENTS = 8192
_SEGMENT_STEP = 8  # the columns of the widest tile


@attrs.frozen(kw_only=True)
class Axis:
    """A window's path along one axis of `size` elements. It stops at `count` positions."""

    size: Dim
    count: Dim
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0
    typical: int = attrs.field()
    """The count, or a guess if that has a name. Tiles and algorithms are chosen for it, and must serve any other."""

    @typical.default
    def _count_or_guess(self) -> int:
        return self.count if isinstance(self.count, int) else 64

    @property
    def is_fixed(self) -> bool:
        """Whether no size has a name."""
        return all(isinstance(each, int) for each in (self.size, self.count, self.before, self.after))

    @property
    def padded_size(self) -> Dim:
        """The size with the padding on both sides."""
        if isinstance(self.before, int) and isinstance(self.after, int):
            return self.before + self.size + self.after
        # Padding with a name is "same". Written so, a product of three sizes is still a short expression.
        return dims.maximum(self.size, self.span(self.count))

    @property
    def is_pointwise(self) -> bool:
        """Whether each position reads just its own element."""
        return self.taps == self.stride == 1 and self.before == 0 and self.count == self.size

    @property
    def interior(self) -> tuple[Dim, Dim]:
        """The start and the end of the positions at which every tap lies in the data."""
        first = dims.minimum(ceil_divide(self.before, self.stride), self.count)
        last = (self.before + self.size - self.span(1)) // self.stride
        return first, dims.maximum(first, dims.minimum(last + 1, self.count))

    def span(self, positions: N) -> N:
        """How many elements the windows at so many neighbouring positions cover."""
        return (positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def start(self, position: Index) -> Index:
        """The coordinate of the first tap at a position. It is negative in the padding before the data."""
        return position * self.stride - self.before

    def taps_below(self, position: Index, limit: Int) -> Index:
        """How many of the taps at a position lie before the coordinate `limit`."""
        room = (-self.start(position) + limit).maximum(0)
        return ((room + (self.dilation - 1)) // self.dilation).minimum(self.taps)


POINT = Axis(size=1, count=1)
"""Stands for an axis that a tensor does not have."""


def typical_count(count: Dim, guess: Callable[[Dim], int] | None) -> dict[str, Any]:
    """The `typical` of an `Axis`, as a keyword. A guess is rounded to a power of two, so that layers share code."""
    if isinstance(count, int) or guess is None:
        return {}
    return {"typical": 1 << max(0, (guess(count) * 3 // 2).bit_length() - 1)}


@attrs.frozen
class Window:
    """A window's path over a batch of channels-last images, or of volumes, which are stacks of planes along `z`."""

    batch: Dim
    y: Axis
    x: Axis
    channels: int
    """Those of the input."""
    z: Axis = POINT

    @staticmethod
    def of(
        descriptor: WindowDescriptor,
        taps: Sequence[int],
        input: Shape,
        output: Shape,
        channels: int,
        guess: Callable[[Dim], int] | None = None,
    ) -> "Window":
        """The path of a layer's window of `taps`, given the channels-last shapes of its input and its output."""
        axes = [
            Axis(
                size=input[axis + 1],
                count=output[axis + 1],
                taps=taps[axis],
                stride=descriptor.strides[axis],
                dilation=descriptor.dilations[axis],
                before=before,
                after=after,
                **typical_count(output[axis + 1], guess),
            )
            for axis, (before, after) in enumerate(descriptor.pads(input[1:-1], taps))
        ]
        return Window.along(input[0], axes, channels)

    @staticmethod
    def along(batch: Dim, axes: Sequence[Axis], channels: int) -> "Window":
        """The path along one, two or three axes. Planes that the window does not mix are images of the batch."""
        *_, z, y, x = POINT, POINT, *axes
        return Window(batch * z.size, y, x, channels) if z.is_pointwise else Window(batch, y, x, channels, z)

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        """The paths along the depth, the height and the width."""
        return self.z, self.y, self.x

    @property
    def is_fixed(self) -> bool:
        """Whether no size has a name."""
        return isinstance(self.batch, int) and all(axis.is_fixed for axis in self.axes)

    @property
    def output_shape(self) -> tuple[Dim, Dim, Dim]:
        """The output's planes in the whole batch, its height and its width."""
        return self.batch * self.z.count, self.y.count, self.x.count

    @property
    def rows(self) -> Dim:
        """The number of output rows in the whole batch."""
        return self.batch * self.z.count * self.y.count

    @property
    def pixels(self) -> Dim:
        """The number of output pixels in the whole batch."""
        return dims.product(self.output_shape)

    @property
    def typical_shape(self) -> tuple[int, int, int]:
        """`output_shape`, with a guess for each size that has a name."""
        return (self.batch if isinstance(self.batch, int) else 1) * self.z.typical, self.y.typical, self.x.typical

    @property
    def typical_pixels(self) -> int:
        """`pixels`, or a guess."""
        batch, height, width = self.typical_shape
        return batch * height * width

    @property
    def taps(self) -> int:
        """The number of pixels in one window."""
        return self.z.taps * self.y.taps * self.x.taps

    @property
    def is_padded(self) -> bool:
        """Whether the image may have padding on any side."""
        return any(axis.padded_size != axis.size for axis in self.axes)

    @property
    def padded_shape(self) -> tuple[Dim, Dim, Dim, int]:
        """The input's shape with its padding, with the planes of the whole batch along one axis."""
        return self.batch * self.z.padded_size, self.y.padded_size, self.x.padded_size, self.channels

    def runs(self, groups: int) -> tuple[int, int]:
        """The number and the length of the contiguous stretches that one group reads in a row of a window."""
        x = self.x
        return (1, x.taps * self.channels) if x.dilation == groups == 1 else (x.taps, self.channels // groups)

    def locate(self, row: Index) -> list[Index]:
        """The item of the batch, and the positions along `z` and `y`, of one of the output's `rows`."""
        return row.unravel((self.batch, self.z.count, self.y.count))

    def offset(self, plane: Index, y: Index, x: Index) -> Index:
        """Where a pixel of the input starts. Its plane, or its image, is counted through the whole batch."""
        return ((plane * self.y.size + y) * self.x.size + x) * self.channels

    def segments(self, k: Kernel, channels: Dim) -> Iterator[tuple[Index, tuple[Index, Index] | None]]:
        """Loop over this call's tasks, which are output rows, or segments of them if rows may be few and long.

        Each gives its row's number in the whole batch, and the start and the end of its columns, or None for all.
        """
        rows, columns = self.rows, self.x.count
        length = ceil_divide(_SEGMENT_ELEMENTS // _SEGMENT_STEP, dims.maximum(channels, 1)) * _SEGMENT_STEP
        least, segments = rows if isinstance(rows, int) else self.y.count, ceil_divide(columns, length)
        if dims.is_nonnegative(least - _ENOUGH_ROWS) or dims.is_nonnegative(_FEW_SEGMENTS - segments):
            segments = 1
        for task in k.tasks(rows * segments):
            if segments == 1:
                yield task, None
            else:
                row, segment = task.unravel((rows, segments))
                yield row, (segment * length, ((segment + 1) * length).minimum(columns))


@attrs.frozen
class ZeroPad(KernelSpec):
    """Copies an image or a volume into a border of zeros. Buffers: the padded copy, the input. A task is one row."""

    window: Window

    @property
    def cost(self) -> Dim:
        return dims.product(self.window.padded_shape) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        window, x = self.window, self.window.x
        planes, height, width, channels = window.padded_shape
        for task in k.tasks(planes * height):
            item, z, y = task.unravel((window.batch, window.z.padded_size, height))
            row, z, y = k.buffer(0) + task * (width * channels), z - window.z.before, y - window.y.before
            has_data = z.within(window.z.size) & y.within(window.y.size)
            with k.when(has_data):
                source = k.buffer(1) + window.offset(item * window.z.size + z, y, k.index(0))
                for at, count in k.tiles(x.size * channels, k.lanes):
                    (row + x.before * channels + at).store((source + at).load(count), count)
                for start, pixels in ((0, x.before), (x.before + x.size, x.after)):
                    for at, count in k.tiles(pixels * channels, k.lanes):
                        (row + start * channels + at).store(k.vector(0), count)
            with k.when(~has_data):
                for at, count in k.tiles(width * channels, k.lanes):
                    (row + at).store(k.vector(0), count)
