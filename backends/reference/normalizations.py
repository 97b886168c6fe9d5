import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.windows import channels_last, in_layout
from netwright.core import Array
from netwright.layers import BatchNormalizationDescriptor, SoftmaxDescriptor

__all__ = ["RefBatchNormalizationWorkload", "RefSoftmaxWorkload"]


@ref_workload(BatchNormalizationDescriptor)
class RefBatchNormalizationWorkload(RefWorkload[BatchNormalizationDescriptor]):
    def compute(self, input: Array, mean: Array, variance: Array, beta: Array, gamma: Array) -> Array:
        layout, scale = self.parameters.layout, gamma / np.sqrt(variance + self.parameters.epsilon)
        return in_layout((channels_last(input, layout) - mean) * scale + beta, layout)


@ref_workload(SoftmaxDescriptor)
class RefSoftmaxWorkload(RefWorkload[SoftmaxDescriptor]):
    def compute(self, input: Array) -> Array:
        axis, scores = self.parameters.axis, input * self.parameters.beta
        powers = np.exp(scores - scores.max(axis, keepdims=True, initial=-np.inf))
        return np.asarray(powers / powers.sum(axis, keepdims=True))
