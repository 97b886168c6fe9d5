import functools

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import Distribution, RandomDescriptor

__all__ = ["RefRandomWorkload"]


@ref_workload(RandomDescriptor)
class RefRandomWorkload(RefWorkload[RandomDescriptor]):
    @functools.cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.parameters.seed)

    def compute_stored(self, like: Array) -> Array:
        is_normal = self.parameters.distribution is Distribution.NORMAL
        return self._generator.standard_normal(like.shape) if is_normal else self._generator.random(like.shape)
