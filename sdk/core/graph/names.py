"""Collections of named things."""

from collections.abc import Collection
from typing import ClassVar, Generic, Protocol, SupportsIndex, TypeVar, overload

from netwright.core.errors import InvalidArgumentError, NotFoundError, not_found


class Named(Protocol):
    """Anything that has a name."""

    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class Namespace(dict[str, N], Generic[N]):
    """A dict of things by their unique names, which can also make up a free name."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.last_number: dict[str, int] = {}

    def check_free(self, name: str) -> None:
        """Refuse a name that is empty or taken."""
        if not isinstance(name, str) or not name:
            raise InvalidArgumentError(f"a name must be a string that is not empty, not {name!r:.80}")
        if name in self:
            raise InvalidArgumentError(f"the {self.kind} name {name!r} is taken; choose another")

    def numbered(self, stem: str) -> str:
        """A free name of the form `stem#1`, which people are unlikely to choose themselves."""
        number = self.last_number.get(stem, 1)
        while f"{stem}#{number}" in self:
            number += 1
        self.last_number[stem] = number
        return f"{stem}#{number}"

    def unique(self, name: str) -> str:
        """`name` if it is free, or else `name` with a number."""
        return self.numbered(name) if name in self else name


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return the first of `name`, `name_1`, `name_2` and so on that is not taken."""
    candidates = (f"{name}_{number}" if number else name for number in range(len(taken) + 1))
    return next(each for each in candidates if each not in taken)


class NamedSequence(tuple[N, ...]):
    """A tuple whose items can also be had by name. A subclass says what `kind` of thing they are."""

    __slots__ = ()
    kind: ClassVar[str]

    def _key(self, item: N) -> str:
        return item.name

    @property
    def names(self) -> tuple[str, ...]:
        """The items' names, in order."""
        return tuple(map(self._key, self))

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> N: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[N, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> N | tuple[N, ...]:
        if isinstance(key, str):
            for item in self:
                if self._key(item) == key:
                    return item
            raise not_found(self.kind, key, self.names)
        try:
            return tuple.__getitem__(self, key)
        except IndexError:
            raise _NoSuchPosition(f"there is no {self.kind} at position {key}; there are {len(self)}") from None

    def __contains__(self, item: object) -> bool:
        return item in self.names if isinstance(item, str) else super().__contains__(item)

    def __repr__(self) -> str:
        return repr(list(self))


class _NoSuchPosition(NotFoundError, IndexError):
    """Code that is written for any sequence expects an IndexError."""
