"""Runs Cast, between any types but float64 and bfloat16."""

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.workloads.logic import ClExpressionWorkload
from netwright.core import DataType

# C leaves NaN and floats out of range undefined. These give what NumPy does on x86.
_TO_INT = "fabs({0}) < 0x1p31f ? (int){0} : INT_MIN"
_TO_LONG = "fabs({0}) < 0x1p63f ? (long){0} : LONG_MIN"
_FROM_FLOAT = {
    DataType.UINT32: _TO_LONG,
    DataType.INT64: _TO_LONG,
    DataType.UINT64: f"{{0}} >= 0x1p64f ? 0 : {{0}} >= 0 ? (ulong){{0}} : (ulong)({_TO_LONG})",
}


@cl_workload(L.CastDescriptor)
class ClCastWorkload(ClExpressionWorkload[L.CastDescriptor]):
    takes_epilogue = True

    def expression(self, data_type: DataType) -> str:
        target = self.parameters.data_type
        if DataType.BOOL in (data_type, target):
            return "{0} != 0"
        return _FROM_FLOAT.get(target, _TO_INT) if data_type.is_float and target.is_integer else "{0}"
