"""Converts integers and truth values to float32, or to integers of another width."""

import attrs
from llvmlite import ir

from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.values import FLOAT, Index
from netwright.core import DataType, Dim, Shape

_STRIP = 2048


@attrs.frozen
class Cast(KernelSpec):
    """Converts `size` elements from `source` to `target`. Buffers: the output, the input. A task is a strip of them."""

    size: Dim = attrs.field(eq=False)
    source: DataType
    target: DataType

    @property
    def cost(self) -> Dim:
        return self.size * 2 * STREAMING_COST

    @property
    def sizes(self) -> Shape:
        return (self.size,)

    def emit(self, k: Kernel) -> None:
        for task in k.tasks(ceil_divide(k.size(0), _STRIP)):
            stop = k.size(0).minimum((task + 1) * _STRIP)
            whole = stop - stop % k.lanes
            for at in k.range(task * _STRIP, whole, k.lanes):
                self._convert(k, at, k.lanes)
            for at in k.range(whole, stop):
                self._convert(k, at, 1)

    def _convert(self, k: Kernel, at: Index, count: int) -> None:
        old, new, is_signed = self.source.numpy.itemsize, self.target.numpy.itemsize, self.source.numpy.kind == "i"
        builder, value = at.builder, (Bytes.of(k, 1) + at * old).load(ir.VectorType(ir.IntType(8 * old), count))
        if self.target is DataType.FLOAT32:
            value = (builder.sitofp if is_signed else builder.uitofp)(value, ir.VectorType(FLOAT, count))
        else:
            resize = builder.trunc if new < old else builder.sext if is_signed else builder.zext
            value = resize(value, ir.VectorType(ir.IntType(8 * new), count))
        (Bytes.of(k, 0) + at * new).store(value)
