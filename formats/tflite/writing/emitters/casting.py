"""Layers that change how values are stored."""

from netwright import layers as L
from netwright.core import Layer
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.registry import emits


@emits(L.CastDescriptor)
def cast(graph: Graph, layer: Layer, descriptor: L.CastDescriptor) -> None:
    graph.add("CAST", layer.sources, layer.outputs)
