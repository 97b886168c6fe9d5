"""Copies the slices that a list of indices picks, for Gather and for nearest Resize."""

import math

import attrs

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.kernels.movement import TASK_BYTES, Run
from netwright.core import Array


@attrs.frozen
class Gather(KernelSpec):
    """Does `output[batch, item, n] = input[batch, item, indices[batch, n]]`, where each is one `run` of bytes.

    Buffers: the output, the input, the indices, and two int64 that become 1 and the index if one is out of range.
    """

    batches: int = attrs.field(eq=False)
    items: int = attrs.field(eq=False)
    count: int = attrs.field(eq=False)
    limit: int = attrs.field(eq=False)
    pitch: int = attrs.field(eq=False)
    """The bytes from one run of the output to the next."""
    run: Run
    index_bytes: int

    @staticmethod
    def of(input: Array, indices: Array, axes: range, batch_dims: int = 0) -> "Gather":
        """The kernel for a dense output. `indices` count along the neighbouring `axes` as one."""
        cuts = 0, batch_dims, axes.start, axes.stop, input.ndim
        batches, items, limit, length = (math.prod(input.shape[cuts[n] : cuts[n + 1]]) for n in range(4))
        length *= input.itemsize
        return Gather(batches, items, indices.size // batches, limit, length, Run(length), indices.itemsize)

    @property
    def cost(self) -> int:
        return self.batches * self.items * self.count * max(self.run.length // 2, 4) * STREAMING_COST

    @property
    def sizes(self) -> tuple[int, ...]:
        stretch = ceil_divide(TASK_BYTES, self.run.length)
        stretches = ceil_divide(self.count, stretch)
        return self.batches, self.items, self.count, self.limit, self.pitch, self.run.length, stretch, stretches

    def emit(self, k: Kernel) -> None:
        batches, items, count, limit, pitch, length, stretch, stretches = map(k.size, range(8))
        output, input, indices, bad_index = (Bytes.of(k, n) for n in range(4))
        for task in k.tasks(batches * items * stretches):
            item, start = task // stretches, task % stretches * stretch
            own = indices + item // items * count * self.index_bytes
            for n in k.range(start, count.minimum(start + stretch)):
                given = (own + n * self.index_bytes).integer(self.index_bytes)
                index = (given < 0).select(given + limit, given)
                is_inside = (index > -1) & (index < limit)
                with k.when(is_inside):
                    target, source = output + (item * count + n) * pitch, input + (item * limit + index) * length
                    self.run.copy(k, target, source, length)
                with k.when(~is_inside):
                    bad_index.store(k.index(1).value)
                    (bad_index + 8).store(given.value)
