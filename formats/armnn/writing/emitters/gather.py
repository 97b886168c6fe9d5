"""Writes the layers that read or write at given indices."""

import math
from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Layer
from netwright.formats.armnn.writing.graph import Graph, Tensor, origins_of
from netwright.formats.armnn.writing.helpers import combined, gathered
from netwright.formats.armnn.writing.registry import emits, output_info
from netwright.formats.armnn.writing.support import NARROW
from netwright.formats.common.conversion import Refusal

_SCATTERING = {"update": None, "add": "Add", "subtract": "Sub", "maximum": "Maximum", "minimum": "Minimum"}


def _indices(graph: Graph, layer: Layer, sizes: Sequence[int], may_be_negative: bool = False) -> Tensor:
    """Return the second input as int32, counted from the start. `sizes` are those of the axes that it indexes."""
    source = layer.source(1)
    if (values := source.constant) is not None:
        if ((values < np.negative(sizes)) | (values >= sizes)).any():
            raise Refusal(f"an index lies outside the sizes {list(sizes)}")
        return graph.constant((values % np.array(sizes)).astype(np.int32), name=source.layer.name)
    indices = graph.read(source)
    if indices.info.data_type is not DataType.INT32:
        if indices.info.data_type is DataType.INT64:
            raise Refusal("it takes no int64 indices that are not constant; give them as int32")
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
    """Gather each slice from among the old and the new ones, since 23.08 crashes on a file with a ScatterNd."""
    input = graph.read(layer.source())
    if descriptor.function not in _SCATTERING:
        raise Refusal(f"it cannot scatter by {descriptor.function}")
    rows, (count, *rest) = _coordinates(graph, layer, input)
    if not rows.data or len(np.unique(rows.data.array, axis=0)) < count:
        raise Refusal("it scatters only to constant indices that all differ")
    if input.info.data_type in NARROW and not input.info.quantization and descriptor.function in ("add", "subtract"):
        raise Refusal(f"its sums of {input.info.data_type} would saturate; cast to int32")
    sizes, width = input.shape[: rows.shape[1]], math.prod(rest)
    targets, total = np.ravel_multi_index(tuple(rows.data.array.T), sizes).astype(np.int32), math.prod(sizes)
    old, new = graph.reshaped(input, (total, width)), graph.reshaped(graph.read(layer.source(2)), (count, width))
    if operation := _SCATTERING[descriptor.function]:
        replaced = gathered(graph, old, 0, graph.constant(targets))
        new = combined(graph, operation, replaced, new, output_info(layer, new.shape))
    info = output_info(layer, (total + count, width))
    both = graph.add("Concat", [old, new], info, **origins_of([(0, 0), (total, 0)]))
    positions = np.arange(total, dtype=np.int32)
    positions[targets] = total + np.arange(count)
    return gathered(graph, both, 0, graph.constant(positions))


def _coordinates(graph: Graph, layer: Layer, input: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """Return the indices as a matrix, and the shape of the slices at its rows."""
    if not layer.source(1).info.is_static or not layer.source(1).info.size:
        raise Refusal("the indices must have a fixed shape and not be empty")
    *leading, depth = layer.source(1).info.static_shape
    rows = graph.reshaped(_indices(graph, layer, input.shape[:depth]), (math.prod(leading), depth))
    return rows, (rows.shape[0], *input.shape[depth:])
