"""Which function converts which builtin operator or custom code."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.formats.converting import Registry
from netwright.formats.tflite import operators
from netwright.formats.tflite.node import Node, Value

Converter: TypeAlias = Callable[[Node], Value | Sequence[Value]]

_registry: Registry[str, Converter] = Registry(operators)
converts, converters = _registry.converts, _registry.converters
