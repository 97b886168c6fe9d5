"""Runs Resize, alone or into its window of a Concat. Nearest is a gather, and the other methods blend."""

import math
from collections.abc import Iterable, Mapping

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal, type_refusal
from netwright.backends.common.resize import changing_samples
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.kernels.movement import copies, element_at
from netwright.backends.cpu.kernels.resize import Interpolate, tap_table
from netwright.backends.cpu.passes.resize import JoinedResizeDescriptor
from netwright.backends.cpu.workloads.base import CpuWorkload
from netwright.backends.cpu.workloads.movement import requantization_refusal
from netwright.core import Array, Layer
from netwright.layers.vision.interpolation import AxisSamples


@cpu_workload(L.ResizeDescriptor, JoinedResizeDescriptor)
class CpuResizeWorkload(CpuWorkload[L.ResizeDescriptor | JoinedResizeDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        descriptor = layer.descriptor
        if not isinstance(descriptor, L.ResizeDescriptor):
            return None
        if descriptor.roi is not None or descriptor.antialias:
            return "it has no kernel for a region of interest or for antialiasing"
        blends = descriptor.method is not L.ResizeMethod.NEAREST
        reason = type_refusal([layer.source()]) if blends else requantization_refusal([layer.source()], layer.output)
        return reason or parameter_refusal(layer.sources[1:])

    def calls(self) -> Iterable[Call]:
        if isinstance(self.parameters, L.ResizeDescriptor):
            yield from self._resized(self.parameters, self.output)
            return
        position, parts = self.parameters.position, self.inputs_from(3)
        widths = [part.shape[-1] for part in parts]
        widths.insert(position, self.input(0).shape[-1])
        windows = np.split(self.output, np.cumsum(widths[:-1]), axis=-1)
        yield from self._resized(self.parameters.resize, windows.pop(position))
        for window, part in zip(windows, parts, strict=True):
            yield from copies(window, part, self.target.lanes)

    def _resized(self, descriptor: L.ResizeDescriptor, window: Array) -> Iterable[Call]:
        input, samples = self.input(0), changing_samples(descriptor, self.data.inputs[:3], self.data.outputs)
        if not samples:
            return copies(window, input, self.target.lanes)
        if descriptor.method is L.ResizeMethod.NEAREST:
            return [_nearest(window, input, samples)]
        return _blended(window, input, samples, self.target.lanes)


def _nearest(window: Array, input: Array, samples: Mapping[int, AxisSamples]) -> Call:
    axes = range(min(samples), max(samples) + 1)
    picks = [samples[axis].indices[:, 0] if axis in samples else np.arange(input.shape[axis]) for axis in axes]
    table = np.ascontiguousarray(np.ravel_multi_index(np.ix_(*picks), input.shape[axes.start : axes.stop]))
    kernel = attrs.evolve(Gather.of(input, table, axes), pitch=_pitch(window, axes.stop) * window.itemsize)
    return kernel, [element_at(window), input, table, np.zeros(2, np.int64)]


def _blended(window: Array, input: Array, samples: dict[int, AxisSamples], lanes: int) -> Iterable[Call]:
    """Interpolate in passes. The axes are separable, so each pass takes one, and the next too if that is resized."""
    while samples:
        axis = min(samples)
        rows = samples.pop(axis)
        columns = samples.pop(axis + 1, None)
        stop = axis + (2 if columns else 1)
        if columns is None:
            rows, columns = AxisSamples(np.zeros((1, 1), np.int64), np.ones((1, 1)), np.zeros(1, np.bool_)), rows
        old = (1, *input.shape[axis:stop])[-2], input.shape[stop - 1]
        shape = (*window.shape[:stop], *input.shape[stop:])
        output, channels = np.empty(shape, np.float32) if samples else window, math.prod(shape[stop:])
        new, taps = zip(rows.indices.shape, columns.indices.shape, strict=True)
        kernel = Interpolate(
            math.prod(shape[:axis]), old, new, _pitch(output, stop), channels, taps, old[1] * channels < lanes
        )
        yield kernel, [element_at(output), input, tap_table(rows, 1), tap_table(columns, channels)]
        input = output


def _pitch(window: Array, stop: int) -> int:
    """The elements between neighbours along the axes before `stop`, taken as one."""
    strides = [stride for size, stride in zip(window.shape[:stop], window.strides, strict=False) if size > 1]
    return strides[-1] // window.itemsize if strides else 0
