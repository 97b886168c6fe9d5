"""Copies a tensor and updates some of its elements."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.tensor.gather import element_coordinates, slice_coordinates
from netwright.core import Array
from netwright.layers import ScatterElementsDescriptor, ScatterFunction, ScatterNdDescriptor


def _scattered(input: Array, where: tuple[Array, ...], updates: Array, function: ScatterFunction) -> Array:
    if function is ScatterFunction.MEAN:
        is_float = input.dtype.kind == "f"
        wide = np.float64 if is_float else object  # so that no sum overflows
        sums = _scattered(input.astype(wide), where, updates.astype(wide), ScatterFunction.ADD)
        counts = _scattered(np.ones(input.shape, wide), where, np.ones((), wide), ScatterFunction.ADD)
        return np.asarray(sums / counts if is_float else sums // counts).astype(input.dtype)
    output = input.copy()
    if function is ScatterFunction.UPDATE:
        output[where] = updates
    else:
        getattr(np, function.value).at(output, where, updates)
    return output


@ref_workload(ScatterNdDescriptor)
class RefScatterNdWorkload(RefWorkload[ScatterNdDescriptor]):
    def compute(self, input: Array, indices: Array, updates: Array) -> Array:
        # With a leading axis of size 1, an index without coordinates picks the whole.
        where = (np.zeros(indices.shape[:-1], np.int64), *slice_coordinates(input.shape, indices))
        return _scattered(input[None], where, updates, self.parameters.function).reshape(input.shape)


@ref_workload(ScatterElementsDescriptor)
class RefScatterElementsWorkload(RefWorkload[ScatterElementsDescriptor]):
    def compute(self, input: Array, indices: Array, updates: Array) -> Array:
        where = element_coordinates(input.shape, indices, self.parameters.axis)
        return _scattered(input, where, updates, self.parameters.function)
