"""Copies the slices that a list of indices picks, for Gather and for nearest Resize."""

import attrs

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.kernels.movement import TASK_BYTES, Run
from netwright.core import Dim, Shape, dims
from netwright.core.runtime.views import View


@attrs.frozen
class Gather(KernelSpec):
    """Does `output[batch, item, n] = input[batch, item, indices[batch, n]]`, where each is one `run` of bytes.

    Buffers: the output, the input, the indices, and two int64 that become 1 and the index if one is out of range.
    """

    batches: Dim = attrs.field(eq=False)
    items: Dim = attrs.field(eq=False)
    count: Dim = attrs.field(eq=False)
    limit: Dim = attrs.field(eq=False)
    pitch: Dim = attrs.field(eq=False)
    """The bytes from one run of the output to the next."""
    run: Run
    index_bytes: int

    @staticmethod
    def of(input: View, axes: range, indices: Shape, index_bytes: int, batch_dims: int = 0) -> "Gather":
        """The kernel for a dense output, and indices of this shape that count along the neighbouring `axes` as one."""
        cuts = 0, batch_dims, axes.start, axes.stop, input.ndim
        batches, items, limit, length = (dims.product(input.shape[cuts[n] : cuts[n + 1]]) for n in range(4))
        length *= input.itemsize
        return Gather(batches, items, dims.product(indices[batch_dims:]), limit, length, Run(length), index_bytes)

    @property
    def cost(self) -> Dim:
        return self.batches * self.items * self.count * dims.maximum(self.run.length // 2, 4) * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return self.batches, self.items, self.count, self.limit, self.pitch, self.run.length

    def emit(self, k: Kernel) -> None:
        batches, given_items, count, limit, pitch, length = map(k.size, range(6))
        output, input, indices, bad_index = (Bytes.of(k, n) for n in range(4))
        items, stretch = given_items.maximum(1), ceil_divide(k.index(TASK_BYTES), length.maximum(1))
        stretches = ceil_divide(count, stretch)
        for task in k.tasks(batches * items * stretches):  # with no item, the indices are checked all the same
            item, start = task // stretches, task % stretches * stretch
            own = indices + item // items * count * self.index_bytes
            for n in k.range(start, count.minimum(start + stretch)):
                given = (own + n * self.index_bytes).integer(self.index_bytes)
                index = (given < 0).select(given + limit, given)
                is_inside = (index > -1) & (index < limit)
                with k.when(is_inside & (given_items > 0)):
                    target, source = output + (item * count + n) * pitch, input + (item * limit + index) * length
                    self.run.copy(k, target, source, length)
                with k.when(~is_inside):
                    bad_index.store(k.index(1).value)
                    (bad_index + 8).store(given.value)
