"""Converts values, or rereads their bits, as another data type."""

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import BitCastDescriptor, CastDescriptor


@ref_workload(CastDescriptor)
class RefCastWorkload(RefWorkload[CastDescriptor]):
    def compute_stored(self, input: Array) -> Array:
        return input.astype(self.parameters.data_type.numpy)


@ref_workload(BitCastDescriptor)
class RefBitCastWorkload(RefWorkload[BitCastDescriptor]):
    def compute_stored(self, input: Array) -> Array:
        return input.ravel().view(self.parameters.data_type.numpy).reshape(self.output_infos[0].static_shape)
