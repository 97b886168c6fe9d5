"""Quantizes and dequantizes, and multiplies matrices of plain integers."""

import numpy as np

from netwright import layers as L
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.quantized import exact_float_type, rounded, saturate
from netwright.core import Array, DataType, Rounding


@ref_workload(L.QuantizeDescriptor, L.DequantizeDescriptor)
class RefQuantizeWorkload(RefWorkload[L.QuantizeDescriptor | L.DequantizeDescriptor]):
    """Passes the real numbers on: the base class dequantizes the input and quantizes the output."""

    def compute(self, input: Array) -> Array:
        return input


@ref_workload(L.ReinterpretDescriptor)
class RefReinterpretWorkload(RefWorkload[L.ReinterpretDescriptor]):
    def compute_stored(self, input: Array) -> Array:
        return input


@ref_workload(L.FakeQuantizationDescriptor)
class RefFakeQuantizationWorkload(RefWorkload[L.FakeQuantizationDescriptor]):
    def compute(self, input: Array) -> Array:
        grid, real = self.parameters, input.dtype.type
        first, last = int(grid.narrow_range), 2**grid.bits - 1
        scale = (real(grid.maximum) - real(grid.minimum)) / real(last - first)
        zero_point = real(rounded(first - real(grid.minimum) / scale, Rounding.HALF_AWAY).clip(first, last))
        low, high = (first - zero_point) * scale, (last - zero_point) * scale
        steps = rounded((np.clip(input, low, high) - low) * (1 / scale), Rounding.HALF_AWAY)
        return np.asarray(steps.astype(real) * scale + low)


@ref_workload(L.DynamicQuantizeDescriptor)
class RefDynamicQuantizeWorkload(RefWorkload[L.DynamicQuantizeDescriptor]):
    def compute(self, input: Array) -> tuple[Array, Array, Array]:
        low, high = np.fmin.reduce(input, None, initial=0), np.fmax.reduce(input, None, initial=0)
        scale = np.float32((high - low) / 255) or np.float32(1)
        zero_point = saturate(np.rint(-low / scale), DataType.UINT8)
        return saturate(np.rint(input / scale) + zero_point, DataType.UINT8), np.asarray(scale), zero_point


@ref_workload(L.IntegerMatMulDescriptor)
class RefIntegerMatMulWorkload(RefWorkload[L.IntegerMatMulDescriptor]):
    def compute(
        self, left: Array, right: Array, left_zero_point: Array | None, right_zero_point: Array | None
    ) -> Array:
        real = exact_float_type(255 * 255 * left.shape[-1])
        left, right = (
            np.subtract(x, 0 if zero_point is None else zero_point, dtype=real)
            for x, zero_point in ((left, left_zero_point), (right, right_zero_point))
        )
        return np.asarray(left @ right).astype(np.int64).astype(np.int32)
