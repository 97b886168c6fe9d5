"""Pooling."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.opencl.base import ClWorkload, cl_workload
from netwright.backends.opencl.kernels.pooling import pooling
from netwright.backends.opencl.language import Kernel


@cl_workload(L.PoolingDescriptor)
class ClPoolingWorkload(ClWorkload[L.PoolingDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input = self.input(0)
        order = self.parameters.layout.permutation_to(L.DataLayout.NHWC, len(input.shape))
        yield pooling(input.transposed(order), self.destination.transposed(order), self.parameters, self.tuning)
