"""Draws random values, from a generator that lives as long as the workload."""

from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, IWorkloadFactory, QueueDescriptorWithParameters
from netwright.core.runtime.binding import Binding, rebound
from netwright.layers import Distribution, RandomDescriptor


@ref_workload(RandomDescriptor)
class RefRandomWorkload(RefWorkload[RandomDescriptor]):
    def __init__(self, data: QueueDescriptorWithParameters[Any], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        self._generator = np.random.default_rng(self.parameters.seed)
        self.takes_any_size = data.unbound is not None  # or each new size would repeat the draws of a seed

    def bind(self, binding: Binding) -> "RefRandomWorkload":
        inputs = [each and rebound(each, binding) for each in self.data.inputs]
        outputs = [rebound(each, binding) for each in self.data.outputs]
        bound = RefRandomWorkload(QueueDescriptorWithParameters(inputs, outputs, self.parameters), self.factory)
        bound._generator = self._generator
        return bound

    def compute_stored(self, input: Array) -> Array:
        if self.parameters.distribution is Distribution.NORMAL:
            return self._generator.standard_normal(input.shape)
        values = np.asarray(self._generator.random(input.shape)).astype(self.parameters.data_type.numpy)
        return np.where(values < 1, values, np.zeros_like(values))  # a narrow type rounds the highest up to 1
