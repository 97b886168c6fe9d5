"""Layers that move elements of any type from one view to another."""

from abc import abstractmethod
from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.opencl.base import ClWorkload, D, cl_workload
from netwright.backends.opencl.kernels.copying import copies
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.core import Layer
from netwright.layers.views import view_slices

Move = tuple[View, View]
"""A view to fill, and the view that it is filled from."""


class ClMovingWorkload(ClWorkload[D]):
    """Write `moves`."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return None

    @abstractmethod
    def moves(self) -> Iterable[Move]: ...

    def kernels(self) -> Iterable[Kernel]:
        return [kernel for move in self.moves() for kernel in copies(*move, self.tuning)]


@cl_workload(L.TransposeDescriptor)
class ClTransposeWorkload(ClMovingWorkload[L.TransposeDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output(), self.input(0).transposed(self.parameters.permutation)


@cl_workload(L.ReshapingDescriptor)
class ClReshapeWorkload(ClMovingWorkload[L.ReshapingDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output(), self.input(0)


@cl_workload(L.OriginsDescriptor)
class ClConcatWorkload(ClMovingWorkload[L.OriginsDescriptor]):
    def moves(self) -> Iterable[Move]:
        inputs = [self.input(index) for index in range(len(self.data.inputs))]
        for window, input in zip(self.parameters.views([each.shape for each in inputs]), inputs, strict=True):
            yield self.output().sliced(view_slices(window)), input


@cl_workload(L.ViewsDescriptor)
class ClSplitterWorkload(ClMovingWorkload[L.ViewsDescriptor]):
    def moves(self) -> Iterable[Move]:
        whole, parts = self.input(0), [self.output(index) for index in range(len(self.data.outputs))]
        for window, part in zip(
            self.parameters.views_of(whole.shape, [each.shape for each in parts]), parts, strict=True
        ):
            yield part, whole.sliced(view_slices(window))
