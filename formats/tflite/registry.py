"""Which function converts which operator."""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TypeAlias, TypeVar

from netwright.core import require
from netwright.formats.tflite import operators
from netwright.formats.tflite.node import Node, Value

Converter: TypeAlias = Callable[[Node], Value | Sequence[Value]]
C = TypeVar("C", bound=Converter)

_converters: dict[str, Converter] = {}


def converts(*names: str) -> Callable[[C], C]:
    """Register a function that adds the layers for these builtin operators or custom codes."""

    def register(converter: C) -> C:
        for name in names:
            require(_converters.setdefault(name, converter) is converter, f"{name} already has a converter")
        return converter

    return register


@functools.cache
def converters() -> Mapping[str, Converter]:
    for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}."):
        import_module(module.name)
    return _converters
