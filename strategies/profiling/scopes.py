"""Gathers what belongs to each scope, for sums in which inner scopes count towards the outer ones."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from netwright.core import require

T = TypeVar("T")


def by_scope(items: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    """List each item under its scope and under all those around it, and under "" if it has none.

    Scopes are in the order of their first items, each followed by those inside it.
    """
    groups: dict[str, list[T]] = {}
    for scope, item in items:
        for each in enclosing(scope):
            groups.setdefault(each, []).append(item)
    ranks = {scope: rank for rank, scope in enumerate(groups)}
    return {scope: groups[scope] for scope in sorted(groups, key=lambda key: [ranks[each] for each in enclosing(key)])}


def enclosing(scope: str) -> Iterator[str]:
    """Yield the scopes around `scope`, from the outermost, and then itself."""
    end = -1
    while (end := scope.find("/", end + 1)) >= 0:
        yield scope[:end]
    yield scope


def depth_of(scope: str) -> int:
    """Count the levels of a scope: 1 for an outermost one, and 0 for none."""
    return scope.count("/") + 1 if scope else 0


def check_depth(depth: int | None) -> None:
    """Refuse what is no number of levels."""
    is_valid = depth is None or (isinstance(depth, int) and not isinstance(depth, bool) and depth >= 0)
    require(is_valid, f"`depth` is how many levels of scopes to show, such as 1 or 2, not {depth!r:.80}")
