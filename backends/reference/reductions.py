import math
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.binary import divide
from netwright.core import Array
from netwright.layers import ReduceDescriptor, ReduceOperation

__all__ = ["RefReduceWorkload"]


def value_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@ref_workload(ReduceDescriptor)
class RefReduceWorkload(RefWorkload[ReduceDescriptor]):
    def compute(self, input: Array) -> Array:
        axes, keep = self.parameters.reduced_axes(input.ndim), self.parameters.keep_dims
        lowest, highest = value_range(input.dtype)
        # NumPy sums pairwise only along the last axis; elsewhere float32 would drift.
        wide = np.float64 if input.dtype.kind == "f" else None
        match self.parameters.operation:
            case ReduceOperation.SUM:
                return np.asarray(input.sum(axes, wide, keepdims=keep))
            case ReduceOperation.MEAN:
                total = np.asarray(input.sum(axes, wide, keepdims=keep))
                return divide(total, np.array(math.prod(input.shape[axis] for axis in axes), total.dtype))
            case ReduceOperation.MAX:
                return np.asarray(input.max(axes, keepdims=keep, initial=lowest))
            case ReduceOperation.MIN:
                return np.asarray(input.min(axes, keepdims=keep, initial=highest))
            case ReduceOperation.PRODUCT:
                return np.asarray(input.prod(axes, keepdims=keep))
