"""Runs the layers that only move elements, of any type, from one view to another."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.common.movement import movement_refusal, moves
from netwright.backends.common.parameters import crops_and_growth, parameter_refusal, parameter_value
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.movement import copies
from netwright.backends.opencl.kernels.pad import pad
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.base import ClWorkload, D
from netwright.core import BaseDescriptor, Layer
from netwright.layers.tensor.shape import MeasuringDescriptor
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


def _slices(spans: Iterable[Any]) -> list[slice]:
    """Turn spans of fixed sizes into Python's slices."""
    stops = ((start, start + length * step, step) for start, length, step in spans)
    return [slice(start, stop if stop >= 0 or start == stop else None, step) for start, stop, step in stops]


class ClAnyTypeWorkload(ClWorkload[D]):
    """The base of the workloads that take tensors of every type."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return None


@cl_workload(L.ReshapingDescriptor, L.ReinterpretDescriptor, L.OriginsDescriptor, L.ViewsDescriptor)
class ClMovingWorkload(ClWorkload[BaseDescriptor]):
    """Runs a layer as the copies that `common.movement` describes. The planner often makes these ones needless."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return movement_refusal(layer)

    def kernels(self) -> Iterable[Kernel]:
        infos = [each.info if each else None for each in self.data.inputs]
        move: Any  # its sizes are numbers, as the handles' are
        for move in moves(self.parameters, infos, [each.shape for each in self.data.outputs]):
            view = self.input(move.input).sliced(_slices(move.source))
            view = view if move.shape is None else view.reshaped(move.shape)
            view = view if move.permutation is None else view.transposed(move.permutation)
            view = view if move.repeated is None else view.broadcast_to(move.repeated)
            target = Destination(self.output(move.output)) if move.output else self.destination
            yield from copies(target.sliced(_slices(move.target)).reshaped(view.shape), view, self.tuning)


@cl_workload(L.TransposeDescriptor, L.StridedSliceDescriptor, L.ReverseDescriptor, L.BroadcastToDescriptor)
@cl_workload(L.TileDescriptor, RegroupingDescriptor)
class ClViewingWorkload(ClMovingWorkload):
    """Runs a layer that is a single copy into its whole output, which an epilogue can follow."""

    takes_epilogue = True


@cl_workload(L.PadDescriptor)
class ClPadWorkload(ClAnyTypeWorkload[L.PadDescriptor]):
    takes_epilogue = True

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:2])

    def kernels(self) -> Iterable[Kernel]:
        input, destination = self.input(0), self.destination
        crops, growth = crops_and_growth(self.parameters, parameter_value(self.data.inputs[1]), input.shape)
        kept = input.sliced(_slices(crops))
        if kept.shape == destination.shape:
            return copies(destination, kept, self.tuning)
        if not kept.size:
            return copies(destination, self._value().broadcast_to(destination.shape), self.tuning)
        befores: Any = [before for before, _ in growth]
        return [pad(kept, befores, self.parameters.mode, self._value(), destination, self.tuning)]

    def _value(self) -> View:
        if given := self.optional_input(2):
            return given.reshaped(())
        with np.errstate(over="ignore"):
            return self.uploaded(np.array(self.parameters.value).astype(self.output().data_type.numpy))


@cl_workload(MeasuringDescriptor)
class ClShapeWorkload(ClAnyTypeWorkload[MeasuringDescriptor]):
    def kernels(self) -> Iterable[Kernel]:
        measured = np.array(self.parameters.measure(self.input_shape(0)), self.output().data_type.numpy)
        return copies(self.destination, self.uploaded(measured), self.tuning)


@cl_workload(L.FillDescriptor)
class ClFillWorkload(ClAnyTypeWorkload[L.FillDescriptor]):
    def kernels(self) -> Iterable[Kernel]:
        return copies(self.destination, self.input(1).reshaped(()).broadcast_to(self.output().shape), self.tuning)
