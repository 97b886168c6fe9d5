"""Layers that read or write at given indices."""

import math
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.armnn.writing.arranging import combined, gathered
from netwright.formats.armnn.writing.graph import Graph, Tensor
from netwright.formats.armnn.writing.registry import emits, output_info
from netwright.formats.converting import Refusal

_SCATTERING = {"update": "Update", "add": "Add", "subtract": "Sub", "maximum": "Max", "minimum": "Min"}
_LARGEST_EXACT_FLOAT32 = 2**24


def _indices(graph: Graph, layer: Layer, sizes: Sequence[int], may_be_negative: bool = False) -> Tensor:
    """The second input as int32, counting from the start. `sizes` are those of the axes that its last axis indexes."""
    source = layer.source(1)
    if (values := source.constant) is not None:
        if ((values < np.negative(sizes)) | (values >= sizes)).any():
            raise Refusal(f"an index lies outside the sizes {list(sizes)}")
        return graph.constant((values % np.array(sizes)).astype(np.int32), name=source.layer.name)
    indices = graph.read(source)
    if indices.info.data_type is not DataType.INT32:
        if max(sizes) > _LARGEST_EXACT_FLOAT32:
            raise Refusal("its Cast would round the indices; give them as int32")
        indices = graph.add("Cast", [indices], indices.info.with_type(DataType.INT32))
    if may_be_negative:
        return indices
    signs = combined(graph, "Maximum", combined(graph, "Minimum", indices, 0), -1)
    return combined(graph, "Sub", indices, combined(graph, "Mul", signs, sizes))


@emits(L.GatherDescriptor)
def gather(graph: Graph, layer: Layer, descriptor: L.GatherDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if descriptor.batch_dims:
        raise Refusal("its Gather has no batch axes")
    axis = descriptor.axis % len(input.shape)
    return gathered(graph, input, axis, _indices(graph, layer, [input.shape[axis]], not graph.is_old))


@emits(L.GatherNdDescriptor)
def gather_nd(graph: Graph, layer: Layer, descriptor: L.GatherNdDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if descriptor.batch_dims:
        raise Refusal("its GatherNd has no batch axes")
    rows, shape = _coordinates(graph, layer, input)
    return graph.add("GatherNd", [input, rows], output_info(layer, shape))


@emits(L.ScatterNdDescriptor)
def scatter_nd(graph: Graph, layer: Layer, descriptor: L.ScatterNdDescriptor) -> Tensor:
    input = graph.read(layer.source())
    if descriptor.function not in _SCATTERING:
        raise Refusal(f"its ScatterNd has no {descriptor.function}")
    rows, shape = _coordinates(graph, layer, input)
    if (len(np.unique(rows.data.array, axis=0)) if rows.data else 1) < shape[0]:
        raise Refusal("its CpuRef mishandles an index that repeats; give constant indices that all differ")
    if input.info.data_type.is_integer and not input.info.quantization and descriptor.function in ("add", "subtract"):
        raise Refusal(f"its sums of {input.info.data_type} would round or saturate; cast to float32")
    inputs = [input, rows, graph.reshaped(graph.read(layer.source(2)), shape)]
    return graph.add("ScatterNd", inputs, output_info(layer), m_Function=_SCATTERING[descriptor.function])


def _coordinates(graph: Graph, layer: Layer, input: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """The indices as a matrix, and the shape of the slices at its rows."""
    if not layer.source(1).info.is_static or not layer.source(1).info.size:
        raise Refusal("the indices must have a fixed shape and not be empty")
    *leading, depth = layer.source(1).info.static_shape
    rows = graph.reshaped(_indices(graph, layer, input.shape[:depth]), (math.prod(leading), depth))
    return rows, (rows.shape[0], *input.shape[depth:])
