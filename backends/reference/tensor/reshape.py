"""Reshapes and transposes."""

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import ReshapingDescriptor, TransposeDescriptor


@ref_workload(ReshapingDescriptor)
class RefReshapeWorkload(RefWorkload[ReshapingDescriptor]):
    def compute(self, input: Array, *_: Array | None) -> Array:
        return input.reshape(self.output_infos[0].static_shape)


@ref_workload(TransposeDescriptor)
class RefTransposeWorkload(RefWorkload[TransposeDescriptor]):
    def compute(self, input: Array) -> Array:
        return input.transpose(self.parameters.permutation)
