"""Computes each element on its own: by a chain of formulas on floats, or by one C expression on any types."""

from collections.abc import Sequence

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.movement import streamed
from netwright.backends.opencl.language import Kernel, lane, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View, fewest_axes


def elementwise(first: View, destination: Destination, tuning: Tuning) -> Kernel:
    """Write the kernel that sends each element of `first`, which has the output's shape, through the chain."""
    shape = fewest_axes(first, destination.output, *destination.operands)
    return streamed("elementwise", first.reshaped(shape), destination.reshaped(shape), tuning)


def from_expression(expression: str, inputs: Sequence[View], destination: Destination, tuning: Tuning) -> Kernel:
    """Write the kernel that computes each element by `expression`, which has {0}, {1} and so on for the `inputs`.

    An integer result wraps to the output's type.
    """
    inputs, data_type = [view.broadcast_to(destination.shape) for view in inputs], destination.output.data_type
    shape = fewest_axes(*inputs, destination.output, *destination.operands)
    kernel = Kernel("typed", tuning)
    tensors = [kernel.reads(view.reshaped(shape)) for view in inputs]
    result = Result(kernel, destination.reshaped(shape), as_bits=not data_type.is_float)
    scalar, width = result.scalar, kernel.width(shape[-1])
    indices = kernel.grid(*shape, last_step=width)
    loaded = [kernel.let(vector_type(width, each.scalar), each.load(indices, width)) for each in tensors]
    # Lane by lane, since on vectors true is -1 and types never mix.
    lanes = [f"({scalar})({expression.format(*(lane(each, n, width) for each in loaded))})" for n in range(width)]
    result.store(indices, f"({vector_type(width, scalar)})({', '.join(lanes)})", width)
    return kernel
