"""Runs the layers that only move elements, of any type, from one view to another."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import (
    crops_and_growth,
    parameter_refusal,
    parameter_value,
    regrouping_refusal,
)
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.movement import copies
from netwright.backends.opencl.kernels.pad import pad
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.base import ClWorkload, D
from netwright.core import Array, Layer, TensorInfo
from netwright.layers.checks import axes_of
from netwright.layers.tensor.concat import view_slices

Move = tuple[View | Destination, View]
"""What to fill, and the view that it is filled from."""


class ClAnyTypeWorkload(ClWorkload[D]):
    """The base of the workloads that take tensors of every type."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return None

    def parameter(self, index: int) -> Array | None:
        """The value of an input that is constant or follows from the shapes, or None if it is absent."""
        return parameter_value(self.data.inputs[index])


class ClMovingWorkload(ClAnyTypeWorkload[D]):
    """The base of the workloads that only copy. A subclass defines `moves`."""

    @abstractmethod
    def moves(self) -> Iterable[Move]:
        """Yield each copy that the layer does, as its target and its source."""

    def kernels(self) -> Iterable[Kernel]:
        return [kernel for move in self.moves() for kernel in copies(*move, self.tuning)]


class ClViewingWorkload(ClMovingWorkload[D]):
    """The base of the workloads whose output is a view of their first input. A subclass defines `viewed`."""

    takes_epilogue = True

    @abstractmethod
    def viewed(self, input: View) -> View:
        """View the input as the output's elements in order: in the output's shape, or with its axes split."""

    def moves(self) -> Iterable[Move]:
        source = self.viewed(self.input(0))
        yield self.destination.reshaped(source.shape), source


@cl_workload(L.TransposeDescriptor)
class ClTransposeWorkload(ClViewingWorkload[L.TransposeDescriptor]):
    def viewed(self, input: View) -> View:
        return input.transposed(self.parameters.permutation)


@cl_workload(L.StridedSliceDescriptor)
class ClStridedSliceWorkload(ClViewingWorkload[L.StridedSliceDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:])

    def viewed(self, input: View) -> View:
        *entries, _ = self.parameters.index(input.shape, *map(self.parameter, range(1, 5)))
        return input.sliced([each if isinstance(each, slice) else slice(each, each + 1 or None) for each in entries])


@cl_workload(L.ReverseDescriptor)
class ClReverseWorkload(ClViewingWorkload[L.ReverseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:])

    def viewed(self, input: View) -> View:
        given, rank = self.parameter(1), len(input.shape)
        axes = axes_of(self.parameters.axes or () if given is None else given.tolist(), rank)
        return input.sliced([slice(None, None, -1 if axis in axes else 1) for axis in range(rank)])


@cl_workload(L.BroadcastToDescriptor)
class ClBroadcastToWorkload(ClViewingWorkload[L.BroadcastToDescriptor]):
    def viewed(self, input: View) -> View:
        return input.broadcast_to(self.output().shape)


@cl_workload(L.TileDescriptor)
class ClTileWorkload(ClViewingWorkload[L.TileDescriptor]):
    def viewed(self, input: View) -> View:
        sizes = zip(self.output().shape, input.shape, strict=True)
        spread = input.reshaped([each for size in input.shape for each in (1, size)])
        return spread.broadcast_to([each for whole, size in sizes for each in (whole // size, size)])


@cl_workload(L.RegroupingDescriptor)
class ClRegroupingWorkload(ClViewingWorkload[L.RegroupingDescriptor]):
    """Runs ChannelShuffle, and the moves between space and depth or the batch, each as one transpose."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return regrouping_refusal(layer)

    def viewed(self, input: View) -> View:
        info = TensorInfo(input.shape, input.data_type)
        steps = self.parameters.regrouping(info)
        return input.reshaped(info.with_shape(steps.factors).static_shape).transposed(steps.permutation)


@cl_workload(L.PadDescriptor)
class ClPadWorkload(ClAnyTypeWorkload[L.PadDescriptor]):
    takes_epilogue = True

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:2])

    def kernels(self) -> Iterable[Kernel]:
        input, destination = self.input(0), self.destination
        crops, growth = crops_and_growth(self.parameters, self.parameter(1), input.shape)
        kept = input.sliced(crops)
        if kept.shape == destination.shape:
            return copies(destination, kept, self.tuning)
        if not kept.size:
            return copies(destination, self._value().broadcast_to(destination.shape), self.tuning)
        befores = [before for before, _ in growth]
        return [pad(kept, befores, self.parameters.mode, self._value(), destination, self.tuning)]

    def _value(self) -> View:
        if given := self.optional_input(2):
            return given.reshaped(())
        with np.errstate(over="ignore"):
            return self.uploaded(np.array(self.parameters.value).astype(self.output().data_type.numpy))


@cl_workload(L.MeasuringDescriptor)
class ClShapeWorkload(ClMovingWorkload[L.MeasuringDescriptor]):
    def moves(self) -> Iterable[Move]:
        measured = np.array(self.parameters.measure(self.input_shape(0)), self.output().data_type.numpy)
        yield self.output(), self.uploaded(measured)


@cl_workload(L.FillDescriptor)
class ClFillWorkload(ClMovingWorkload[L.FillDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output(), self.input(1).reshaped(()).broadcast_to(self.output().shape)


@cl_workload(L.ReshapingDescriptor, L.ReinterpretDescriptor)
class ClReshapeWorkload(ClMovingWorkload[L.ReshapingDescriptor | L.ReinterpretDescriptor]):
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
        windows = self.parameters.views_of(whole.shape, [each.shape for each in parts])
        for window, part in zip(windows, parts, strict=True):
            yield part, whole.sliced(view_slices(window))
