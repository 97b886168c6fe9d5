"""Writes random tensors. ONNX leaves the generator open, so only the distributions agree between runtimes."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType
from netwright.formats.onnx.writing.graph import Graph, Value, type_code
from netwright.formats.onnx.writing.registry import emits_stored

_FLOAT32_INFINITY = 0x7F800000


@emits_stored(L.RandomDescriptor)
def random(graph: Graph, descriptor: L.RandomDescriptor, like: Value) -> Value:
    """Write a RandomUniformLike or a RandomNormalLike. Its seed is the float with the same bits as ours."""
    seed = None
    if descriptor.seed is not None:
        sign, magnitude = divmod(descriptor.seed % 2**32, 2**31)
        seed = float(np.uint32(sign * 2**31 + magnitude % _FLOAT32_INFINITY).view(np.float32))
    drawn = DataType.FLOAT64 if descriptor.data_type is DataType.FLOAT64 else DataType.FLOAT32
    op_type = f"Random{descriptor.distribution.title()}Like"
    (noise,) = graph.ops(op_type, like, outputs=[drawn], dtype=type_code(drawn), seed=seed)
    return graph.cast(noise, descriptor.data_type)
