"""Picking elements by index."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer, OutputSlot
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.limits import FLOAT, INDICES, MOVABLE, fixed_size, refuse_unless
from netwright.formats.tflite.writing.operands import add_as, from_start, index_tensor, widened
from netwright.formats.tflite.writing.registry import emits, rewrites
from netwright.layers.checks import axis_of
from netwright.strategies.decompositions.indexing import numbered
from netwright.strategies.decompositions.registry import Results


@emits(L.GatherDescriptor)
def gather(graph: Graph, layer: Layer, descriptor: L.GatherDescriptor) -> None:
    input = widened(graph, layer.source(), *MOVABLE, DataType.BOOL, DataType.FLOAT16)
    axis = axis_of(descriptor.axis, input.info.rank)
    inputs = input, from_start(graph, layer.source(1), input, axis)
    add_as(graph, "GATHER", inputs, layer.output, input.info.data_type, axis=axis, batch_dims=descriptor.batch_dims)


@emits(L.GatherNdDescriptor)
def gather_nd(graph: Graph, layer: Layer, descriptor: L.GatherNdDescriptor) -> None:
    refuse_unless(not descriptor.batch_dims, "LiteRT's GATHER_ND has no batch axes; add them to the coordinates")
    input, depth = widened(graph, layer.source(), *MOVABLE, DataType.BOOL), fixed_size(layer.source(1), -1)
    refuse_unless(depth, "LiteRT's GATHER_ND needs at least one coordinate; broadcast the input instead")
    indices = from_start(graph, layer.source(1), input, range(depth))
    add_as(graph, "GATHER_ND", [input, indices], layer.output, input.info.data_type)


@emits(L.ReverseSequenceDescriptor)
def reverse_sequence(graph: Graph, layer: Layer, descriptor: L.ReverseSequenceDescriptor) -> None:
    input = widened(graph, layer.source(), *FLOAT, *INDICES, DataType.UINT8, DataType.INT16)
    sequence, batch = (axis_of(axis, input.info.rank) for axis in (descriptor.sequence_axis, descriptor.batch_axis))
    inputs = input, index_tensor(graph, layer.source(1))
    add_as(graph, "REVERSE_SEQUENCE", inputs, layer.output, input.info.data_type, seq_dim=sequence, batch_dim=batch)


@rewrites(L.GatherNdDescriptor)
def batch_axes_as_coordinates(descriptor: L.GatherNdDescriptor, input: OutputSlot, indices: OutputSlot) -> Results:
    batch, leading = descriptor.batch_dims, L.shape_of(indices, end=-1)
    if not batch:  # every index picks the whole
        return L.broadcast_to(input, L.concat([leading, L.shape_of(input)], 0))
    shape = L.concat([leading, np.ones(1, np.int64)], 0)
    columns = [L.broadcast_to(numbered(indices, axis), shape) for axis in range(batch)]
    return L.gather_nd(input, L.concat([*columns, L.cast(indices, DataType.INT64)], -1))
