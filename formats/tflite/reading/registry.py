"""Which function converts which builtin operator or custom code."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.formats.common.conversion import Registry
from netwright.formats.tflite.reading import operators
from netwright.formats.tflite.reading.node import Node, Value

Converter: TypeAlias = Callable[[Node], Value | Sequence[Value]]

_registry: Registry[str, Converter] = Registry(operators)
converts, converters = _registry.converts, _registry.converters
