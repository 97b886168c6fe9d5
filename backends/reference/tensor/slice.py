"""Slices and reverses tensors, and keeps their triangles."""

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.backends.reference.quantized import stored_zero
from netwright.core import Array, ExecutionError
from netwright.layers import ReverseDescriptor, ReverseSequenceDescriptor, StridedSliceDescriptor, TriluDescriptor
from netwright.layers.checks import axes_of


@ref_workload(StridedSliceDescriptor)
class RefStridedSliceWorkload(RefWorkload[StridedSliceDescriptor]):
    def compute(self, input: Array, *others: Array | None) -> Array:
        return np.asarray(input[self.parameters.index(input.shape, *others)])


@ref_workload(ReverseDescriptor)
class RefReverseWorkload(RefWorkload[ReverseDescriptor]):
    def compute(self, input: Array, axes: Array | None) -> Array:
        return np.flip(input, axes_of(self.parameters.axes or () if axes is None else axes.tolist(), input.ndim))


@ref_workload(ReverseSequenceDescriptor)
class RefReverseSequenceWorkload(RefWorkload[ReverseSequenceDescriptor]):
    def compute(self, input: Array, lengths: Array) -> Array:
        axes = self.parameters.batch_axis, self.parameters.sequence_axis
        sequences, ends = np.moveaxis(input, axes, (0, 1)), lengths.astype(np.int64)[:, None]
        items, steps = np.arange(len(sequences))[:, None], np.arange(sequences.shape[1])
        if (wrong := ends[(ends < 0) | (ends > steps.size)]).size:
            raise ExecutionError(f"the length {wrong[0]} is out of range for sequences of {steps.size} steps")
        flipped: Array = sequences[items, np.where(steps < ends, ends - 1 - steps, steps)]
        return np.moveaxis(flipped, (0, 1), axes)


@ref_workload(TriluDescriptor)
class RefTriluWorkload(RefWorkload[TriluDescriptor]):
    def compute_stored(self, input: Array, diagonal: Array) -> Array:
        rows, columns = np.arange(input.shape[-2])[:, None], np.arange(input.shape[-1])
        kept = columns - rows >= diagonal.item() if self.parameters.upper else columns - rows <= diagonal.item()
        return np.where(kept, input, stored_zero(self.output_infos[0]))
