"""Computes running totals along an axis."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import CumulativeDescriptor, CumulativeOperation
from netwright.layers.checks import axis_of

_COMBINATIONS: dict[CumulativeOperation, np.ufunc] = {
    CumulativeOperation.SUM: np.add,
    CumulativeOperation.PRODUCT: np.multiply,
    CumulativeOperation.LOG_SUM_EXP: np.logaddexp,
}


@ref_workload(CumulativeDescriptor)
class RefCumulativeWorkload(RefWorkload[CumulativeDescriptor]):
    def compute(self, input: Array, axis: Array | None) -> Array:
        parameters, combine = self.parameters, _COMBINATIONS[self.parameters.operation]
        along = axis_of(parameters.axis if axis is None else axis.item(), input.ndim)
        direction = slice(None, None, -1 if parameters.reverse else 1)
        wide = np.float64 if input.dtype.kind == "f" else input.dtype  # float32 would drift
        totals = combine.accumulate(np.moveaxis(input, along, 0)[direction], dtype=wide)
        if parameters.exclusive:
            totals = np.roll(totals, 1, 0)
            totals[:1] = combine.identity
        return np.moveaxis(totals[direction], 0, along)
