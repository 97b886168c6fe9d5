import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import FullyConnectedDescriptor

__all__ = ["RefFullyConnectedWorkload"]


@ref_workload(FullyConnectedDescriptor)
class RefFullyConnectedWorkload(RefWorkload[FullyConnectedDescriptor]):
    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        output = input @ weights.T
        return np.asarray(output if bias is None else output + bias)
