"""Joins and splits tensors."""

import numpy as np

from netwright.backends.reference.base import RefBaseWorkload, RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import ConcatQueueDescriptor, OriginsDescriptor, ViewsDescriptor
from netwright.layers.tensor.concat import view_slices


@ref_workload(OriginsDescriptor)
class RefConcatWorkload(RefBaseWorkload[ConcatQueueDescriptor]):
    """Runs Concat on CpuRef: it copies each input to its window of the output. It takes a `ConcatQueueDescriptor`."""

    def compute(self, *inputs: Array) -> Array:
        output = np.empty(self.output_infos[0].static_shape, inputs[0].dtype)
        for window, input in zip(self.data.windows([input.shape for input in inputs]), inputs, strict=True):
            output[window] = input
        return output


@ref_workload(ViewsDescriptor)
class RefSplitterWorkload(RefWorkload[ViewsDescriptor]):
    def compute(self, input: Array, sizes: Array | None) -> list[Array]:
        views = self.parameters.views(input.shape, None if sizes is None else tuple(sizes.tolist()))
        return [input[view_slices(view)] for view in views]
