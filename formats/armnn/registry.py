"""Which function converts which kind of layer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.core import OutputSlot
from netwright.formats.armnn import operators
from netwright.formats.armnn.node import Node
from netwright.formats.converting import Registry

Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot]]

_registry: Registry[str, Converter] = Registry(operators)
converts, converters = _registry.converts, _registry.converters
