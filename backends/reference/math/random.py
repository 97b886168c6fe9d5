"""Draws random values, from a generator that lives as long as the workload."""

import functools

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import Distribution, RandomDescriptor


@ref_workload(RandomDescriptor)
class RefRandomWorkload(RefWorkload[RandomDescriptor]):
    @functools.cached_property
    def _generator(self) -> "np.random.Generator":
        return np.random.default_rng(self.parameters.seed)

    def compute_stored(self, input: Array) -> Array:
        if self.parameters.distribution is Distribution.NORMAL:
            return self._generator.standard_normal(input.shape)
        values = np.asarray(self._generator.random(input.shape)).astype(self.parameters.data_type.numpy)
        return np.where(values < 1, values, np.zeros_like(values))  # a narrow type rounds the highest up to 1
