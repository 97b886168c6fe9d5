"""Decides which tensors live inside others. Each is written once, so two with the same values can share bytes."""

from collections.abc import Hashable, Iterable, Mapping, MutableMapping, Set
from typing import Generic, TypeVar

from netwright.core import ITensorHandle, SubTensor, TensorInfo
from netwright.strategies.execution.memory import Block

P = TypeVar("P", bound=Hashable)


class Aliasing(Generic[P]):
    """A forest of locations. Only the roots get memory, which lasts while any location inside it is needed."""

    def __init__(self, blocks: Mapping[P, Block], pinned: Set[P], offers: Iterable[tuple[P, P, SubTensor]]) -> None:
        """Take up each offer that can be: a part's location, the whole's, and their relation.

        The `pinned` stay roots.
        """
        self._blocks, self._pinned = blocks, pinned
        self._parents: dict[P, tuple[P, tuple[int, ...] | None]] = {}
        self._gapped: set[P] = set()
        self._above: dict[P, P] = {}
        usable = [(part, whole, offer) for part, whole, offer in offers if blocks[part].size]
        # Windows come first, since they decide which tensors have gaps, and those cannot take another shape.
        for part, whole, offer in usable:
            if offer.origin is not None and self._attach(part, whole, offer.origin) and not offer.is_contiguous:
                self._gapped.add(part)
        for first, second, offer in usable:
            for part, whole in ((first, second), (second, first)) if offer.origin is None else ():
                inner = self._root(part)
                if blocks[inner].size == blocks[part].size and self._is_dense(whole) and self._attach(inner, whole):
                    break

    def is_root(self, location: P) -> bool:
        """Tell whether a location needs memory of its own."""
        return location not in self._parents

    def derive_handles(self, handles: MutableMapping[P, ITensorHandle], infos: Mapping[P, TensorInfo]) -> None:
        """Add the other locations to the `handles` of the roots."""
        for location in self._parents:
            chain = [location]
            while chain[-1] not in handles:
                chain.append(self._parents[chain[-1]][0])
            for each in reversed(chain[:-1]):
                parent, origin = self._parents[each]
                whole, info = handles[parent], infos[each]
                handles[each] = whole.decorated(info) if origin is None else whole.sub_tensor(info, origin)

    def _attach(self, part: P, whole: P, origin: tuple[int, ...] | None = None) -> bool:
        """Put `part` inside `whole`, at `origin` or as the same bytes, unless it has to stay where it is."""
        root = self._root(whole)
        if part in self._parents or part in self._pinned or part == root:
            return False
        self._parents[part], self._above[part] = (whole, origin), root
        outer, inner = self._blocks[root], self._blocks[part]
        outer.first, outer.last = min(outer.first, inner.first), max(outer.last, inner.last)
        return True

    def _root(self, location: P) -> P:
        while (above := self._above.get(location)) is not None:
            self._above[location] = self._above.get(above, above)  # halves the path for next time
            location = above
        return location

    def _is_dense(self, location: P) -> bool:
        """Tell whether a location's elements lie side by side, with no gaps."""
        while location not in self._gapped:
            parent, origin = self._parents.get(location, (location, None))
            if origin is None:
                return True
            location = parent
        return False
