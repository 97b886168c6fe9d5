"""What the readers share: finding an operator's converter, refusing a variant, and blaming a part of the file."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Generic, TypeVar

from netwright.core import require
from netwright.core.importing import import_package

Key = TypeVar("Key")
Converter = TypeVar("Converter")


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
