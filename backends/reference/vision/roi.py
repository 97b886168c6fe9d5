"""Pools regions of interest to one size."""

import math
from typing import TypeVar

import numpy as np

from netwright.backends.common.accumulation import sum_type
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.nn.window import channels_last, in_layout
from netwright.core import Array, require
from netwright.layers import RoiAlignDescriptor, RoiPoolingDescriptor
from netwright.layers.vision.roi import RegionDescriptor

D = TypeVar("D", bound=RegionDescriptor)


class _RegionWorkload(RefWorkload[D]):
    def compute(self, input: Array, boxes: Array, images: Array) -> Array:
        x = channels_last(input, self.parameters.layout)
        require(np.all((images >= 0) & (images < len(x))), f"'images' must hold indices from 0 to {len(x) - 1}")
        require(np.isfinite(boxes).all(), "'boxes' must hold finite coordinates")
        output = np.zeros((len(boxes), *self.parameters.size, x.shape[-1]), x.dtype)
        for bins, image, box in zip(output, images, boxes * self.parameters.spatial_scale, strict=True):
            self.pool(x[image], box, bins)
        return in_layout(output, self.parameters.layout)

    def pool(self, image: Array, box: Array, bins: Array) -> None:
        """Fill one box's bins, which start as zeros."""
        raise NotImplementedError


@ref_workload(RoiAlignDescriptor)
class RefRoiAlignWorkload(_RegionWorkload[RoiAlignDescriptor]):
    def pool(self, image: Array, box: Array, bins: Array) -> None:
        left, top, right, bottom = box - 0.5 * self.parameters.half_pixel
        rows, row_weights = self._taps(top, bottom, bins.shape[0], image.shape[0])
        columns, column_weights = self._taps(left, right, bins.shape[1], image.shape[1])
        if rows.size and columns.size:
            weights = np.multiply.outer(row_weights, column_weights)
            terms = image[rows[..., None, None], columns] * weights[..., None]
            samples = rows.shape[1] * columns.shape[1] // 4
            wide = sum_type(terms.dtype, 4 * samples)
            bins[:] = terms.max((1, 3)) if self.parameters.take_max else terms.sum((1, 3), wide) / samples

    def _taps(self, start: Array, end: Array, count: int, size: int) -> tuple[Array, Array]:
        """For each of `count` bins along one axis, the two pixels of each sample and their weights."""
        step = (end - start if self.parameters.half_pixel else np.maximum(end - start, 1)) / count
        samples = self.parameters.samples or max(math.ceil(step), 0)
        within = (np.arange(samples, dtype=step.dtype) + 0.5) * step / samples
        points = start + np.arange(count, dtype=step.dtype)[:, None] * step + within
        inside, points = (points >= -1) & (points <= size), points.clip(0, size - 1)
        low = points.astype(np.int64)
        weights = np.hstack([(1 - points % 1) * inside, points % 1 * inside])
        return np.hstack([low, np.minimum(low + 1, size - 1)]), weights


@ref_workload(RoiPoolingDescriptor)
class RefRoiPoolingWorkload(_RegionWorkload[RoiPoolingDescriptor]):
    def pool(self, image: Array, box: Array, bins: Array) -> None:
        left, top, right, bottom = (int(edge + math.copysign(0.5, edge)) for edge in box.tolist())
        for row, rows in enumerate(_bins(top, bottom, bins.shape[0])):
            for column, columns in enumerate(_bins(left, right, bins.shape[1])):
                if (pixels := image[rows, columns]).size:
                    bins[row, column] = pixels.max(axis=(0, 1))


def _bins(first: int, last: int, count: int) -> list[slice]:
    """Divide the pixels from `first` to `last` into `count` slices. Two share a pixel that their edge falls in."""
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / count)
    starts, stops = (np.maximum(first + whole.astype(int), 0) for whole in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return list(map(slice, starts, stops))
