"""Picks slices and elements by index."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, ExecutionError
from netwright.layers import GatherDescriptor, GatherElementsDescriptor, GatherNdDescriptor


def checked_indices(indices: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Return `indices` as int64, having refused any that is out of range for `axis` of `shape`."""
    size = shape[axis]
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= index < size:
            raise ExecutionError(f"the index {index} is out of range for axis {axis}, whose size is {size}")
    return indices.astype(np.int64, copy=False)


def slice_coordinates(shape: tuple[int, ...], indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """NumPy's index for coordinates that lie along the last axis of `indices`."""
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batch, *(checked_indices(indices[..., i], shape, batch_dims + i) for i in range(indices.shape[-1])))


def element_coordinates(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """NumPy's index for each position of `indices`, with its value as the coordinate on `axis`."""
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, shape, axis)
    return tuple(coordinates)


@ref_workload(GatherDescriptor)
class RefGatherWorkload(RefWorkload[GatherDescriptor]):
    def compute(self, input: Array, indices: Array) -> Array:
        axis, count = self.parameters.axis % input.ndim, self.parameters.batch_dims
        indices = checked_indices(indices, input.shape, axis)
        if not count:
            return np.asarray(input.take(indices, axis))
        batch = np.indices(indices.shape, sparse=True)[:count]
        picked = np.moveaxis(input, axis, count)[*batch, indices]
        between = range(indices.ndim, indices.ndim + axis - count)
        return np.moveaxis(picked, between, range(count, axis))


@ref_workload(GatherNdDescriptor)
class RefGatherNdWorkload(RefWorkload[GatherNdDescriptor]):
    def compute(self, input: Array, indices: Array) -> Array:
        picked = input[slice_coordinates(input.shape, indices, self.parameters.batch_dims)]
        return np.broadcast_to(picked, self.output_infos[0].static_shape)  # no coordinates pick the whole


@ref_workload(GatherElementsDescriptor)
class RefGatherElementsWorkload(RefWorkload[GatherElementsDescriptor]):
    def compute(self, input: Array, indices: Array) -> Array:
        return input[element_coordinates(input.shape, indices, self.parameters.axis)]
