"""Collections of named things."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar, overload

from netwright.core.errors import InvalidArgumentError, NotFoundError, not_found


class Named(Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class Namespace(dict[str, N], Generic[N]):
    """Things by their unique names."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self._last_number: dict[str, int] = {}

    def check_free(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidArgumentError(f"a name must be a string that is not empty, not {name!r:.80}")
        if name in self:
            raise InvalidArgumentError(f"the {self.kind} name {name!r} is taken; choose another")

    def numbered(self, stem: str) -> str:
        """A free name of the form `stem#1`, which people are unlikely to choose themselves."""
        number = self._last_number.get(stem, 1)
        while f"{stem}#{number}" in self:
            number += 1
        self._last_number[stem] = number
        return f"{stem}#{number}"

    def unique(self, name: str) -> str:
        return self.numbered(name) if name in self else name


class NamedSequence(Sequence[N]):
    """A fixed sequence whose items can also be had by name."""

    __slots__ = ("_items", "_kind")

    def __init__(self, kind: str, items: Iterable[N]) -> None:
        self._kind, self._items = kind, tuple(items)

    def _key(self, item: N) -> str:
        return item.name

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(self._key, self._items))

    @overload
    def __getitem__(self, key: int | str) -> N: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[N, ...]: ...
    def __getitem__(self, key: int | str | slice) -> N | tuple[N, ...]:
        if isinstance(key, str):
            for item in self._items:
                if self._key(item) == key:
                    return item
            raise not_found(self._kind, key, self.names)
        try:
            return self._items[key]
        except IndexError:
            raise _NoSuchPosition(f"there is no {self._kind} at position {key}; there are {len(self)}") from None

    def __contains__(self, item: object) -> bool:
        return item in (self.names if isinstance(item, str) else self._items)

    def __iter__(self) -> Iterator[N]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(list(self._items))


class _NoSuchPosition(NotFoundError, IndexError):
    """`Sequence`'s own methods stop at an IndexError."""
