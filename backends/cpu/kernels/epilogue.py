"""Elementwise layers that a kernel applies to its results before it stores them."""

from collections.abc import Sequence
from enum import Enum, auto

import attrs

from netwright.backends.cpu.language import Kernel
from netwright.backends.cpu.values import Index, Vector
from netwright.backends.formulas import evaluate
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


class Epilogue:
    """Writes buffer 0, a matrix of pixels by channels. The steps' operands are the buffers from `first` on."""

    def __init__(self, k: Kernel, steps: Sequence[Step], channels: int, first: int) -> None:
        self._steps, self._channels, self._output = steps, channels, k.buffer(0)
        self._operands = [k.buffer(first + n) for n in range(sum(step.operand is not None for step in steps))]

    def store(self, value: Vector, pixel: Index, channel: Index, count: int) -> None:
        position, operands = pixel * self._channels + channel, iter(self._operands)
        for step in self._steps:
            inputs = [value]
            if step.operand is Operand.SCALAR:
                inputs.append(next(operands).load(stride=0))
            elif step.operand is not None:
                inputs.append((next(operands) + (position if step.operand is Operand.WHOLE else channel)).load(count))
            value = evaluate(step.descriptor, *(inputs[::-1] if step.operand_is_left else inputs))
        (self._output + position).store(value, count)
