"""Moving elements of any type from one view to another."""

from collections.abc import Iterator

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View, fewest_axes


def copies(target: View, source: View, tuning: Tuning) -> Iterator[Kernel]:
    """No kernel at all, if the planner has made the two the same memory."""
    if target.size and not target.is_same_memory(source):
        shape = fewest_axes(target, source) if target.shape == source.shape else (target.size,)
        kernel = Kernel("copy", tuning)
        read, written = (
            kernel.reads(source.reshaped(shape), as_bits=True),
            kernel.writes(target.reshaped(shape), as_bits=True),
        )
        width = kernel.width(shape[-1])
        indices = kernel.grid(*shape, last_step=width)
        written.store(indices, read.load(indices, width), width)
        yield kernel
