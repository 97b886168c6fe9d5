"""Resizes tensors with the tables of `ResizeQueueDescriptor.samples`."""

import numpy as np

from netwright.backends.common.accumulation import sum_type
from netwright.backends.reference.base import RefBaseWorkload, ref_workload
from netwright.backends.reference.quantized import saturate
from netwright.core import Array
from netwright.layers import ResizeDescriptor, ResizeMethod, ResizeQueueDescriptor
from netwright.layers.vision.interpolation import AxisSamples


@ref_workload(ResizeDescriptor)
class RefResizeWorkload(RefBaseWorkload[ResizeQueueDescriptor]):
    """Runs Resize on CpuRef, from a `ResizeQueueDescriptor`. Interpolation is separable, so it goes axis by axis."""

    def compute(self, input: Array, *_: Array | None) -> Array:
        parameters, samples = self.data.parameters, self.data.samples(input.shape)
        blends_integers = parameters.method is not ResizeMethod.NEAREST and input.dtype.kind != "f"
        output = input.astype(np.float64) if blends_integers else input
        for axis, axis_samples in samples.items():
            output = _resample(output, axis, axis_samples)
        for axis, axis_samples in samples.items():
            np.moveaxis(output, axis, 0)[axis_samples.outside] = parameters.extrapolation_value
        return saturate(np.rint(output), self.output_infos[0].data_type) if blends_integers else output


def _resample(x: Array, axis: int, samples: AxisSamples) -> Array:
    if samples.indices.shape[1] == 1:
        return x.take(samples.indices[:, 0], axis)
    along_axis = [len(samples.indices) if each == axis else 1 for each in range(x.ndim)]
    weights = samples.weights.T.astype(sum_type(x.dtype, samples.indices.shape[1]))
    taps = zip(samples.indices.T, weights.reshape(-1, *along_axis), strict=True)
    # A tap without weight adds nothing, even if it reads an infinity or a NaN.
    return np.asarray(sum(np.where(weight == 0, 0, x.take(index, axis) * weight) for index, weight in taps))
