"""Reduces whole axes, or segments of rows, to one value each."""

import math
from typing import Any

import numpy as np

from netwright.backends.common.accumulation import sum_type
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.math.binary import divide
from netwright.core import Array, DataType, require
from netwright.layers import ReduceDescriptor, ReduceOperation, SegmentOperation, SegmentReduceDescriptor


def _value_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@ref_workload(ReduceDescriptor)
class RefReduceWorkload(RefWorkload[ReduceDescriptor]):
    def compute(self, input: Array) -> Array:
        axes, keep = self.parameters.reduced_axes(input.ndim), self.parameters.keep_dims
        lowest, highest = _value_range(input.dtype)
        # NumPy sums pairwise only along the last axis; elsewhere float32 would drift.
        wide = np.float64 if input.dtype.kind == "f" else None
        match self.parameters.operation:
            case ReduceOperation.SUM:
                return np.asarray(input.sum(axes, wide, keepdims=keep))
            case ReduceOperation.MEAN:
                # Float64 sums a million dequantized bytes exactly. With more, NumPy's order could decide a tie.
                is_long = self.output_infos[0].quantization and math.prod(input.shape[axis] for axis in axes) > 2**20
                total = np.asarray(input.sum(axes, np.longdouble if is_long else wide, keepdims=keep), wide)
                return divide(total, np.array(math.prod(input.shape[axis] for axis in axes), total.dtype))
            case ReduceOperation.MAX:
                return np.asarray(input.max(axes, keepdims=keep, initial=lowest))
            case ReduceOperation.MIN:
                return np.asarray(input.min(axes, keepdims=keep, initial=highest))
            case ReduceOperation.PRODUCT:
                return np.asarray(input.prod(axes, keepdims=keep))
            case ReduceOperation.L2_NORM:
                return np.asarray(np.sqrt(np.square(input, dtype=wide).sum(axes, keepdims=keep)))
            case ReduceOperation.LOG_SUM_EXP:
                # Subtracting the maximum avoids overflow; an infinite one would give NaN.
                shift = np.nan_to_num(input.max(axes, keepdims=True, initial=lowest), posinf=0, neginf=0)
                result = np.asarray(np.log(np.exp(input - shift).sum(axes, wide, keepdims=True)) + shift)
                return result if keep else result.squeeze(axes)


@ref_workload(SegmentReduceDescriptor)
class RefSegmentReduceWorkload(RefWorkload[SegmentReduceDescriptor]):
    def compute(self, input: Array, segments: Array, count: Array | None) -> Array:
        needed = max(int(segments.max()) + 1, 0) if segments.size else 0
        rows = needed if count is None else count.item()
        require(needed <= rows, f"there is a segment {needed - 1}, but 'count' is {rows}; raise it")
        stored = self.output_infos[0].data_type  # float16 arrives widened
        narrow = stored.numpy if stored is DataType.FLOAT16 else input.dtype
        lowest, highest = np.nan_to_num(np.array(_value_range(narrow), narrow))
        combinations: dict[SegmentOperation, tuple[np.ufunc, Any]] = {
            SegmentOperation.SUM: (np.add, 0),
            SegmentOperation.PRODUCT: (np.multiply, 1),
            SegmentOperation.MAX: (np.maximum, lowest),
            SegmentOperation.MIN: (np.minimum, highest),
        }
        combine, start = combinations[self.parameters.operation]
        wide = sum_type(input.dtype, segments.size) if combine is np.add else input.dtype
        result = np.full((rows, *input.shape[segments.ndim :]), start, wide)
        combine.at(result, segments[segments >= 0], input[segments >= 0].astype(wide, copy=False))
        return result
