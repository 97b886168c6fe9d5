"""Slices picked by a list of indices."""

import attrs

from netwright.backends.cpu.kernels.copying import TASK_BYTES, Bytes, Run
from netwright.backends.cpu.language import BYTE, STREAMING_COST, Kernel, KernelSpec, ceil_divide


@attrs.frozen
class Gather(KernelSpec):
    """`output[batch, item, n] = input[batch, item, indices[batch, n]]`, where each is one `run`.

    Buffers: the output, the input, the indices, and a byte that is set if an index is out of range.
    """

    batches: int = attrs.field(eq=False)
    items: int = attrs.field(eq=False)
    count: int = attrs.field(eq=False)
    limit: int = attrs.field(eq=False)
    run: Run
    index_bytes: int

    @property
    def cost(self) -> int:
        return self.batches * self.items * self.count * max(self.run.length // 2, 4) * STREAMING_COST

    @property
    def sizes(self) -> tuple[int, ...]:
        stretch = ceil_divide(TASK_BYTES, self.run.length)
        stretches = ceil_divide(self.count, stretch)
        return self.batches, self.items, self.count, self.limit, self.run.length, stretch, stretches

    def emit(self, k: Kernel) -> None:
        batches, items, count, limit, length, stretch, stretches = map(k.size, range(7))
        output, input, indices, alarm = (Bytes.of(k, n) for n in range(4))
        for task in k.tasks(batches * items * stretches):
            item, start = task // stretches, task % stretches * stretch
            own = indices + item // items * count * self.index_bytes
            for n in k.range(start, count.minimum(start + stretch)):
                index = (own + n * self.index_bytes).integer(self.index_bytes)
                index = (index < 0).select(index + limit, index)
                is_inside = (index > -1) & (index < limit)
                with k.when(is_inside):
                    target, source = output + (item * count + n) * length, input + (item * limit + index) * length
                    self.run.copy(k, target, source, length)
                with k.when(~is_inside):
                    alarm.store(BYTE(1))
