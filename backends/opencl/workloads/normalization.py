"""Runs softmax and the normalizations, in one kernel each."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.normalization import (
    batch_normalize,
    l2_normalize,
    local_response,
    softmax,
    standardize,
)
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.base import ClWorkload
from netwright.layers.checks import axes_of, axis_of


def _per_channel(values: View, input: View, layout: L.DataLayout) -> View:
    """Broadcast a scalar, or one value for each channel, to the input."""
    rank = len(input.shape)
    return values.reshaped((values.size, *[1] * (rank - 1 - layout.channel_axis(rank)))).broadcast_to(input.shape)


@cl_workload(L.SoftmaxDescriptor, L.LogSoftmaxDescriptor)
class ClSoftmaxWorkload(ClWorkload[L.SoftmaxDescriptor | L.LogSoftmaxDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        axis, log = axis_of(p.axis, len(input.shape)), isinstance(p, L.LogSoftmaxDescriptor)
        yield softmax(input, self.destination, axis, p.beta, self.tuning, log=log)


@cl_workload(L.LayerNormalizationDescriptor, L.RmsNormalizationDescriptor)
class ClLayerNormalizationWorkload(ClWorkload[L.LayerNormalizationDescriptor | L.RmsNormalizationDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        scale, bias = (view and view.broadcast_to(input.shape) for view in map(self.optional_input, (1, 2)))
        axes, centered = axes_of(p.axes, len(input.shape)), isinstance(p, L.LayerNormalizationDescriptor)
        yield standardize(
            input, scale, bias, self.destination, self.tuning, axes=axes, epsilon=p.epsilon, centered=centered
        )


@cl_workload(L.GroupNormalizationDescriptor, L.InstanceNormalizationDescriptor)
class ClGroupNormalizationWorkload(ClWorkload[L.GroupNormalizationDescriptor | L.InstanceNormalizationDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        shape, axis = input.shape, p.layout.channel_axis(len(input.shape))
        groups = p.groups if isinstance(p, L.GroupNormalizationDescriptor) else shape[axis]
        grouped = (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])
        scale, bias = (
            view and _per_channel(view, input, p.layout).reshaped(grouped) for view in map(self.optional_input, (1, 2))
        )
        axes, destination = set(range(1, len(grouped))) - {axis}, self.destination.reshaped(grouped)
        yield standardize(input.reshaped(grouped), scale, bias, destination, self.tuning, axes=axes, epsilon=p.epsilon)


@cl_workload(L.BatchNormalizationDescriptor)
class ClBatchNormalizationWorkload(ClWorkload[L.BatchNormalizationDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        statistics = [_per_channel(self.input(index), input, p.layout) for index in range(1, 5)]
        yield batch_normalize([input, *statistics], self.destination, p.epsilon, self.tuning)


@cl_workload(L.L2NormalizationDescriptor)
class ClL2NormalizationWorkload(ClWorkload[L.L2NormalizationDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        yield l2_normalize(input, self.destination, axis_of(p.axis, len(input.shape)), p.epsilon, self.tuning)


@cl_workload(L.NormalizationDescriptor)
class ClNormalizationWorkload(ClWorkload[L.NormalizationDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        input, p = self.input(0), self.parameters
        rank, is_across = len(input.shape), p.channel is L.NormalizationAlgorithmChannel.ACROSS
        axes = (p.layout.channel_axis(rank),) if is_across else p.layout.spatial_axes(rank)
        yield local_response(input, self.destination, axes, p, self.tuning)
