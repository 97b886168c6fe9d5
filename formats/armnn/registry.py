"""Which function converts which kind of layer."""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TypeAlias, TypeVar

from netwright.core import OutputSlot
from netwright.formats.armnn import operators
from netwright.formats.armnn.node import Node

Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot]]
C = TypeVar("C", bound=Converter)

_converters: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[C], C]:
    """Register a function that adds our layers for one of these kinds, and returns its outputs."""

    def register(converter: C) -> C:
        _converters.update(dict.fromkeys(kinds, converter))
        return converter

    return register


@functools.cache
def converters() -> Mapping[str, Converter]:
    for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}."):
        import_module(module.name)
    return _converters
