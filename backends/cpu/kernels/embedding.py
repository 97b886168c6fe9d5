"""Reduces bags of a table's rows, without storing the rows that it looks up.

for bag:                                         the tasks
    for strip of columns:
        for position in the bag:
            totals = combine(totals, table[indices[position], strip] * weights[position])
"""

import math
from collections.abc import Iterator

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.values import Index, Vector
from netwright.backends.cpu.kernels.gather import checked_index
from netwright.core import Dim, Shape

_STRIP_VECTORS = 4
_B = L.BagOperation
_COMBINATIONS = {
    _B.SUM: (Vector.__add__, 0),
    _B.MEAN: (Vector.__add__, 0),
    _B.MAX: (Vector.maximum, -math.inf),
    _B.MIN: (Vector.minimum, math.inf),
}


@attrs.frozen
class EmbeddingBag(KernelSpec):
    """Buffers: the output, two int64 as for `Gather`, the table, the starts, the ends, any indices, and any weights."""

    bags: Dim = attrs.field(eq=False)
    rows: Dim = attrs.field(eq=False)
    positions: Dim = attrs.field(eq=False)
    """How many indices there are, or else rows."""
    columns: Dim
    operation: L.BagOperation
    integer_bytes: tuple[int, ...]
    """The size of a start, of an end, and of an index if there are indices."""
    has_weights: bool

    @property
    def sizes(self) -> Shape:
        return self.bags, self.rows, self.positions

    @property
    def cost(self) -> Dim:
        return (self.bags + self.positions) * self.columns * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        combine, neutral = _COMBINATIONS[self.operation]
        for bag in k.tasks(k.size(0)):
            start, end = (_clamped(self._integer(k, number, bag), k.size(2)) for number in (0, 1))
            for column, length in k.tiles(self.columns, _STRIP_VECTORS * k.lanes):
                totals = {vector: k.variable(k.vector(neutral).widened()) for vector in k.vectors(length)}
                for position, row in self._rows(k, start, end):
                    for (offset, count), total in totals.items():
                        value = (k.buffer(2) + row * self.columns + column + offset).load(count)
                        if self.has_weights:
                            value *= (k.buffer(3 + len(self.integer_bytes)) + position).load(stride=0)
                        total.value = combine(total.value, value.widened())
                for (offset, count), total in totals.items():
                    value = total.value
                    if self.operation is _B.MEAN:
                        value /= value.converted((end - start).maximum(0))
                    (k.buffer(0) + bag * self.columns + column + offset).store(value.narrowed(), count)

    def _integer(self, k: Kernel, number: int, position: Index) -> Index:
        """Read one of the starts (0), the ends (1) or the indices (2)."""
        size = self.integer_bytes[number]
        return (Bytes.of(k, 3 + number) + position * size).integer(size)

    def _rows(self, k: Kernel, start: Index, end: Index) -> Iterator[tuple[Index, Index]]:
        """Loop over a bag's positions and their rows. An index that is out of range is noted and skipped."""
        for position in k.range(start, end):
            if len(self.integer_bytes) == 2:
                yield position, position
                continue
            row, is_inside = checked_index(k, self._integer(k, 2, position), k.size(1), Bytes.of(k, 1))
            with k.when(is_inside):
                yield position, row


def _clamped(bound: Index, size: Index) -> Index:
    """A bound of a Python slice, from 0 to `size`."""
    return (bound < 0).select(bound + size, bound).maximum(0).minimum(size)
