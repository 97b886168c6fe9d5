"""Runs the layers that only move elements, of any type."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.common.movement import movement_refusal, moves
from netwright.backends.common.parameters import crops_and_growth, parameter_refusal, parameter_value
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.workloads.base import CpuWorkload, D
from netwright.backends.reference.tensor.pad import RefPadWorkload
from netwright.core import Array, Layer, OutputSlot, TensorHandle, require
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


def requantization_refusal(inputs: Iterable[OutputSlot | None], output: OutputSlot) -> str | None:
    """Refuse a layer whose inputs and output are not all stored alike, since a plain copy would be wrong."""
    stored = {(each.info.data_type, each.info.quantization) for each in (*inputs, output) if each is not None}
    return "it changes the quantization" if len(stored) > 1 else None


@cpu_workload(L.TransposeDescriptor, L.ReshapingDescriptor, L.ReinterpretDescriptor, L.ViewsDescriptor)
@cpu_workload(L.StridedSliceDescriptor, L.ReverseDescriptor, L.BroadcastToDescriptor, L.TileDescriptor)
@cpu_workload(RegroupingDescriptor)
class CpuMovingWorkload(CpuWorkload[D]):
    """Runs a layer as assignments between NumPy views, by default those that `common.movement` describes."""

    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return movement_refusal(layer)

    @property
    def has_results(self) -> bool:
        return any(handle.info.size for handle in self.data.outputs)

    def assignments(self) -> Iterable[tuple[Array, Array]]:
        """Yield each `target[...] = source` that the layer does, in order, as the two views."""
        for move in moves(self.data):
            input, output = self.input(move.input), self.data.outputs[move.output].map()
            is_dense = input.flags.c_contiguous and output.flags.c_contiguous  # or else `reshape` may give a copy
            require(is_dense or move.shape is None, "CpuAcc reshapes only dense arrays; use `np.ascontiguousarray`")
            view = _window(input, move.source)
            view = view if move.shape is None else view.reshape(move.shape)
            view = view if move.permutation is None else view.transpose(move.permutation)
            view = view if move.repeated is None else np.broadcast_to(view, move.repeated)
            yield _window(output, move.target).reshape(view.shape), view

    def calls(self) -> Iterable[Call]:
        return [call for views in self.assignments() for call in copies(*views, self.target.lanes)]


@cpu_workload(L.OriginsDescriptor)
class CpuConcatWorkload(CpuMovingWorkload[L.OriginsDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return requantization_refusal(layer.sources, layer.output)


@cpu_workload(L.PadDescriptor)
class CpuPadWorkload(CpuMovingWorkload[L.PadDescriptor]):
    """Copies the data, and then fills the borders from the last axis to the first, from a value or from the output."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        _, pads, value = layer.sources
        return parameter_refusal([pads, value if layer.output.info.quantization else None])

    def assignments(self) -> Iterable[tuple[Array, Array]]:
        input = self.input(0)
        crops, growth = crops_and_growth(self.parameters, parameter_value(self.data.inputs[1]), input.shape)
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
        inputs = [empty, None, given and TensorHandle(given.info, parameter_value(given))]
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
