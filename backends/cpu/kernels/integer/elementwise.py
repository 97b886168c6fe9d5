"""Converts bytes to and from floats, and applies functions and arithmetic to them, element by element."""

import math
import operator
from collections.abc import Iterator

import attrs
import numpy as np

from netwright.backends.cpu.codegen.addresses import Elements
from netwright.backends.cpu.codegen.integers import Integers
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.integer.requantization import Encoding, multiplied, rounded
from netwright.backends.reference.integer.fixed_point import Multiplier
from netwright.core import Rounding
from netwright.layers import BinaryOperation

OPERATORS = {
    BinaryOperation.ADD: operator.add,
    BinaryOperation.SUBTRACT: operator.sub,
    BinaryOperation.MULTIPLY: operator.mul,
}
_TASK_ELEMENTS = 4096


def _stretches(k: Kernel, rows: int, size: int, width: int) -> Iterator[tuple[Index, Index, int]]:
    """Loop over this call's tasks in rows of `size` elements: the row, and the start and length of up to `width`."""
    parts = ceil_divide(size, _TASK_ELEMENTS)
    for task in k.tasks(rows * parts):
        row, part = task.unravel((rows, parts))
        for length in k.tile_length(part * _TASK_ELEMENTS, size, _TASK_ELEMENTS):
            for offset, count in k.tiles(length, width):
                yield row, part * _TASK_ELEMENTS + offset, count


@attrs.frozen
class _Stream(KernelSpec):
    """The base of the kernels that map `size` elements one to one. Buffers: the output, the input."""

    size: int

    @property
    def cost(self) -> int:
        return self.size * STREAMING_COST


@attrs.frozen
class Quantize(_Stream):
    """Stores floats as bytes: `round(x / scale) + zero point`, clamped. NaN gives the zero point."""

    output: Encoding
    scale: float
    rounding: Rounding

    def emit(self, k: Kernel) -> None:
        for _, at, length in _stretches(k, 1, self.size, 2 * k.lanes):
            reals = [(k.buffer(1) + at + offset).load(count) / self.scale for offset, count in k.vectors(length)]
            steps = [rounded(real.is_nan().select(k.vector(0), real), self.rounding) for real in reals]
            self.output.store(self.output.buffer(k, 0) + at, steps, length)


@attrs.frozen
class Dequantize(_Stream):
    """Turns bytes into floats: `(byte - zero point) * scale`."""

    input: Encoding
    scale: float

    def emit(self, k: Kernel) -> None:
        for _, at, count in _stretches(k, 1, self.size, k.lanes):
            steps = self.input.steps(self.input.buffer(k, 1) + at, k.lanes, count)
            (k.buffer(0) + at).store(steps.real() * self.scale, count)


@attrs.frozen
class Clamp(_Stream):
    """Limits bytes to the bounds of `stored`."""

    stored: Encoding

    def emit(self, k: Kernel) -> None:
        for _, at, count in _stretches(k, 1, self.size, 2 * k.lanes):
            values = (self.stored.buffer(k, 1) + at).load(count, bits=16)
            (self.stored.buffer(k, 0) + at).store(values.clip(self.stored.low, self.stored.high))


@attrs.frozen
class LookUp(_Stream):
    """Replaces each byte by its entry in the third buffer, a table of 256."""

    def emit(self, k: Kernel) -> None:
        output, input, table = (Elements(k.buffer(n), np.uint8) for n in range(3))
        for _, at, count in _stretches(k, 1, self.size, 4):
            for n in range(count):
                (output + at + n).store((table + (input + at + n).load(1, bits=64).first()).load(1))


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
        return rounded(real.is_nan().select(k.vector(0), real) / self.output_scale, self.rounding)


@attrs.frozen
class IntegerBinary(KernelSpec):
    """Adds, subtracts or multiplies two tensors of bytes, with broadcasting.

    Buffers: the output, and two inputs with `strides` along the output's axes. The last stride of each is 0 or 1.
    """

    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    inputs: tuple[Encoding, ...]
    output: Encoding
    operation: BinaryOperation
    scaling: FixedPointScaling | RealScaling

    @property
    def cost(self) -> int:
        return math.prod(self.shape) * 2 * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        *outer, size = self.shape
        for row, at, length in _stretches(k, math.prod(outer), size, 2 * k.lanes):
            results = []
            for offset, count in k.vectors(length):
                position, steps = [*row.unravel(outer), at + offset], []
                for n, (input, strides) in enumerate(zip(self.inputs, self.strides, strict=True)):
                    source = input.buffer(k, n + 1) + sum(map(operator.mul, position, strides))
                    steps.append(input.steps(source, k.lanes, count if strides[-1] else 1))
                results.append(self.scaling.apply(k, self.operation, steps))
            self.output.store(self.output.buffer(k, 0) + row * size + at, results, length)
