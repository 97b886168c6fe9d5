"""Decides which tensors live inside others. Each is written once, so two with the same values can share bytes."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import Generic, TypeVar

from netwright.core import Shape, SubTensor
from netwright.strategies.execution.memory import Block

P = TypeVar("P", bound=Hashable)


class Aliasing(Generic[P]):
    """A forest of locations. Only the roots get memory, which lasts while any location inside it is needed."""

    def __init__(self, blocks: Mapping[P, Block], pinned: Set[P], offers: Iterable[tuple[P, P, SubTensor]]) -> None:
        """Take up each offer that can be: a part's location, the whole's, and their relation.

        The `pinned` stay roots.
        """
        self._blocks, self._pinned = blocks, pinned
        self._parents: dict[P, tuple[P, Shape | None]] = {}
        self._gapped: set[P] = set()
        self._above: dict[P, P] = {}
        usable = [(part, whole, offer) for part, whole, offer in offers if blocks[part].size]
        # Windows come first, since they decide which tensors have gaps, and those cannot take another shape.
        for part, whole, offer in usable:
            if offer.origin is not None and self._attach(part, whole, offer.origin) and not offer.is_contiguous:
                self._gapped.add(part)
        for first, second, offer in usable:
            for part, whole in ((first, second), (second, first)) if offer.origin is None else ():
                if self._fills_root(part) and self._is_dense(whole) and self._attach(self._root(part), whole):
                    break

    def is_root(self, location: P) -> bool:
        """Tell whether a location needs memory of its own."""
        return location not in self._parents

    def parts(self) -> Iterator[tuple[P, P, Shape | None]]:
        """Yield each location that is no root, after the one that it lies in, with that one and its origin there."""
        done: set[P] = set()
        for location in self._parents:
            chain = []
            while location in self._parents and location not in done:
                chain.append(location)
                done.add(location)
                location = self._parents[location][0]
            yield from ((each, *self._parents[each]) for each in reversed(chain))

    def _attach(self, part: P, whole: P, origin: Shape | None = None) -> bool:
        """Put `part` inside `whole`, at `origin` or as the same bytes, unless it has to stay where it is."""
        root = self._root(whole)
        if part in self._parents or part in self._pinned or part == root:
            return False
        outer, inner = self._blocks[root], self._blocks[part]
        if outer.stage > inner.stage:  # its place would not be known yet
            return False
        self._parents[part], self._above[part] = (whole, origin), root
        outer.first, outer.last = min(outer.first, inner.first), max(outer.last, inner.last)
        return True

    def _root(self, location: P) -> P:
        while (above := self._above.get(location)) is not None:
            self._above[location] = self._above.get(above, above)  # halves the path for next time
            location = above
        return location

    def _fills_root(self, location: P) -> bool:
        """Tell whether a location is its root's bytes, and not a window of them."""
        if self._blocks[self._root(location)].size != self._blocks[location].size:
            return False
        while location in self._parents:
            location, origin = self._parents[location]
            if origin is not None:
                return False
        return True

    def _is_dense(self, location: P) -> bool:
        """Tell whether a location's elements lie side by side, with no gaps."""
        while location not in self._gapped:
            parent, origin = self._parents.get(location, (location, None))
            if origin is None:
                return True
            location = parent
        return False
