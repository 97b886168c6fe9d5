"""Layers that read their input through a table: Gather and Resize."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.base import Call, cpu_workload, type_refusal
from netwright.backends.cpu.copies import copies
from netwright.backends.cpu.kernels.copying import Run
from netwright.backends.cpu.kernels.gathering import Gather
from netwright.backends.cpu.kernels.resizing import Interpolate, tap_table
from netwright.backends.cpu.workloads.movement import CpuAnyTypeWorkload, parameter_refusal, requantization_refusal
from netwright.core import Array, ConstTensorHandle, DataType, ExecutionError, Layer, TensorHandle
from netwright.layers.sampling import AxisSamples


def _gather(output: Array, input: Array, indices: Array, axes: range, alarm: Array, batch_dims: int = 0) -> Call:
    """`indices` count along the neighbouring `axes` as one."""
    cuts = 0, batch_dims, axes.start, axes.stop, input.ndim
    batches, items, limit, length = (math.prod(input.shape[cuts[n] : cuts[n + 1]]) for n in range(4))
    kernel = Gather(batches, items, indices.size // batches, limit, Run(length * input.itemsize), indices.itemsize)
    return kernel, [output, input, indices, alarm]


@cpu_workload(L.GatherDescriptor)
class CpuGatherWorkload(CpuAnyTypeWorkload[L.GatherDescriptor]):
    """The kernel skips an index that is out of range, and sets an alarm that `execute` reads."""

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        kind = layer.source(1).info.data_type
        return None if kind in (DataType.INT32, DataType.INT64) else f"its indices are {kind}, not int32 or int64"

    @functools.cached_property
    def _alarm(self) -> Array:
        return np.zeros(1, np.bool_)

    @property
    def _axis(self) -> int:
        return self.parameters.axis % self.handle(0).info.rank

    @property
    def is_native(self) -> bool:
        return isinstance(self.handle(1), ConstTensorHandle) and not self._fault()

    def calls(self) -> Iterable[Call]:
        axes = range(self._axis, self._axis + 1)
        yield _gather(self.output, self.input(0), self.input(1), axes, self._alarm, self.parameters.batch_dims)

    def execute(self) -> None:
        self._alarm[0] = not self.launches  # with nothing to copy, no kernel looks at the indices
        super().execute()
        if self._alarm[0] and (fault := self._fault()):
            raise ExecutionError(fault)

    def _fault(self) -> str | None:
        indices, size = self.handle(1).map(), self.handle(0).info.static_shape[self._axis]
        wrong = indices[(indices < -size) | (indices >= size)]
        return (
            f"the index {wrong[0]} is out of range for axis {self._axis}, whose size is {size}" if wrong.size else None
        )


@cpu_workload(L.ResizeDescriptor)
class CpuResizeWorkload(CpuAnyTypeWorkload[L.ResizeDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        descriptor = layer.descriptor
        assert isinstance(descriptor, L.ResizeDescriptor)
        if descriptor.roi is not None or descriptor.antialias:
            return "it has no kernel for a region of interest or for antialiasing"
        blends = descriptor.method is not L.ResizeMethod.NEAREST
        reason = type_refusal([layer.source()]) if blends else requantization_refusal([layer.source()], layer.output)
        return reason or parameter_refusal(layer.sources[1:])

    def calls(self) -> Iterable[Call]:
        input = self.input(0)
        known = [each and TensorHandle(each.info, self.parameter(n)) for n, each in enumerate(self.data.inputs[1:], 1)]
        samples = self.parameters.create_queue_descriptor([self.handle(0), *known], self.data.outputs).samples()
        samples = {axis: each for axis, each in sorted(samples.items()) if not _keeps(each, input.shape[axis])}
        if not samples:
            return copies(self.output, input, self.target.lanes)
        is_nearest = self.parameters.method is L.ResizeMethod.NEAREST
        return [self._nearest(input, samples)] if is_nearest else self._blended(input, samples)

    def _nearest(self, input: Array, samples: Mapping[int, AxisSamples]) -> Call:
        axes = range(min(samples), max(samples) + 1)
        picks = [samples[axis].indices[:, 0] if axis in samples else np.arange(input.shape[axis]) for axis in axes]
        table = np.ravel_multi_index(np.ix_(*picks), input.shape[axes.start : axes.stop])
        return _gather(self.output, input, np.ascontiguousarray(table), axes, np.zeros(1, np.bool_))

    def _blended(self, input: Array, samples: dict[int, AxisSamples]) -> Iterable[Call]:
        """Interpolation is separable, so each pass takes one axis, and the next too if that is resized."""
        while samples:
            axis = min(samples)
            rows = samples.pop(axis)
            columns = samples.pop(axis + 1, None)
            stop = axis + (2 if columns else 1)
            if columns is None:
                rows, columns = AxisSamples(np.zeros((1, 1), np.int64), np.ones((1, 1)), np.zeros(1, np.bool_)), rows
            old = (1, *input.shape[axis:stop])[-2], input.shape[stop - 1]
            shape = (*self.output.shape[:stop], *input.shape[stop:])
            output, channels = np.empty(shape, np.float32) if samples else self.output, math.prod(shape[stop:])
            (height, row_taps), (width, column_taps) = rows.indices.shape, columns.indices.shape
            is_narrow = old[1] * channels < self.target.lanes
            kernel = Interpolate(
                math.prod(shape[:axis]), old, (height, width), channels, (row_taps, column_taps), is_narrow
            )
            yield kernel, [output, input, tap_table(rows, 1), tap_table(columns, channels)]
            input = output


def _keeps(samples: AxisSamples, size: int) -> bool:
    """Whether each position reads only itself."""
    return len(samples.indices) == size and not samples.weights[samples.indices != np.arange(size)[:, None]].any()
