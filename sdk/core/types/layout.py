"""The order of a tensor's axes: data layouts, and the permutations that transposes apply."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import attrs

from netwright.core.types.choice import Choice
from netwright.core.types.dims import Shape
from netwright.core.types.quantization import Quantization

T = TypeVar("T")
Permutation = tuple[int, ...]
"""As for `numpy.transpose`: axis `i` of the result is axis `permutation[i]` of the input."""


class DataLayout(Choice):
    """Where the channels are: last (NHWC) or second (NCHW), with any number of spatial axes."""

    NHWC = "NHWC"
    NCHW = "NCHW"
    NWC = NDHWC = "NHWC"
    NCW = NCDHW = "NCHW"

    def channel_axis(self, rank: int) -> int:
        """The axis of the channels in a tensor of `rank`."""
        return rank - 1 if self is DataLayout.NHWC else 1

    def spatial_axes(self, rank: int) -> tuple[int, ...]:
        """The axes other than the batch and the channels, in a tensor of `rank`."""
        return tuple(range(1, rank - 1) if self is DataLayout.NHWC else range(2, rank))

    def unpack(self, shape: Sequence[T]) -> tuple[T, tuple[T, ...], T]:
        """Split `shape` into the batch, the spatial sizes and the channels; for weights, outputs, kernel and inputs."""
        return (
            shape[0],
            tuple(shape[a] for a in self.spatial_axes(len(shape))),
            shape[self.channel_axis(len(shape))],
        )

    def pack(self, batch: T, spatial: Iterable[T], channels: T) -> tuple[T, ...]:
        """Join `batch`, the `spatial` sizes and `channels` into a shape in this layout."""
        return (batch, *spatial, channels) if self is DataLayout.NHWC else (batch, channels, *spatial)

    def permutation_to(self, other: "DataLayout", rank: int) -> tuple[int, ...]:
        """The permutation that takes a tensor of `rank` from this layout to `other`."""
        return other.pack(*self.unpack(range(rank)))


def other_layout(layout: DataLayout) -> DataLayout:
    """NCHW for NHWC, and NHWC for NCHW."""
    return DataLayout.NCHW if layout is DataLayout.NHWC else DataLayout.NHWC


def permuted(values: Sequence[T], permutation: Permutation) -> tuple[T, ...]:
    """Reorder `values` by `permutation`. If `values` is a permutation too, the result combines the two."""
    return tuple(values[axis] for axis in permutation)


def inverse(permutation: Permutation) -> Permutation:
    """The permutation that undoes this one."""
    return tuple(map(permutation.index, range(len(permutation))))


def is_identity(axes: Sequence[int]) -> bool:
    """Whether the axes are in rising order, so that a transpose by them moves nothing."""
    return list(axes) == sorted(axes)


def keeps_order(shape: Shape, permutation: Permutation) -> bool:
    """Whether the transpose moves only axes of size 1, once `shape` is broadcast to its rank."""
    shape = (1,) * (len(permutation) - len(shape)) + shape
    return is_identity([axis for axis in permutation if shape[axis] != 1])


def permuted_quantization(quantization: Quantization, permutation: Permutation, added_axes: int = 0) -> Quantization:
    """The quantization of a tensor after it gains `added_axes` in front and is transposed."""
    if quantization.axis is None:
        return quantization
    return attrs.evolve(quantization, axis=permutation.index(quantization.axis + added_axes))
