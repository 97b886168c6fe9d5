"""Elementwise layers that a kernel applies to its results before it stores them."""

from collections.abc import Sequence
from enum import Enum, auto

import attrs

from netwright import layers as L
from netwright.backends.common.formulas import evaluate
from netwright.backends.cpu.codegen.language import Kernel, Variable
from netwright.backends.cpu.codegen.values import Index, Int
from netwright.core import BaseDescriptor


class Operand(Enum):
    """How the other input of a binary layer covers the result."""

    SCALAR = auto()
    PER_CHANNEL = auto()
    WHOLE = auto()

    @staticmethod
    def of(shape: Sequence[int], result: Sequence[int]) -> "Operand | None":
        if len(shape) > len(result):
            return None
        full = (1,) * (len(result) - len(shape)) + tuple(shape)
        if all(size == 1 for size in full[:-1]) and full[-1] in (1, result[-1]):
            return Operand.SCALAR if full[-1] == 1 else Operand.PER_CHANNEL
        return Operand.WHOLE if full == tuple(result) else None


@attrs.frozen
class Step:
    descriptor: BaseDescriptor
    operand: Operand | None = None
    operand_is_left: bool = False


ADD_BIAS = Step(L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.ADD), Operand.PER_CHANNEL)


class Epilogue:
    """Writes buffer 0, a matrix of pixels by channels. The steps' operands are the buffers from `first` on."""

    def __init__(self, k: Kernel, steps: Sequence[Step], channels: int, first: int) -> None:
        self._steps, self._channels, self._output, self._vectors = steps, channels, k.buffer(0), k.vectors
        self._operands = [k.buffer(first + n) for n in range(sum(step.operand is not None for step in steps))]
        self._line = k.target.line_bytes // 4

    def prefetch(self, pixel: Index, channel: Index, length: int) -> None:
        """Ask for the lines that `store` will touch, in the output and in each whole operand."""
        position = pixel * self._channels + channel
        kinds = [step.operand for step in self._steps if step.operand]
        wholes = [buffer for buffer, kind in zip(self._operands, kinds, strict=True) if kind is Operand.WHOLE]
        for buffer in (self._output, *wholes):
            for offset in range(0, length, self._line):
                (buffer + position + offset).prefetch()

    def store(self, sums: Sequence[Variable], pixel: Index, channel: Index, length: int) -> None:
        """Finish `length` channels of one pixel, from `channel` on."""
        position = pixel * self._channels + channel
        starts: dict[Operand, Int] = {Operand.SCALAR: 0, Operand.PER_CHANNEL: channel, Operand.WHOLE: position}
        buffers = iter(self._operands)
        operands = [next(buffers) + starts[step.operand] if step.operand else None for step in self._steps]
        output = self._output + position
        for (offset, count), total in zip(self._vectors(length), sums, strict=True):
            value = total.value
            for step, operand in zip(self._steps, operands, strict=True):
                inputs = [value]
                if operand is not None:
                    is_scalar = step.operand is Operand.SCALAR
                    inputs.append(operand.load(stride=0) if is_scalar else (operand + offset).load(count))
                value = evaluate(step.descriptor, *(inputs[::-1] if step.operand_is_left else inputs))
            (output + offset).store(value, count)
