"""Records which emitter writes each type of layer, and the decompositions for the variants that they refuse."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from netwright.core import BaseDescriptor, Layer
from netwright.formats.common.conversion import Refusal, Registry
from netwright.formats.tflite.writing import emitters
from netwright.strategies.decompositions.registry import Decompositions, is_stock

if TYPE_CHECKING:
    from netwright.formats.tflite.writing.graph import Graph

Emitter: TypeAlias = Callable[["Graph", Layer, Any], object]

_registry: Registry[type[BaseDescriptor], Emitter] = Registry(emitters)
emits = _registry.converts
"""Registers the emitter of these descriptor classes, and of their subclasses."""

DECOMPOSITIONS = Decompositions("netwright.formats.tflite.writing.decompositions")
decomposes = DECOMPOSITIONS.of
"""Registers a decomposition that only this writer uses, and tries before the shared ones."""


def emit(graph: Graph, layer: Layer) -> None:
    """Add the operators that compute a layer to `graph`, or raise `Refusal`."""
    known = _registry.converters()
    emitter = next((known[kind] for kind in type(layer.descriptor).__mro__ if kind in known), None)
    if emitter is None or not is_stock(layer.descriptor):
        raise Refusal(f"no operator computes a {layer.type_name} like this one")
    emitter(graph, layer, layer.descriptor)
