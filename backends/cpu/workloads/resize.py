"""Runs Resize, alone or into its window of a Concat. Nearest is a gather, and the other methods blend."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.common.parameters import parameter_refusal, type_refusal
from netwright.backends.common.resize import all_samples, keeps
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.gather import Gather
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.kernels.resize import Interpolate, tap_table
from netwright.backends.cpu.passes.resize import JoinedResizeDescriptor
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.movement import requantization_refusal
from netwright.core import Array, Dim, Layer, dims
from netwright.core.runtime.binding import Binding, rebound
from netwright.core.runtime.views import Span, View
from netwright.layers.vision.interpolation import AxisSamples

_Samples = Callable[[Binding], dict[int, AxisSamples]]
_ONE_ROW = AxisSamples(np.zeros((1, 1), np.int64), np.ones((1, 1)), np.zeros(1, np.bool_))
_SOME_SIZE = 5


@cpu_workload(L.ResizeDescriptor, JoinedResizeDescriptor)
class CpuResizeWorkload(AnySizeWorkload[L.ResizeDescriptor | JoinedResizeDescriptor]):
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
        parts = self.inputs_from(3)
        start: Dim = 0
        parts.insert(self.parameters.position, self.view(self.handle(0)))
        for position, part in enumerate(parts):
            window = self.output.along(part.ndim - 1, Span(start, part.shape[-1]))
            start += part.shape[-1]
            if position == self.parameters.position:
                yield from self._resized(self.parameters.resize, window)
            else:
                yield from copies(window, part, self.target.lanes)

    def samples(self, resize: L.ResizeDescriptor, binding: Binding) -> dict[int, AxisSamples]:
        """The samples of each resized axis, at these sizes."""
        handles = [each and rebound(each, binding) for each in self.data.inputs[:3]]
        return all_samples(binding.descriptor(resize), handles)

    def _resized(self, resize: L.ResizeDescriptor, window: View) -> Iterable[Call]:
        input, samples = self.input(0), functools.partial(self.samples, resize)
        first = samples(self.data.unbound.binding if self.data.unbound else Binding({}, {}))
        axes = [axis for axis, each in first.items() if not self._keeps(resize, axis, each, window.shape[axis])]
        if not axes:
            return copies(window, input, self.target.lanes)
        if resize.method is L.ResizeMethod.NEAREST:
            return [self._nearest(window, input, range(axes[0], axes[-1] + 1), samples)]
        return self._blended(window, input, {axis: first[axis].indices.shape[1] for axis in axes}, samples)

    def _keeps(self, resize: L.ResizeDescriptor, axis: int, samples: AxisSamples, new_size: Dim) -> bool:
        """Whether an axis stays as it is at every size. `samples` are those at the first."""
        input, scales = self.view(self.handle(0)), self.data.inputs[2]
        if input.shape[axis] != new_size or self.binding is None:
            return input.shape[axis] == new_size and keeps(samples, len(samples.indices))
        factors = self.info(scales).elements if scales else resize.scales
        if resize.aspect is not L.AspectPolicy.STRETCH or (scales and not factors):
            return False
        index, size = resize.resized_axes(input.ndim).index(axis), new_size if isinstance(new_size, int) else _SOME_SIZE
        scale = factors[index] if factors else None
        return scale in (None, 1) and keeps(resize.sample_axis(index, size, size, scale), size)

    def _nearest(self, window: View, input: View, axes: range, samples: _Samples) -> Call:
        def table(binding: Binding) -> Array:
            found, sizes = samples(binding), binding.evaluate(input.shape)
            flat = np.zeros((), np.int64)
            for axis in axes:
                picks = found[axis].indices[:, 0] if axis in found else np.arange(sizes[axis])
                flat = flat[..., None] * sizes[axis] + picks
            return flat

        kernel = Gather.of(input, axes, window.shape[axes.start : axes.stop], 8)
        kernel = attrs.evolve(kernel, pitch=_pitch(window, axes.stop) * window.itemsize)
        return kernel, [window, input, self.table(table), np.zeros(2, np.int64)]

    def _blended(self, window: View, input: View, taps: dict[int, int], samples: _Samples) -> Iterable[Call]:
        """Interpolate in passes. The axes are separable, so each takes one, and the next too if that is resized."""

        def table(axis: int, stride: Dim, binding: Binding) -> Array:
            return tap_table(samples(binding)[axis], *binding.evaluate([stride]))

        while taps:
            first = min(taps)
            axes = range(first, first + (2 if first + 1 in taps else 1))
            shape = (*window.shape[: axes.stop], *input.shape[axes.stop :])
            counts = [taps.pop(axis) for axis in axes]
            output, channels = self.temporary(shape) if taps else window, dims.product(shape[axes.stop :])
            old, new = (_pair(each[first : axes.stop]) for each in (input.shape, shape))
            pitch = _pitch(output, axes.stop)
            kernel = Interpolate(dims.product(shape[:first]), old, new, pitch, channels, _pair(counts))
            rows = self.table(functools.partial(table, first, 1)) if len(axes) == 2 else tap_table(_ONE_ROW, 1)
            yield kernel, [output, input, rows, self.table(functools.partial(table, axes[-1], channels))]
            input = output


def _pair(sizes: Sequence[Any]) -> tuple[Any, Any]:
    """One or two numbers, as those of the rows and of the columns."""
    *_, rows, columns = 1, *sizes
    return rows, columns


def _pitch(window: View, stop: int) -> Dim:
    """The elements between neighbours along the axes before `stop`, taken as one."""
    strides = [stride for size, stride in zip(window.shape[:stop], window.strides, strict=False) if size != 1]
    return strides[-1] // window.itemsize if strides else 0
