"""Computes comparisons, logic, bit operations and selection."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import BitwiseBinaryDescriptor, ComparisonDescriptor, LogicalBinaryDescriptor, WhereDescriptor
from netwright.layers import BitwiseOperation as B
from netwright.layers.math.logic import COMPARISONS, CONNECTIVES

_BITWISE: dict[B, np.ufunc] = {
    B.AND: np.bitwise_and,
    B.OR: np.bitwise_or,
    B.XOR: np.bitwise_xor,
    B.SHIFT_LEFT: np.left_shift,
    B.SHIFT_RIGHT: np.right_shift,
}


@ref_workload(ComparisonDescriptor)
class RefComparisonWorkload(RefWorkload[ComparisonDescriptor]):
    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(COMPARISONS[self.parameters.operation](left, right))


@ref_workload(LogicalBinaryDescriptor)
class RefLogicalBinaryWorkload(RefWorkload[LogicalBinaryDescriptor]):
    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(CONNECTIVES[self.parameters.operation](left, right))


@ref_workload(BitwiseBinaryDescriptor)
class RefBitwiseBinaryWorkload(RefWorkload[BitwiseBinaryDescriptor]):
    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(_BITWISE[self.parameters.operation](left, right))


@ref_workload(WhereDescriptor)
class RefWhereWorkload(RefWorkload[WhereDescriptor]):
    def compute_stored(self, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.where(condition, if_true, if_false)
