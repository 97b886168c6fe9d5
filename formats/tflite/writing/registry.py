"""Which function writes which type of layer, and which rewrite those that none can."""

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

REWRITES = Decompositions("netwright.formats.tflite.writing.rewrites")
rewrites = REWRITES.of
"""For use in the modules of `rewrites`, and in those of `emitters` too."""


def emit(graph: Graph, layer: Layer) -> None:
    """Add the operators of a layer that computes."""
    known = _registry.converters()
    emitter = next((known[kind] for kind in type(layer.descriptor).__mro__ if kind in known), None)
    if emitter is None or not is_stock(layer.descriptor):
        raise Refusal(f"no operator computes a {layer.type_name} like this one")
    emitter(graph, layer, layer.descriptor)
