"""Combines elements of any type along the middle axis of [outer, length, inner], for running or final totals.

for outer, for a band of inner:                 the tasks
    for a vector of inner, or one element:  for length
"""

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer, TypedVariable
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.elementwise import vectors
from netwright.backends.cpu.kernels.typed import BINARY
from netwright.core import DataType, Dim, Shape, dims

_BAND = 256
_B = L.BinaryOperation


@attrs.frozen
class Lines(KernelSpec):
    """The base of the kernels that walk each line once. Buffers: the output, the input."""

    shape: Shape = attrs.field(eq=False)
    data_type: DataType
    operation: L.BinaryOperation

    @property
    def sizes(self) -> Shape:
        return self.shape

    @property
    def cost(self) -> Dim:
        return dims.product(self.shape) * 2 * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        outer, _, inner = map(k.size, range(3))
        bands = ceil_divide(inner, _BAND)
        for task in k.tasks(outer * bands):
            item, left = task // bands, task % bands * _BAND
            for at, lanes in vectors(k, left, inner.minimum(left + _BAND), 2 * k.lanes, 1):
                self.emit_lines(k, item, at, lanes)

    def emit_lines(self, k: Kernel, item: Index, at: Index, lanes: int) -> None:
        """Emit the work on `lanes` neighbouring lines."""
        raise NotImplementedError


@attrs.frozen
class Scan(Lines):
    """Stores the running sums or products. Those of floats are kept in float64."""

    exclusive: bool
    reverse: bool

    def emit_lines(self, k: Kernel, item: Index, at: Index, lanes: int) -> None:
        length, inner = k.size(1), k.size(2)
        output, input = (TypedPointer(k.buffer(n), self.data_type) + item * length * inner + at for n in range(2))
        wide = DataType.FLOAT64 if self.data_type.is_float else self.data_type
        total = TypedVariable(k, Typed.of(k, self.operation is _B.MULTIPLY, wide, lanes))
        for step in k.range(0, length):
            offset, before = (length - 1 - step if self.reverse else step) * inner, total.value
            value = (input + offset).load(lanes).cast(wide, k.target)
            total.value = (step > 0).select(BINARY[self.operation](before, value), value)  # 0 + -0 would lose the sign
            (output + offset).store((before if self.exclusive else total.value).cast(self.data_type, k.target))


@attrs.frozen
class Fold(Lines):
    """Stores the totals of integers or booleans, which no order changes."""

    def emit_lines(self, k: Kernel, item: Index, at: Index, lanes: int) -> None:
        length, inner, combine = k.size(1), k.size(2), BINARY[self.operation]
        input = TypedPointer(k.buffer(1), self.data_type) + item * length * inner + at
        total, done = TypedVariable(k, self._identity(k, lanes)), k.index(0)
        if lanes == 1:  # if the line is contiguous, most of it goes in vectors
            width = 2 * k.lanes
            parts, done = TypedVariable(k, self._identity(k, width)), (inner < 2).select(length - length % width, 0)
            with k.when(done > 0):
                for step in k.range(0, done, width):
                    parts.value = combine(parts.value, (input + step).load(width))
                total.value = parts.value.folded(combine)
        for step in k.range(done, length):
            total.value = combine(total.value, (input + step * inner).load(lanes))
        (TypedPointer(k.buffer(0), self.data_type) + item * inner + at).store(total.value)

    def _identity(self, k: Kernel, lanes: int) -> Typed:
        lowest, highest = (0, 1) if self.data_type is DataType.BOOL else self.data_type.integer_range
        identities = {_B.ADD: 0, _B.MULTIPLY: 1, _B.MAXIMUM: lowest, _B.MINIMUM: highest}
        return Typed.of(k, identities[self.operation], self.data_type, lanes)
