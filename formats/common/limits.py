"""Keeps a small file from making a reader use much memory or time. The limits themselves are in `core.limits`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from netwright.core import Array, require
from netwright.core.limits import check_count, check_nesting

Key = TypeVar("Key")


class Budget:
    """Bounds the work of decoding a FlatBuffer by its size. Tables that point to the same data could multiply it."""

    _TABLE = 16

    def __init__(self, file_size: int) -> None:
        self._left = 4 * file_size + 2**16

    def take(self, items: int = 0, *, tables: int = 0) -> None:
        """Count bytes, numbers or tables that are about to be decoded, and raise if they are too many."""
        self._left -= items + tables * self._TABLE
        require(self._left >= 0, "its tables declare more than a file of its size can hold")


def check_calls(root: Key, parts_of: Callable[[Key], tuple[int, Iterable[Key]]], label: Callable[[Key], str]) -> None:
    """Refuse graphs whose calls recur, nest too deeply or multiply into too many layers, without following each.

    `parts_of` gives the number of a graph's own nodes, and the graph behind each of its calls.
    """
    totals: dict[Key, int] = {}

    def total(graph: Key, callers: tuple[Key, ...]) -> int:
        if graph not in totals:
            if graph in callers:
                raise ValueError(f"{label(graph)} calls itself")
            check_nesting(len(callers))
            count, called = parts_of(graph)
            totals[graph] = count + sum(total(each, (*callers, graph)) for each in called)
        return totals[graph]

    check_count(total(root, ()), "nodes once its calls are inlined")


def numbers_in(values: Array) -> tuple[Any, ...]:
    """List the elements of a tensor that is a layer's parameter.

    Their count is limited, since Python's numbers take many times the room.
    """
    check_count(values.size, "numbers in one parameter")
    return tuple(values.ravel().tolist())
