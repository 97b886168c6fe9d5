"""Writes random noise. A seed repeats LiteRT's values, which are not those of a backend."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import check_type
from netwright.formats.tflite.writing.limits import FLOAT
from netwright.formats.tflite.writing.registry import emits


@emits(L.RandomDescriptor)
def random(graph: Graph, layer: Layer, descriptor: L.RandomDescriptor) -> None:
    is_uniform = descriptor.distribution is L.Distribution.UNIFORM
    if is_uniform or descriptor.data_type is not DataType.FLOAT16:  # narrowing would round some uniform values up to 1
        check_type(layer.output, *FLOAT)
    # Two zeros would mean that there is no seed.
    high, low = (0, 0) if descriptor.seed is None else divmod(descriptor.seed % 2**63 or 2**63, 2**32)
    name = "RANDOM_UNIFORM" if is_uniform else "RANDOM_STANDARD_NORMAL"
    graph.add_as(name, [graph.sizes(layer.source())], layer.output, DataType.FLOAT32, seed=high, seed2=low)
