"""What the readers share: finding an operator's converter, refusing a variant, and blaming a part of the file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from netwright.core import Array, FileError, NetwrightError, UnsupportedError, ValidationError, require
from netwright.core.importing import import_package
from netwright.core.limits import OverLimit, check_count, check_nesting

Key = TypeVar("Key")
Converter = TypeVar("Converter")

SYMPTOMS = (NetwrightError, ValueError, TypeError, LookupError, ArithmeticError)
"""What NumPy and our own checks raise when a file's numbers make no sense."""


class Refusal(Exception):
    """One side cannot express what the other has. An operator then loads as a StandIn, and a layer is expanded."""


class Registry(Generic[Key, Converter]):
    """The converters of one format, which the modules of its `operators` package register."""

    def __init__(self, operators: ModuleType) -> None:
        self._operators = operators
        self._converters: dict[Key, Converter] = {}

    def converts(self, *keys: Key) -> Callable[[Converter], Converter]:
        """Register a function that adds the layers for one of these operators, and returns its outputs."""

        def register(converter: Converter) -> Converter:
            for key in keys:
                require(self._converters.setdefault(key, converter) is converter, f"{key} already has a converter")
            return converter

        return register

    def converters(self) -> Mapping[Key, Converter]:
        import_package(self._operators.__name__)
        return self._converters


class Allowance:
    """Bounds the decoding of a FlatBuffer by its size. Tables that point to the same data could multiply it."""

    _TABLE = 16

    def __init__(self, file_size: int) -> None:
        self._left = 4 * file_size + 2**16

    def take(self, items: int = 0, *, tables: int = 0) -> None:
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
    """The elements of a tensor that is a layer's parameter. Python's numbers take many times the room."""
    check_count(values.size, "numbers in one parameter")
    return tuple(values.ravel().tolist())


def invalid(path: Path, part: str, cause: object) -> FileError:
    return FileError(f"{path}: {part}: {cause}; repair the file, or export the model again")


@contextmanager
def blaming(path: Path, part: str, *more_symptoms: type[Exception]) -> Iterator[None]:
    """Report whatever goes wrong inside as a fault in this part of the file."""
    try:
        yield
    except (FileError, UnsupportedError):
        raise
    except OverLimit as error:
        error.part = error.part or part
        raise
    except ValidationError as error:
        raise invalid(path, part, "; ".join(fault.cause for fault in error.faults)) from error
    except SYMPTOMS + more_symptoms as error:
        raise invalid(path, part, error) from error
