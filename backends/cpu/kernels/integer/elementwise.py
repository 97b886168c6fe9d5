"""Converts bytes to and from floats, and applies functions and arithmetic to them, element by element."""

import operator
from collections.abc import Callable, Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Pointer
from netwright.backends.cpu.kernels.integer.requantization import MOST_STEPS, Encoding, multiplied, rounded
from netwright.backends.cpu.kernels.integer.tiling import part_length, parts
from netwright.backends.reference.integer.fixed_point import Multiplier
from netwright.core import Dim, Rounding, Shape, dims
from netwright.layers import BinaryOperation

OPERATORS = {
    BinaryOperation.ADD: operator.add,
    BinaryOperation.SUBTRACT: operator.sub,
    BinaryOperation.MULTIPLY: operator.mul,
}
_TASK_ELEMENTS = 4096


def _part(k: Kernel, number: Index, size: Dim, width: int) -> Iterator[tuple[Index, int]]:
    """Loop over one task's part of a row of `size` elements, giving the start and the length of up to `width`."""
    first = number * _TASK_ELEMENTS
    for length in part_length(k, first, size, _TASK_ELEMENTS):
        for offset, count in k.tiles(length, width):
            yield first + offset, count


@attrs.frozen
class Stream(KernelSpec):
    """The base of the kernels that map `size` elements one to one. Buffers: the output, the input."""

    size: Dim

    @property
    def cost(self) -> Dim:
        return self.size * STREAMING_COST

    def _stretches(self, k: Kernel, width: int) -> Iterator[tuple[Index, int]]:
        """Loop over this call's elements, giving the start and the length of up to `width`."""
        for task in k.tasks(parts(k, self.size, _TASK_ELEMENTS)):
            yield from _part(k, task, self.size, width)


@attrs.frozen
class Quantize(Stream):
    """Stores floats as bytes: `round(x / scale) + zero point`, clamped. NaN gives the zero point."""

    output: Encoding
    scale: float
    rounding: Rounding

    def emit(self, k: Kernel) -> None:
        for at, length in self._stretches(k, 2 * k.lanes):
            reals = [(k.buffer(1) + at + offset).load(count) / self.scale for offset, count in k.vectors(length)]
            steps = [rounded(real.is_nan().select(k.vector(0), real), self.rounding, k.target) for real in reals]
            self.output.store(k, self.output.buffer(k, 0) + at, steps, length)


@attrs.frozen
class Dequantize(Stream):
    """Turns bytes into floats: `(byte - zero point) * scale`."""

    input: Encoding
    scale: float

    def emit(self, k: Kernel) -> None:
        for at, count in self._stretches(k, k.lanes):
            steps = self.input.steps(self.input.buffer(k, 1) + at, k.lanes, count)
            (k.buffer(0) + at).store(steps.real() * self.scale, count)


@attrs.frozen
class Clamp(Stream):
    """Limits bytes to the bounds of `stored`."""

    stored: Encoding

    def emit(self, k: Kernel) -> None:
        for at, count in self._stretches(k, 2 * k.lanes):
            values = (self.stored.buffer(k, 1) + at).load(count, bits=16)
            (self.stored.buffer(k, 0) + at).store(values.clip(self.stored.low, self.stored.high))


@attrs.frozen
class FixedPointScaling:
    """Combines two inputs' steps in fixed point, as LiteRT does, and multiplies the outcome by `result`.

    For a sum or a difference, each is first shifted left and multiplied by its entry of `addends`, to share a scale.
    """

    result: Multiplier
    addends: tuple[Multiplier, ...] = ()
    shift: int = 0

    def apply(self, k: Kernel, operation: BinaryOperation, steps: list[Integers]) -> Integers:
        """Emit the operation, from the inputs' steps to the output's."""
        if self.addends:
            steps = [multiplied(x << self.shift, by, k.target) for x, by in zip(steps, self.addends, strict=True)]
        return multiplied(OPERATORS[operation](*steps), self.result, k.target)


@attrs.frozen
class RealScaling:
    """Combines two inputs as the float32 numbers that their steps stand for, and rounds the outcome."""

    scales: tuple[float, ...]
    output_scale: float
    rounding: Rounding

    def apply(self, k: Kernel, operation: BinaryOperation, steps: list[Integers]) -> Integers:
        """Emit the operation, from the inputs' steps to the output's."""
        real = OPERATORS[operation](*(x.real() * scale for x, scale in zip(steps, self.scales, strict=True)))
        if max(self.scales) * MOST_STEPS > float(np.finfo(np.float32).max):  # only an infinite operand leads to NaN
            real = real.is_nan().select(k.vector(0), real)
        return rounded(real / self.output_scale, self.rounding, k.target)


@attrs.frozen
class IntegerBinary(KernelSpec):
    """Adds, subtracts or multiplies two tensors of bytes, with broadcasting.

    Buffers: the output, two inputs. A task is a band of short rows, or a part of a long one.
    """

    shape: Shape
    """The output's, with at least two axes."""
    strides: tuple[Shape, ...]
    """Those of each input along the output's axes. The last is 0 or 1, and may have a name."""
    inputs: tuple[Encoding, ...]
    output: Encoding
    operation: BinaryOperation
    scaling: FixedPointScaling | RealScaling

    @property
    def cost(self) -> Dim:
        return dims.product(self.shape) * 2 * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        *outer, height, size = self.shape
        band = parts(k, _TASK_ELEMENTS, size)
        bands, strips = parts(k, height, band), parts(k, size, _TASK_ELEMENTS)
        spares = [None if isinstance(strides[-1], int) else k.scratch(k.lanes) for strides in self.strides]
        for task in k.tasks(bands * strips * dims.product(outer)):
            plane, number, strip = task.unravel((dims.product(outer), bands, strips))
            coordinates, top = plane.unravel(outer), number * band
            for row in k.range(top, (top + band).minimum(height)):
                output = self.output.buffer(k, 0) + (plane * height + row) * size
                readers = [self._reader(k, n, [*coordinates, row], spare) for n, spare in enumerate(spares)]
                for at, length in _part(k, strip, size, 4 * k.lanes):
                    results = [
                        self.scaling.apply(k, self.operation, [read(at + offset, count) for read in readers])
                        for offset, count in k.vectors(length)
                    ]
                    self.output.store(k, output + at, results, length)

    def _reader(
        self, k: Kernel, number: int, position: list[Index], spare: Pointer | None
    ) -> Callable[[Index, int], Integers]:
        """Find an input's row at `position`, and return the function that reads so many steps from a column on."""
        input, (*strides, step) = self.inputs[number], self.strides[number]
        row = input.buffer(k, number + 1) + sum(map(operator.mul, position, strides))
        if spare is not None:
            # If the row turns out to be one element, a whole vector of that is read again and again.
            repeated = Elements(spare, row.dtype)
            repeated.store(row.load(k.lanes, 1))
            row = row.where(k.index(step) > 0, repeated)
        return lambda column, count: input.steps(row + column * step, k.lanes, 1 if step == 0 else count)
