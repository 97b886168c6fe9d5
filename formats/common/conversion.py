"""Holds what converting needs in both directions: a table of converters, and a way for one to decline."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Generic, TypeVar

from netwright.core import require
from netwright.core.importing import import_package

Key = TypeVar("Key")
Converter = TypeVar("Converter")


class Refusal(Exception):
    """Says that one side cannot express what the other has.

    A reader then keeps the operator as a StandIn, and a writer decomposes the layer.
    """


class Registry(Generic[Key, Converter]):
    """Maps each operator or layer type of one format to the function that converts it."""

    def __init__(self, package: ModuleType | None = None) -> None:
        self._package = package
        self._converters: dict[Key, Converter] = {}

    def converts(self, *keys: Key) -> Callable[[Converter], Converter]:
        """Return a decorator that registers a function for these keys."""

        def register(converter: Converter) -> Converter:
            for key in keys:
                require(self._converters.setdefault(key, converter) is converter, f"{key} already has a converter")
            return converter

        return register

    def converters(self) -> Mapping[Key, Converter]:
        """Return the table, once the modules of the `package` that fills it have been imported."""
        if self._package:
            import_package(self._package.__name__)
        return self._converters
