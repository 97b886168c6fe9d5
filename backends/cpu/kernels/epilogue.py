"""Emits the end of a kernel: its sums pass through the fused elementwise layers, and are stored."""

import functools
from collections.abc import Callable, Sequence

from netwright import layers as L
from netwright.backends.common.epilogue import Broadcast, Epilogue
from netwright.backends.common.formulas import Link, evaluate_chain
from netwright.backends.cpu.codegen.language import Kernel, Variable
from netwright.backends.cpu.codegen.values import Index, Int, Pointer, Vector

_ADD = L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.ADD)
ADD_BIAS = Epilogue((Link(_ADD, (0, 1)),), (Broadcast.PER_CHANNEL,))
"""Kernels know no bias: it is the first operand of their epilogue."""


class ResultWriter:
    """Applies an epilogue to sums, and stores them in a matrix of pixels by `channels`.

    The epilogue's operands are the buffers from `first` on. The matrix is buffer 0, unless `output` is given.
    """

    def __init__(self, k: Kernel, epilogue: Epilogue, channels: int, first: int, output: Pointer | None = None) -> None:
        self._k, self._links, self._channels = k, epilogue.links, channels
        self._output = k.buffer(0) if output is None else output
        self._operands = [(k.buffer(first + n), kind) for n, kind in enumerate(epilogue.operands)]

    def prefetch(self, pixel: Index, channel: Index, length: int) -> None:
        """Ask for the cache lines that `store` will touch, in the output and in each whole operand."""
        position = pixel * self._channels + channel
        for buffer in (self._output, *(buffer for buffer, kind in self._operands if kind is Broadcast.WHOLE)):
            for offset in range(0, length, self._k.target.line_bytes // 4):
                (buffer + position + offset).prefetch()

    def store(self, sums: Sequence[Variable], pixel: Index, channel: Index, length: int) -> None:
        """Finish and store `length` channels of one pixel, from `channel` on. `sums` has their vectors."""
        position = pixel * self._channels + channel
        starts: dict[Broadcast, Int] = {Broadcast.SCALAR: 0, Broadcast.PER_CHANNEL: channel, Broadcast.WHOLE: position}
        operands = [(buffer + starts[kind], kind) for buffer, kind in self._operands]
        output = self._output + position
        for (offset, count), total in zip(self._k.vectors(length), sums, strict=True):
            loads = (functools.partial(_load, *operand, offset, count) for operand in operands)
            inputs: list[Vector | Callable[[], Vector]] = [total.value, *loads]
            (output + offset).store(evaluate_chain(self._links, inputs), count)


def _load(operand: Pointer, kind: Broadcast, offset: int, count: int) -> Vector:
    return operand.load(stride=0) if kind is Broadcast.SCALAR else (operand + offset).load(count)
