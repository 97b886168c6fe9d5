"""Finds the extreme elements along the middle axis of [outer, length, inner], with ties and NaN as on CpuRef.

ArgExtreme has the loop nest of `scan`. TopK has

for outer, for inner:                                   the tasks
    fill a heap with the first k elements
    for a vector of the rest, if one beats the heap's worst:  for element
    empty the heap, worst first
"""

import attrs

from netwright import layers as L
from netwright.backends.cpu.codegen.language import STREAMING_COST, Kernel, KernelSpec
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer, TypedVariable
from netwright.backends.cpu.codegen.values import Index
from netwright.backends.cpu.kernels.scan import Lines
from netwright.backends.cpu.kernels.search.heap import Entry, Heap, sorting_key
from netwright.backends.cpu.kernels.typed import BINARY
from netwright.core import DataType, Dim, Shape, dims

_NARROW = 4


@attrs.frozen
class ArgExtreme(Lines):
    """Stores the position of each line's maximum or minimum. No line is empty."""

    select_last: bool
    index_type: DataType

    def emit_lines(self, k: Kernel, item: Index, at: Index, lanes: int) -> None:
        length, inner = k.size(1), k.size(2)
        input = TypedPointer(k.buffer(1), self.data_type) + item * length * inner + at
        best, place = TypedVariable(k, input.load(lanes)), TypedVariable(k, Typed.of(k, 0, DataType.INT64, lanes))
        done = k.index(0)
        if lanes == 1:  # a contiguous line goes in vectors, unless it is very short
            done = ((inner < 2) & (length > _NARROW - 1)).select(length, 0)
            for width, fits in ((_NARROW, (done > 0) & (done < 2 * k.lanes)), (2 * k.lanes, done > 2 * k.lanes - 1)):
                with k.when(fits):
                    place.value = self._along(k, input, length, width)
        for step in k.range(done, length):
            self._challenge(best, place, (input + step * inner).load(lanes), Typed.repeating(step, lanes))
        (TypedPointer(k.buffer(0), self.index_type) + item * inner + at).store(
            place.value.cast(self.index_type, k.target)
        )

    def _along(self, k: Kernel, input: TypedPointer, length: Index, lanes: int) -> Typed:
        """Search a line of at least one vector. Each lane keeps its own best, and then the lanes are compared."""
        best, place = TypedVariable(k, input.load(lanes)), TypedVariable(k, Typed.counting(k.index(0), lanes))
        for start in k.range(lanes, length, lanes):
            step = start.minimum(length - lanes)  # the last vector may overlap the one before it
            self._challenge(best, place, (input + step).load(lanes), Typed.counting(step, lanes))
        extreme = best.value.folded(BINARY[self.operation])
        ties = best.value.compare("==", extreme.repeated(lanes)) | best.value.is_nan()
        if self.select_last:
            return ties.select(place.value, 0).folded(Typed.maximum)
        return ties.select(place.value, Typed.repeating(length, lanes)).folded(Typed.minimum)

    def _challenge(self, best: TypedVariable, place: TypedVariable, later: Typed, position: Typed) -> None:
        beats = ">" if self.operation is L.BinaryOperation.MAXIMUM else "<"
        if self.select_last:
            wins = later.compare(f"{beats}=", best.value) | later.is_nan()
        else:
            wins = later.compare(beats, best.value) | (later.is_nan() & ~best.value.is_nan())
        best.value, place.value = wins.select(later, best.value), wins.select(position, place.value)


@attrs.frozen
class TopK(KernelSpec):
    """Buffers: the values, their positions, the input. `count` is from 1 up to the length."""

    shape: Shape = attrs.field(eq=False)
    count: Dim = attrs.field(eq=False)
    data_type: DataType
    index_type: DataType
    largest: bool

    @property
    def sizes(self) -> Shape:
        return *self.shape, self.count

    @property
    def cost(self) -> Dim:
        outer, length, inner = self.shape
        return dims.product((outer, inner, 2 * length + 200 * self.count)) * STREAMING_COST

    def emit(self, k: Kernel) -> None:
        outer, length, inner, count = map(k.size, range(4))
        heap, width = Heap(k, count, self.data_type), 2 * k.lanes
        for task in k.tasks(outer * inner):
            item, at = task // inner, task % inner
            input = TypedPointer(k.buffer(2), self.data_type) + item * length * inner + at
            for step in k.range(0, count):
                heap.put(step, self._entry(k, input, step))
            heap.order(count)
            for start in k.range(count, length, width):
                end, may_enter = (start + width).minimum(length), TypedVariable(k, Typed.of(k, 1, DataType.BOOL, width))
                with k.when((inner < 2) & (start + width < length + 1)):
                    keys = self._key(k, (input + start).load(width))
                    may_enter.value = keys.compare(">", heap.worst.key.repeated(width))
                with k.when(may_enter.value.any()):
                    for step in k.range(start, end):
                        heap.offer(self._entry(k, input, step), count)
            for rank, entry in heap.drain(count):
                to = (item * count + rank) * inner + at
                (TypedPointer(k.buffer(0), self.data_type) + to).store((input + entry.position.index() * inner).load(1))
                (TypedPointer(k.buffer(1), self.index_type) + to).store(entry.position.cast(self.index_type, k.target))

    def _key(self, k: Kernel, value: Typed) -> Typed:
        return sorting_key(k, value) if self.largest else ~sorting_key(k, value)

    def _entry(self, k: Kernel, line: TypedPointer, step: Index) -> Entry:
        return Entry(self._key(k, (line + step * k.size(2)).load(1)), Typed.repeating(step, 1))
