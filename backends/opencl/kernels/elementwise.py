"""A chain of elementwise layers."""

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View, fewest_axes


def elementwise(first: View, destination: Destination, tuning: Tuning) -> Kernel:
    """Each element of `first`, which has the output's shape, goes through the destination's chain."""
    shape = fewest_axes(first, destination.output, *destination.operands)
    kernel = Kernel("elementwise", tuning)
    source, result = kernel.reads(first.reshaped(shape)), Result(kernel, destination.reshaped(shape))
    width = kernel.width(shape[-1])
    indices = kernel.grid(*shape, last_step=width)
    result.store(indices, source.load(indices, width), width)
    return kernel
