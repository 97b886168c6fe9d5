"""Runs the layers that only move elements, of any type."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.common.movement import movement_refusal, moves
from netwright.backends.common.parameters import crops_and_growth, parameter_refusal, parameter_value
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.runtime.launch import fixed
from netwright.backends.cpu.workloads.base import AnySizeWorkload, D
from netwright.backends.reference.tensor.pad import RefPadWorkload
from netwright.core import Array, Dim, ITensorHandle, Layer, OutputSlot, TensorHandle, TensorInfo
from netwright.core.runtime.binding import Binding, VaryingTensorHandle, rebound
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from netwright.core.runtime.views import Span, View
from netwright.layers.vision.space_to_depth import RegroupingDescriptor


def requantization_refusal(inputs: Iterable[OutputSlot | None], output: OutputSlot) -> str | None:
    """Refuse a layer whose inputs and output are not all stored alike, since a plain copy would be wrong."""
    stored = {(each.info.data_type, each.info.quantization) for each in (*inputs, output) if each is not None}
    return "it changes the quantization" if len(stored) > 1 else None


@cpu_workload(L.TransposeDescriptor, L.ReshapingDescriptor, L.ReinterpretDescriptor, L.ViewsDescriptor)
@cpu_workload(L.StridedSliceDescriptor, L.ReverseDescriptor, L.BroadcastToDescriptor, L.TileDescriptor)
@cpu_workload(RegroupingDescriptor)
class CpuMovingWorkload(AnySizeWorkload[D]):
    """Runs a layer as assignments between views, by default those that `common.movement` describes."""

    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return movement_refusal(layer)

    @property
    def condition(self) -> Dim:
        return sum(self.view(handle).size for handle in self.data.outputs)

    def source(self, index: int) -> View:
        """The input to copy from, with any strides."""
        return self.view(self.handle(index))

    def calls(self) -> Iterable[Call]:
        outputs = list(map(self.view, self.data.outputs))
        for move in moves(self.parameters, self._input_infos(), [each.shape for each in outputs]):
            view = self.source(move.input).window(move.source)
            view = view if move.shape is None else self.input(move.input).reshape(move.shape)
            view = view if move.permutation is None else view.transpose(move.permutation)
            view = view if move.repeated is None else view.broadcast_to(move.repeated)
            target = outputs[move.output]
            target = target.window(move.target) if move.target else target.reshape(view.shape)
            yield from copies(target, view, self.target.lanes)

    def _input_infos(self) -> list[TensorInfo | None]:
        infos = [self.info(each) if each else None for each in self.data.inputs]
        if isinstance(self.parameters, L.StridedSliceDescriptor | L.ReverseDescriptor):
            infos[1:] = map(self.parameter, range(1, len(infos)))
            # Steps and axes decide which kernels run.
            deciding = infos[3:] if isinstance(self.parameters, L.StridedSliceDescriptor) else infos[1:]
            steps = getattr(self.parameters, "strides", None) or ()
            for value in (*steps, *(value for info in deciding if info for value in info.elements or ())):
                fixed(value)
        return infos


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

    def calls(self) -> Iterable[Call]:
        input, output, pads = self.source(0), self.output, self.parameter(1)
        crops, growth = crops_and_growth(self.parameters, pads and pads.known_values(), input.shape)
        kept, value = input.window(crops), self._value() if self.parameters.mode is L.PaddingMode.CONSTANT else None
        inside = [Span(before, size) for size, (before, _) in zip(kept.shape, growth, strict=True)]
        padded = [axis for axis in reversed(range(input.ndim)) if growth[axis] != (0, 0)]
        if value is None and not all(isinstance(n, int) for axis in padded for n in (kept.shape[axis], *growth[axis])):
            yield from self._gathered(crops, growth)
            return
        yield from copies(output.window(inside), kept, self.target.lanes)
        for axis in padded:
            slab, (before, after), size = output.window(inside[:axis]), growth[axis], kept.shape[axis]
            for border in (Span(0, before), Span(before + size, after)):
                if value is not None:
                    target = slab.along(axis, border)
                    yield from copies(target, value.broadcast_to(target.shape), self.target.lanes)
                    continue
                start, origins = (
                    fixed(border.start),
                    _origins(self.parameters.mode, inside[axis], growth[axis], Binding({}, {})),
                )
                for to, of in _progressions(origins[start : start + fixed(border.length)].tolist(), start):
                    yield from copies(slab.along(axis, to), slab.along(axis, of), self.target.lanes)

    def _gathered(self, crops: Sequence[Span], growth: Sequence[tuple[Dim, Dim]]) -> Iterator[Call]:
        """Pad an axis at a time through a table of origins, since how a border repeats the data depends on sizes."""
        input = self.input(0)
        axes = [axis for axis, size in enumerate(input.shape) if (crops[axis].length, *growth[axis]) != (size, 0, 0)]
        for axis in reversed(axes):
            shape = (*input.shape[:axis], *self.output.shape[axis:])
            output = self.output if axis == axes[0] else self.temporary(shape, input.dtype)
            table = self.table(functools.partial(_origins, self.parameters.mode, crops[axis], growth[axis]))
            kernel = Gather.of(input, range(axis, axis + 1), shape[axis : axis + 1], 8)
            yield kernel, [output, input, table, np.zeros(2, np.int64)]
            input = output

    def _value(self) -> View:
        """The fill value as it is stored."""
        info, given = self.handle(0).info, self.data.inputs[2]
        if given and not info.quantization:
            return self.input(2).reshape(())
        compute = functools.partial(_stored_value, self.data.parameters, info, given)
        varies = isinstance(given, VaryingTensorHandle)
        return View.dense(self.table(compute).base if varies else compute(Binding({}, {})), (), info.data_type.numpy)


def _origins(mode: Any, kept: Span, growth: tuple[Dim, Dim], binding: Binding) -> Array:
    """For each position along a padded axis, the one among `kept` that it repeats."""
    start, length, *pair = binding.evaluate([kept.start, kept.length, *growth])
    return np.pad(np.arange(start, start + length, dtype=np.int64), pair, mode.value)


def _stored_value(pad: L.PadDescriptor, info: TensorInfo, given: ITensorHandle | None, binding: Binding) -> Array:
    """Let CpuRef round a Pad's value, by padding an empty vector."""
    empty, result = TensorHandle(info.with_shape((0,))), TensorHandle(info.with_shape((1,)))
    value = given and TensorHandle(given.info, parameter_value(rebound(given, binding)))
    RefPadWorkload(create_queue_descriptor(pad.with_changes(pads=((1, 0),)), [empty, None, value], [result])).execute()
    return result.map()


def _progressions(origins: Sequence[int], offset: int) -> Iterator[tuple[Span, Span]]:
    """Split a border into stretches whose `origins` are evenly spaced, and yield each as a target and a source.

    The border starts at `offset`.
    """
    start = 0
    while start < len(origins):
        first, stop = origins[start], start + 1
        step = origins[stop] - first if stop < len(origins) else 0
        while stop < len(origins) and origins[stop] - origins[stop - 1] == step:
            stop += 1
        yield Span(offset + start, stop - start), Span(first, stop - start, step)
        start = stop
