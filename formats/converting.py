"""What the readers share: finding an operator's converter, refusing a variant, and blaming a part of the file."""

import functools
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from netwright.core import FileError, NetwrightError, UnsupportedError, ValidationError, require

Key = TypeVar("Key")
Converter = TypeVar("Converter")

SYMPTOMS = (NetwrightError, ValueError, TypeError, LookupError, ArithmeticError, MemoryError)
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


@functools.cache
def import_package(name: str) -> None:
    """Import a module, or a package with its modules, so that what they define is registered."""
    for module in pkgutil.iter_modules(getattr(import_module(name), "__path__", ()), f"{name}."):
        import_module(module.name)


def invalid(path: Path, part: str, cause: object) -> FileError:
    return FileError(f"{path}: {part}: {cause}; repair the file, or export the model again")


@contextmanager
def blaming(path: Path, part: str, *more_symptoms: type[Exception]) -> Iterator[None]:
    """Report whatever goes wrong inside as a fault in this part of the file."""
    try:
        yield
    except (FileError, UnsupportedError):
        raise
    except ValidationError as error:
        raise invalid(path, part, "; ".join(fault.cause for fault in error.faults)) from error
    except SYMPTOMS + more_symptoms as error:
        raise invalid(path, part, error) from error
