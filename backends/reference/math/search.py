"""Finds elements by their values: extremes, the top k, and those that are not zero, distinct or selected."""

import math

import numpy as np

from netwright import layers as L
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, require
from netwright.layers.checks import axes_of


@ref_workload(L.ArgMinMaxDescriptor)
class RefArgMinMaxWorkload(RefWorkload[L.ArgMinMaxDescriptor]):
    def compute(self, input: Array) -> Array:
        axis, keep = self.parameters.axis, self.parameters.keep_dims
        find = np.argmax if self.parameters.function is L.ArgMinMaxFunction.MAX else np.argmin
        if self.parameters.select_last:
            return np.asarray(input.shape[axis] - 1 - find(np.flip(input, axis), axis, keepdims=keep))
        return np.asarray(find(input, axis, keepdims=keep))


@ref_workload(L.HardmaxDescriptor)
class RefHardmaxWorkload(RefWorkload[L.HardmaxDescriptor]):
    def compute(self, input: Array) -> Array:
        if not input.size:
            return input
        axes = sorted(axes_of(self.parameters.axes, input.ndim))
        front = range(len(axes))
        moved = np.moveaxis(input, axes, front)
        columns = moved.reshape(math.prod(moved.shape[: len(axes)]), -1)
        marks = np.arange(len(columns))[:, None] == columns.argmax(0)
        return np.asarray(np.moveaxis(marks.reshape(moved.shape), front, axes), input.dtype)


@ref_workload(L.TopKDescriptor)
class RefTopKWorkload(RefWorkload[L.TopKDescriptor]):
    def compute(self, input: Array, k: Array) -> tuple[Array, Array]:
        rows = np.moveaxis(input, self.parameters.axis, -1)
        if self.parameters.largest:
            # Sorting backwards keeps equals in order, and spares negating, which integers cannot always do.
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., : k.item()]
        else:
            order = np.argsort(rows, kind="stable")[..., : k.item()]
        indices = np.moveaxis(order, -1, self.parameters.axis)
        return np.take_along_axis(input, indices, self.parameters.axis), indices


@ref_workload(L.NonZeroDescriptor)
class RefNonZeroWorkload(RefWorkload[L.NonZeroDescriptor]):
    def compute(self, input: Array) -> Array:
        return np.argwhere(input).T


@ref_workload(L.UniqueDescriptor)
class RefUniqueWorkload(RefWorkload[L.UniqueDescriptor]):
    def compute(self, input: Array) -> tuple[Array, ...]:
        axis = self.parameters.axis
        _, first, inverse, counts = np.unique(input, True, True, True, axis)
        if not self.parameters.sorted:
            order = np.argsort(first)
            first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
        return input.take(first, axis), first, inverse.ravel(), counts


@ref_workload(L.CompressDescriptor)
class RefCompressWorkload(RefWorkload[L.CompressDescriptor]):
    def compute_stored(self, input: Array, condition: Array) -> Array:
        axis = self.parameters.axis
        size = input.size if axis is None else input.shape[axis]
        require(not condition[size:].any(), f"'condition' selects beyond the input's {size} slices; shorten it")
        return input.compress(condition[:size], axis)
