"""A chain of elementwise layers."""

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.copying import streamed
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.backends.opencl.views import View, fewest_axes


def elementwise(first: View, destination: Destination, tuning: Tuning) -> Kernel:
    """Each element of `first`, which has the output's shape, goes through the destination's chain."""
    shape = fewest_axes(first, destination.output, *destination.operands)
    return streamed("elementwise", first.reshaped(shape), destination.reshaped(shape), tuning)
