"""Records where each channel of a network goes. Channels have numbers, and those that are joined stay or go as one."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from networkx.utils import UnionFind

from netwright.core import Array, InputSlot, Layer, OutputSlot


class Channels(NamedTuple):
    """The axis of a tensor that has channels, and the number of the channel at each index."""

    axis: int
    ids: Array


class Count(NamedTuple):
    """Says that an entry of a layer's parameter, or of the input that stands for it, counts these channels."""

    parameter: str
    position: int
    ids: Array


class Weights(NamedTuple):
    """An axis of a weighted sum's weights, and the channels that the layer makes or reads along it."""

    slot: InputSlot
    axis: int
    ids: Array
    """A row for each of the layer's groups."""
    output_axis: int


class Coupling:
    """All that pruning needs to know of a network."""

    def __init__(self) -> None:
        self.channels: dict[OutputSlot, Channels] = {}
        self.constants: dict[InputSlot, list[Channels]] = defaultdict(list)
        """The axes of constant inputs that have an entry for each channel."""
        self.counts: dict[Layer, list[Count]] = defaultdict(list)
        self.made: dict[Layer, Weights] = {}
        self.read: dict[Layer, Weights] = {}
        self.pins: list[tuple[Array, str]] = []
        """Channels that must stay, each with the reason."""
        self._joins: list[tuple[Array, Array, Layer]] = []
        self._count = 0

    def new(self, size: int) -> Array:
        """Number some new channels."""
        self._count += size
        return np.arange(self._count - size, self._count)

    def join(self, first: Array, second: Array, layer: Layer) -> None:
        """Note that `layer` couples these channels in pairs."""
        self._joins.append((first, second, layer))

    def roots(self) -> Array:
        """Give each channel a number that it shares with just those that are coupled to it."""
        sets: UnionFind[int] = UnionFind()
        for first, second, _ in self._joins:
            _unite(sets, first, second)
        return np.array([sets[each] for each in range(self._count)], int)

    def joiner(self, one: int, other: int) -> Layer | None:
        """Find the layer that couples two channels, if they have different numbers."""
        sets: UnionFind[int] = UnionFind()
        for first, second, layer in self._joins if one != other else ():
            _unite(sets, first, second)
            if sets[one] == sets[other]:
                return layer
        return None


def source_of(slot: InputSlot) -> OutputSlot:
    """The tensor that a connected slot reads."""
    return slot.layer.source(slot.index)


def _unite(sets: "UnionFind[int]", first: Array, second: Array) -> None:
    for pair in itertools.compress(zip(first.tolist(), second.tolist(), strict=True), first != second):
        sets.union(*pair)
