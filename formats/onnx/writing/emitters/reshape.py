"""Writes the layers that reshape, transpose or repeat a tensor."""

from netwright import layers as L
from netwright.core import DataType, Dim, dims
from netwright.formats.onnx.writing.graph import Graph, Value
from netwright.formats.onnx.writing.registry import emits
from netwright.layers.checks import axes_of
from netwright.layers.sizes import are_fixed


def given(graph: Graph, parameter: tuple[Dim, ...] | None, input: Value | None) -> Value:
    """Return an int64 vector that a layer takes either as a parameter or as an input."""
    return graph.cast(input, DataType.INT64) if input else graph.integers(parameter or ())


@emits(L.ReshapeDescriptor)
def reshape(graph: Graph, descriptor: L.ReshapeDescriptor, input: Value, shape: Value | None) -> Value:
    if descriptor.copy_zeros:
        return graph.op("Reshape", input, given(graph, descriptor.shape, shape))
    if 0 in graph.output_infos[0].shape:
        graph.require(14, "reshaping to a size of zero")
    elif descriptor.shape is not None:
        # A 0 copies a size, which saves measuring it.
        kept = [a for a, size in enumerate(descriptor.shape) if dims.same_shape((size,), input.info.shape[a : a + 1])]
        sizes = [0 if a in kept and not isinstance(size, int) else size for a, size in enumerate(descriptor.shape)]
        if are_fixed(sizes):
            return graph.op("Reshape", input, graph.integers(sizes))
    return graph.reshape(input, given(graph, descriptor.shape, shape))


@emits(L.FlattenDescriptor)
def flatten(graph: Graph, descriptor: L.FlattenDescriptor, input: Value) -> Value:
    return graph.op("Flatten", input, axis=descriptor.axis + input.info.rank * (descriptor.axis < 0))


@emits(L.SqueezeDescriptor)
def squeeze(graph: Graph, descriptor: L.SqueezeDescriptor, input: Value) -> Value:
    return graph.squeeze(input, sorted(axes_of(descriptor.axes, input.info.rank)))


@emits(L.ExpandDimsDescriptor)
def expand_dims(graph: Graph, descriptor: L.ExpandDimsDescriptor, input: Value) -> Value:
    if not descriptor.axes:
        return graph.op("Identity", input)
    return graph.unsqueeze(input, sorted(axes_of(descriptor.axes, graph.output_infos[0].rank)))


@emits(L.TransposeDescriptor)
def transpose(graph: Graph, descriptor: L.TransposeDescriptor, input: Value) -> Value:
    return graph.transpose(input, descriptor.permutation)


@emits(L.TileDescriptor)
def tile(graph: Graph, descriptor: L.TileDescriptor, input: Value, multiples: Value | None) -> Value:
    return graph.op("Tile", input, given(graph, descriptor.multiples, multiples)) if input.info.rank else input


@emits(L.BroadcastToDescriptor)
def broadcast_to(graph: Graph, descriptor: L.BroadcastToDescriptor, input: Value, shape: Value | None) -> Value:
    return graph.op("Expand", input, given(graph, descriptor.shape, shape))
