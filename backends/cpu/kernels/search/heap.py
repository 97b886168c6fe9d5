"""Emits a binary heap in a thread's scratch memory, for the kernels that select or sort elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netwright.backends.cpu.codegen.language import Kernel
from netwright.backends.cpu.codegen.typed import Typed, TypedPointer, TypedVariable
from netwright.backends.cpu.codegen.values import Index
from netwright.core import DataType


def _key_type(data_type: DataType) -> DataType:
    return DataType.INT64 if data_type.numpy.itemsize > 4 else DataType.INT32


def sorting_key(k: Kernel, value: Typed) -> Typed:
    """Map values to signed integers in the same order. Both zeros are equal, and so is every NaN, at the top."""
    kind = _key_type(value.data_type)
    lowest, highest = kind.integer_range
    if not value.is_float:
        return value.cast(kind, k.target) if value.is_signed else value.cast(kind, k.target) ^ lowest
    bits = value.reinterpreted(kind)
    size = bits & highest
    return (~value.is_nan()).select(bits.compare("<", 0).select(-size, size), highest)


class Entry(NamedTuple):
    """An element's `sorting_key` and its int64 position, each in one lane."""

    key: Typed
    position: Typed

    def is_worse(self, other: Entry) -> Typed:
        """Whether its key is lower, or the same and it comes later."""
        is_later = self.position.compare(">", other.position)
        return self.key.compare("<", other.key) | (self.key.compare("==", other.key) & is_later)


class Heap:
    """Holds up to `room` entries for elements of `data_type`, with the worst at the root. Make it before `k.tasks`."""

    def __init__(self, k: Kernel, room: Index, data_type: DataType) -> None:
        self._k = k
        self._keys, self._positions = (
            TypedPointer(k.scratch(room * (kind.numpy.itemsize // 4)), kind)
            for kind in (_key_type(data_type), DataType.INT64)
        )

    @property
    def worst(self) -> Entry:
        """The root."""
        return self.get(self._k.index(0))

    def get(self, slot: Index) -> Entry:
        """Read an entry."""
        return Entry((self._keys + slot).load(1), (self._positions + slot).load(1))

    def put(self, slot: Index, entry: Entry) -> None:
        """Write an entry, whatever that does to the order."""
        (self._keys + slot).store(entry.key)
        (self._positions + slot).store(entry.position)

    def order(self, size: Index) -> None:
        """Make a heap of the first `size` entries."""
        for step in self._k.range(0, size // 2):
            slot = size // 2 - 1 - step
            self._sink(self.get(slot), slot, size)

    def offer(self, entry: Entry, size: Index) -> None:
        """Let an entry take the place of the worst, if it is better."""
        with self._k.when(self.worst.is_worse(entry).any()):
            self._sink(entry, self._k.index(0), size)

    def pop(self, size: Index) -> Entry:
        """Take out the worst of `size` entries."""
        worst = self.worst
        self._sink(self.get(size - 1), self._k.index(0), size - 1)
        return worst

    def drain(self, size: Index) -> Iterator[tuple[Index, Entry]]:
        """Loop over the entries, worst first, giving each with its rank from the best."""
        for step in self._k.range(0, size):
            yield size - 1 - step, self.pop(size - step)

    def _sink(self, entry: Entry, slot: Index, size: Index) -> None:
        """Store an entry at `slot` or below it, moving worse ones up."""
        k = self._k
        hole = TypedVariable(k, Typed.repeating(slot, 1))
        for _ in k.range((slot + 1).bit_length(), size.bit_length()):
            left = hole.value.index() * 2 + 1
            with k.when(left < size):
                right = (left + 1).minimum(size - 1)
                child = self.get(right).is_worse(self.get(left)).any().select(right, left)
                with k.when(self.get(child).is_worse(entry).any()):
                    self.put(hole.value.index(), self.get(child))
                    hole.value = Typed.repeating(child, 1)
        self.put(hole.value.index(), entry)
