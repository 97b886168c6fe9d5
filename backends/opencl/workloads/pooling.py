"""Runs pooling of any spatial rank. A window over the whole image is a reduction."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.pooling import global_pooling, pooling
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.workloads.base import ClWorkload


@cl_workload(L.PoolingDescriptor)
class ClPoolingWorkload(ClWorkload[L.PoolingDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        layer, input = self.parameters, self.input(0)
        rank, (_, sizes, _) = len(input.shape), layer.layout.unpack(input.shape)
        is_global = layer.window == layer.spans(layer.window) == sizes and not any(map(any, layer.pads(sizes, sizes)))
        if is_global:
            yield global_pooling(input, self.destination, layer.layout.spatial_axes(rank), layer.algorithm, self.tuning)
        else:
            order = layer.layout.permutation_to(L.DataLayout.NHWC, rank)
            yield pooling(input.transposed(order), self.destination.transposed(order), layer, self.tuning)
