"""Runs the layers that only move elements, of any type. Each says what it does as assignments between NumPy views."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import (
    crops_and_growth,
    parameter_refusal,
    parameter_value,
    regrouping_refusal,
)
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.workloads.base import CpuWorkload, D
from netwright.backends.reference.tensor.pad import RefPadWorkload
from netwright.core import Array, Layer, OutputSlot, TensorHandle
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.layers.tensor.concat import view_slices

Move = tuple[Array, Array]
"""A view to fill, and the view that it is filled from."""


def requantization_refusal(inputs: Iterable[OutputSlot | None], output: OutputSlot) -> str | None:
    """Refuse a layer whose inputs and output are not all stored alike, since a plain copy would be wrong."""
    stored = {(each.info.data_type, each.info.quantization) for each in (*inputs, output) if each is not None}
    return "it changes the quantization" if len(stored) > 1 else None


class CpuMovingWorkload(CpuWorkload[D]):
    """The base of the workloads that only copy. A subclass defines `moves`."""

    only_float32 = False

    def parameter(self, index: int) -> Array | None:
        """The value of an input that is constant or follows from the shapes, or None if it is absent."""
        return parameter_value(self.data.inputs[index])

    @abstractmethod
    def moves(self) -> Iterable[Move]:
        """Yield each `target[...] = source` that the layer does, in order, as the two views."""

    def calls(self) -> Iterable[Call]:
        return [call for move in self.moves() for call in copies(*move, self.target.lanes)]


@cpu_workload(L.TransposeDescriptor)
class CpuTransposeWorkload(CpuMovingWorkload[L.TransposeDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output, self.input(0).transpose(self.parameters.permutation)


@cpu_workload(L.ReshapingDescriptor, L.ReinterpretDescriptor)
class CpuReshapeWorkload(CpuMovingWorkload[L.ReshapingDescriptor | L.ReinterpretDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output, self.input(0).reshape(self.output.shape)


@cpu_workload(L.OriginsDescriptor)
class CpuConcatWorkload(CpuMovingWorkload[L.OriginsDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return requantization_refusal(layer.sources, layer.output)

    def moves(self) -> Iterable[Move]:
        inputs = self.inputs_from(0)
        for view, input in zip(self.parameters.views([each.shape for each in inputs]), inputs, strict=True):
            yield _window(self.output, view_slices(view)), input


@cpu_workload(L.ViewsDescriptor)
class CpuSplitterWorkload(CpuMovingWorkload[L.ViewsDescriptor]):
    @property
    def has_results(self) -> bool:
        return any(handle.info.size for handle in self.data.outputs)

    def moves(self) -> Iterable[Move]:
        input, outputs = self.input(0), [handle.map() for handle in self.data.outputs]
        views = self.parameters.views_of(input.shape, [each.shape for each in outputs])
        for view, output in zip(views, outputs, strict=True):
            yield output, _window(input, view_slices(view))


@cpu_workload(L.StridedSliceDescriptor)
class CpuStridedSliceWorkload(CpuMovingWorkload[L.StridedSliceDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:])

    def moves(self) -> Iterable[Move]:
        input = self.input(0)
        yield self.output, input[self.parameters.index(input.shape, *map(self.parameter, range(1, 5)))]


@cpu_workload(L.ReverseDescriptor)
class CpuReverseWorkload(CpuMovingWorkload[L.ReverseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return parameter_refusal(layer.sources[1:])

    def moves(self) -> Iterable[Move]:
        input = self.input(0)
        yield self.output, self.parameters.propagate(input, self.parameter(1)) if input.ndim else input


@cpu_workload(L.BroadcastToDescriptor)
class CpuBroadcastToWorkload(CpuMovingWorkload[L.BroadcastToDescriptor]):
    def moves(self) -> Iterable[Move]:
        yield self.output, self.input(0)


@cpu_workload(L.TileDescriptor)
class CpuTileWorkload(CpuMovingWorkload[L.TileDescriptor]):
    def moves(self) -> Iterable[Move]:
        input = self.input(0)
        pairs = [(whole // size, size) for whole, size in zip(self.output.shape, input.shape, strict=True)]
        repeated = input.reshape([each for size in input.shape for each in (1, size)])
        yield self.output.reshape([each for pair in pairs for each in pair]), repeated


@cpu_workload(L.RegroupingDescriptor)
class CpuRegroupingWorkload(CpuMovingWorkload[L.RegroupingDescriptor]):
    """Runs ChannelShuffle, and the moves between space and depth or the batch, each as one transpose."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return regrouping_refusal(layer)

    def moves(self) -> Iterable[Move]:
        info = self.handle(0).info
        steps = self.parameters.regrouping(info)
        moved = self.input(0).reshape(info.with_shape(steps.factors).static_shape).transpose(steps.permutation)
        yield self.output.reshape(moved.shape), moved


@cpu_workload(L.PadDescriptor)
class CpuPadWorkload(CpuMovingWorkload[L.PadDescriptor]):
    """Copies the data, and then fills the borders from the last axis to the first, from a value or from the output."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        _, pads, value = layer.sources
        return parameter_refusal([pads, value if layer.output.info.quantization else None])

    def moves(self) -> Iterable[Move]:
        input = self.input(0)
        crops, growth = crops_and_growth(self.parameters, self.parameter(1), input.shape)
        kept = _window(input, crops)
        inside = [slice(before, before + size) for size, (before, _) in zip(kept.shape, growth, strict=True)]
        yield _window(self.output, inside), kept
        mode: Any = self.parameters.mode.value
        value = self._value() if mode == L.PaddingMode.CONSTANT else None
        for axis in reversed(range(input.ndim)):
            slab = _window(self.output, inside[:axis])
            for border in (slice(0, inside[axis].start), slice(inside[axis].stop, slab.shape[axis])):
                whole = (slice(None),) * axis
                if value is not None:
                    yield slab[*whole, border], value
                    continue
                origins = np.pad(np.arange(slab.shape[axis])[inside[axis]], growth[axis], mode)
                for to, of in _progressions(origins[border].tolist(), border.start):
                    yield slab[*whole, to], slab[*whole, of]

    def _value(self) -> Array:
        """The fill value as it is stored. CpuRef rounds it, by padding an empty vector."""
        info, given = self.handle(0).info, self.data.inputs[2]
        if given and not info.quantization:
            return self.input(2).reshape(())
        empty, result = TensorHandle(info.with_shape((0,))), TensorHandle(info.with_shape((1,)))
        inputs = [empty, None, given and TensorHandle(given.info, self.parameter(2))]
        one_more = self.parameters.with_changes(pads=((1, 0),))
        RefPadWorkload(create_queue_descriptor(one_more, inputs, [result])).execute()
        return result.map().reshape(())


def _window(array: Array, slices: Iterable[slice]) -> Array:
    index: Any = (*slices, ...)  # the ellipsis keeps even a scalar a view
    window: Array = array[index]
    return window


def _progressions(origins: Sequence[int], offset: int) -> Iterator[tuple[slice, slice]]:
    """Split a border into stretches whose `origins` are evenly spaced, and yield each as a target and a source slice.

    The border starts at `offset`.
    """
    start = 0
    while start < len(origins):
        first, stop = origins[start], start + 1
        step = origins[stop] - first if stop < len(origins) else 0
        while stop < len(origins) and origins[stop] - origins[stop - 1] == step:
            stop += 1
        end = origins[stop - 1] + (step or 1)
        yield slice(offset + start, offset + stop), slice(first, end if end >= 0 else None, step or 1)
        start = stop
