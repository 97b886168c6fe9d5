"""Which function converts which operator."""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TypeAlias, TypeVar

from netwright.core import OutputSlot, require
from netwright.formats.onnx import operators
from netwright.formats.onnx.node import Node

Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot | None]]
C = TypeVar("C", bound=Converter)

_converters: dict[tuple[str, str], Converter] = {}


def converts(*op_types: str, domain: str = "") -> Callable[[C], C]:
    """Register a function that adds the layers for a node of these operators, and returns its outputs."""

    def register(converter: C) -> C:
        for op_type in op_types:
            earlier = _converters.setdefault((domain, op_type), converter)
            require(earlier is converter, f"{op_type} already has a converter in {earlier.__module__}; extend that")
        return converter

    return register


@functools.cache
def converters() -> Mapping[tuple[str, str], Converter]:
    """The converters of every module in `operators`, by domain and operator."""
    for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}."):
        import_module(module.name)
    return _converters
