"""Which function converts which operator."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netwright.core import OutputSlot
from netwright.formats.common.conversion import Registry
from netwright.formats.onnx.reading import operators
from netwright.formats.onnx.reading.node import Node

Converter: TypeAlias = Callable[[Node], OutputSlot | Sequence[OutputSlot | None]]

_registry: Registry[tuple[str, str], Converter] = Registry(operators)
converters = _registry.converters


def converts(*op_types: str, domain: str = "") -> Callable[[Converter], Converter]:
    return _registry.converts(*((domain, op_type) for op_type in op_types))
