"""Which tensors live inside others. Each is written once, so two that hold the same values can share them."""

from collections.abc import Hashable, Iterable, Mapping, MutableMapping, Set
from typing import Generic, TypeVar

from netwright.core import ITensorHandle, SubTensor, TensorInfo
from netwright.strategies.execution.memory import Block

P = TypeVar("P", bound=Hashable)


class Sharing(Generic[P]):
    """A forest of places. Only the roots get memory, which lasts for as long as any place inside it is needed."""

    def __init__(self, blocks: Mapping[P, Block], pinned: Set[P], offers: Iterable[tuple[P, P, SubTensor]]) -> None:
        """`offers` are a part's place, the whole's, and their relation. The `pinned` places stay roots."""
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

    def is_root(self, place: P) -> bool:
        return place not in self._parents

    def derive_handles(self, handles: MutableMapping[P, ITensorHandle], infos: Mapping[P, TensorInfo]) -> None:
        """Add the other places to the `handles` of the roots."""
        for place in self._parents:
            chain = [place]
            while chain[-1] not in handles:
                chain.append(self._parents[chain[-1]][0])
            for each in reversed(chain[:-1]):
                parent, origin = self._parents[each]
                whole, info = handles[parent], infos[each]
                handles[each] = whole.decorated(info) if origin is None else whole.sub_tensor(info, origin)

    def _attach(self, part: P, whole: P, origin: tuple[int, ...] | None = None) -> bool:
        root = self._root(whole)
        if part in self._parents or part in self._pinned or part == root:
            return False
        self._parents[part], self._above[part] = (whole, origin), root
        outer, inner = self._blocks[root], self._blocks[part]
        outer.first, outer.last = min(outer.first, inner.first), max(outer.last, inner.last)
        return True

    def _root(self, place: P) -> P:
        while (above := self._above.get(place)) is not None:
            self._above[place] = self._above.get(above, above)  # halves the path for next time
            place = above
        return place

    def _is_dense(self, place: P) -> bool:
        while place not in self._gapped:
            parent, origin = self._parents.get(place, (place, None))
            if origin is None:
                return True
            place = parent
        return False
