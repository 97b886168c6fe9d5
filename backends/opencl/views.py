"""Describes a tensor as a kernel sees it: transposed, sliced, broadcast or reshaped, with nothing moved."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import attrs

from netwright.backends.opencl.handles import IClTensorHandle
from netwright.core import DataType

Run = tuple[int, int]
"""A size, and a stride in elements."""
Axis = tuple[Run, ...]
"""Outermost first. An axis merged from others with gaps between them has several runs, and one of size 1 has none."""


@attrs.frozen
class View:
    """A way to index a handle's buffer, like a NumPy view, except that any axes can be merged."""

    handle: IClTensorHandle
    axes: tuple[Axis, ...]
    offset: int
    """In elements, from the start of the buffer."""

    @staticmethod
    def of(handle: IClTensorHandle) -> View:
        """The handle's tensor as it lies."""
        itemsize = handle.data_type.numpy.itemsize
        runs = zip(handle.shape, handle.strides, strict=True)
        return View(
            handle, tuple(_joined([(size, step // itemsize)]) for size, step in runs), handle.offset // itemsize
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(math.prod(size for size, _ in axis) for axis in self.axes)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def data_type(self) -> DataType:
        """The elements' type."""
        return self.handle.data_type

    def is_same_memory(self, other: View) -> bool:
        """Whether the two have the same elements in the same order, so that a copy would change nothing."""
        mine, theirs = ((each.handle.owner, each.offset, each.flat().axes) for each in (self, other))
        return mine == theirs

    def transposed(self, permutation: Iterable[int]) -> View:
        """The view with its axes in the order of `permutation`."""
        return attrs.evolve(self, axes=tuple(self.axes[axis] for axis in permutation))

    def sliced(self, slices: Sequence[slice]) -> View:
        """The view with its leading axes cut as Python would. Slice before merging axes."""
        axes, offset = list(self.axes), self.offset
        for index, (part, size) in enumerate(zip(slices, self.shape, strict=False)):
            if (taken := range(size)[part]) != range(size):
                ((_, stride),) = axes[index] or ((1, 0),)
                axes[index], offset = _joined([(len(taken), stride * taken.step)]), offset + stride * taken.start
        return View(self.handle, tuple(axes), offset)

    def broadcast_to(self, shape: Sequence[int]) -> View:
        """The view repeated to `shape`, by NumPy's rules."""
        axes = ((),) * (len(shape) - len(self.axes)) + self.axes
        return attrs.evolve(self, axes=tuple(a or _joined([(size, 0)]) for a, size in zip(axes, shape, strict=True)))

    def flat(self) -> View:
        """All the elements in order, along one axis."""
        return attrs.evolve(self, axes=(_joined(run for axis in self.axes for run in axis),))

    def reshaped(self, shape: Sequence[int]) -> View:
        """The same elements in another shape.

        Merging axes and splitting one always work. To regroup a view with gaps in any other way, use `flat`.
        """
        assert math.prod(shape) == self.size, (shape, self.shape)
        if not self.size:
            return attrs.evolve(self, axes=tuple(_joined([(size, 0)]) for size in shape))
        runs, axes = list(self.flat().axes[0]), []
        for wanted in reversed(shape):
            axis: list[Run] = []
            while wanted > 1:
                size, stride = runs.pop()
                taken = min(size, wanted)
                assert size % taken == wanted % taken == 0, (shape, self.axes)
                runs += _joined([(size // taken, stride * taken)])
                axis.insert(0, (taken, stride))
                wanted //= taken
            axes.append(tuple(axis))
        return attrs.evolve(self, axes=tuple(reversed(axes)))


def fewest_axes(*views: View) -> tuple[int, ...]:
    """The shortest shape that all these views of one shape can take without an axis of several runs. It is never ()."""
    sizes: list[int] = []
    before: list[Axis] = []
    for size, *axes in zip(views[0].shape, *(view.axes for view in views), strict=True):
        if size != 1:
            merged = [_joined((*outer, *inner)) for outer, inner in zip(before, axes, strict=False)]
            if merged and all(len(each) == 1 for each in merged):
                sizes[-1], before = sizes[-1] * size, merged
            else:
                sizes, before = [*sizes, size], axes
    return tuple(sizes) or (1,)


def _joined(runs: Iterable[Run]) -> Axis:
    """Make an axis of runs, merging those that follow each other without a gap and dropping those of size 1."""
    joined: list[Run] = []
    for size, stride in runs:
        if joined and size != 1 and joined[-1][1] == size * stride:
            joined[-1] = joined[-1][0] * size, stride
        elif size != 1:
            joined.append((size, stride))
    return tuple(joined)
