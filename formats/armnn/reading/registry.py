"""Which function converts which kind of layer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.core import OutputSlot
from netwright.formats.armnn.reading import operators
from netwright.formats.armnn.reading.node import Node
from netwright.formats.common.conversion import Registry

Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot]]

_registry: Registry[str, Converter] = Registry(operators)
converts, converters = _registry.converts, _registry.converters
