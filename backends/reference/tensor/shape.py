"""Measures shapes, and makes filled, counting and one-hot tensors."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import FillDescriptor, OneHotDescriptor, RangeDescriptor
from netwright.layers.tensor.shape import MeasuringDescriptor


@ref_workload(MeasuringDescriptor)
class RefShapeWorkload(RefWorkload[MeasuringDescriptor]):
    def compute_stored(self, input: Array) -> Array:
        return np.array(self.parameters.measure(input.shape), self.parameters.data_type.numpy)


@ref_workload(FillDescriptor)
class RefFillWorkload(RefWorkload[FillDescriptor]):
    def compute_stored(self, shape: Array, value: Array) -> Array:
        return np.broadcast_to(value.reshape(()), shape.tolist())


@ref_workload(RangeDescriptor)
class RefRangeWorkload(RefWorkload[RangeDescriptor]):
    def compute(self, start: Array, stop: Array, step: Array) -> Array:
        counts = np.arange(self.output_infos[0].static_shape[0]).astype(step.dtype)
        return np.asarray(start.ravel() + counts * step.ravel())


@ref_workload(OneHotDescriptor)
class RefOneHotWorkload(RefWorkload[OneHotDescriptor]):
    def compute_stored(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Array:
        indices = indices.astype(np.int64)
        if self.parameters.wrap_negative:
            indices = np.where(indices < 0, indices + depth.item(), indices)
        is_on = np.moveaxis(indices[..., None] == np.arange(depth.item()), -1, self.parameters.axis)
        return np.where(is_on, on_value.reshape(()), off_value.reshape(()))
