"""Sends a kernel's values through the elementwise layers that are fused to it, and into the output."""

from collections.abc import Sequence

import attrs

from netwright.backends.common.formulas import Link, evaluate_chain
from netwright.backends.opencl.formulas import formula
from netwright.backends.opencl.language import Index, Kernel
from netwright.backends.opencl.values import ClValue
from netwright.backends.opencl.views import View


@attrs.frozen
class Destination:
    """The output, and the chain that leads to it. The chain's inputs are the kernel's value and then the `operands`."""

    output: View
    links: tuple[Link, ...] = ()
    operands: tuple[View, ...] = ()
    """Broadcast to the output's shape."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The output's shape."""
        return self.output.shape

    def transposed(self, permutation: Sequence[int]) -> "Destination":
        """The output and the operands, all transposed alike."""
        return self._with([view.transposed(permutation) for view in (self.output, *self.operands)])

    def reshaped(self, shape: Sequence[int]) -> "Destination":
        """The output and the operands, all reshaped alike."""
        return self._with([view.reshaped(shape) for view in (self.output, *self.operands)])

    def sliced(self, slices: Sequence[slice]) -> "Destination":
        """The same part of the output and of each operand."""
        return self._with([view.sliced(slices) for view in (self.output, *self.operands)])

    def _with(self, views: Sequence[View]) -> "Destination":
        return Destination(views[0], self.links, tuple(views[1:]))


class Result:
    """A `Destination` inside a kernel. Every template stores through one, so GpuFsa can fuse into any."""

    def __init__(self, kernel: Kernel, destination: Destination, *, as_bits: bool = False) -> None:
        self._kernel, self._links = kernel, destination.links
        self._output = kernel.writes(destination.output, as_bits=as_bits)
        self.scalar = self._output.scalar
        self._operands = [kernel.reads(view) for view in destination.operands]

    def store(self, indices: Sequence[Index], value: str, width: int = 1) -> None:
        """Add the lines that apply the chain to a vector of `width`, and write it at `indices`."""
        if self._links:
            inputs = [value, *(operand.load(indices, width) for operand in self._operands)]
            value = evaluate_chain(self._links, [ClValue(self._kernel, each, width) for each in inputs], formula).name
        self._output.store(indices, value, width)
