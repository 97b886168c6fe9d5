"""Writes the layers that pick elements by index."""

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.tflite.writing.graph import Graph
from netwright.formats.tflite.writing.guards import fixed_size, refuse_unless
from netwright.formats.tflite.writing.limits import FLOAT, INDICES, MOVABLE
from netwright.formats.tflite.writing.operands import index_tensor, nonnegative_indices, widened
from netwright.formats.tflite.writing.packed import lookup_table, set_version
from netwright.formats.tflite.writing.registry import emits
from netwright.layers.checks import axis_of


@emits(L.GatherDescriptor)
def gather(graph: Graph, layer: Layer, descriptor: L.GatherDescriptor) -> None:
    if table := lookup_table(layer):
        operands = layer.source(1), graph.shared(layer.source(), table)
        set_version(graph.add("EMBEDDING_LOOKUP", operands, layer.outputs), layer.source().layer)
        return
    input = widened(graph, layer.source(), *MOVABLE, DataType.BOOL, DataType.FLOAT16)
    axis = axis_of(descriptor.axis, input.info.rank)
    inputs = input, nonnegative_indices(graph, layer.source(1), input, axis)
    graph.add_as("GATHER", inputs, layer.output, input.info.data_type, axis=axis, batch_dims=descriptor.batch_dims)


@emits(L.GatherNdDescriptor)
def gather_nd(graph: Graph, layer: Layer, descriptor: L.GatherNdDescriptor) -> None:
    refuse_unless(not descriptor.batch_dims, "LiteRT's GATHER_ND has no batch axes; add them to the coordinates")
    input, depth = widened(graph, layer.source(), *MOVABLE, DataType.BOOL), fixed_size(layer.source(1), -1)
    refuse_unless(depth, "LiteRT's GATHER_ND needs at least one coordinate; broadcast the input instead")
    indices = nonnegative_indices(graph, layer.source(1), input, range(depth))
    graph.add_as("GATHER_ND", [input, indices], layer.output, input.info.data_type)


@emits(L.ReverseSequenceDescriptor)
def reverse_sequence(graph: Graph, layer: Layer, descriptor: L.ReverseSequenceDescriptor) -> None:
    input = widened(graph, layer.source(), *FLOAT, *INDICES, DataType.UINT8, DataType.INT16)
    sequence, batch = (axis_of(axis, input.info.rank) for axis in (descriptor.sequence_axis, descriptor.batch_axis))
    inputs = input, index_tensor(graph, layer.source(1))
    graph.add_as("REVERSE_SEQUENCE", inputs, layer.output, input.info.data_type, seq_dim=sequence, batch_dim=batch)
