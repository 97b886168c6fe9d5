"""Bringing tensors into the form that a kernel wants: its types, scalars, and indices that are not negative."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tflite

from netwright import layers as L
from netwright.core import DataType, OutputSlot, TensorInfo
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, constant, ints
from netwright.formats.tflite.writing.limits import INDICES, check_type
from netwright.layers.checks import broadcast_shapes
from netwright.layers.tensor.shape import MeasuringDescriptor

_WIDER = {
    **dict.fromkeys([DataType.BOOL, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16], DataType.INT32),
    DataType.UINT32: DataType.INT64,
    DataType.FLOAT16: DataType.FLOAT32,
}
_POSITIONS = L.ArgMinMaxDescriptor, L.NonZeroDescriptor, L.NonMaxSuppressionDescriptor, MeasuringDescriptor
_MOVING = (
    *(L.CastDescriptor, L.GatherDescriptor, L.StridedSliceDescriptor),
    *(L.ReshapeDescriptor, L.SqueezeDescriptor, L.ExpandDimsDescriptor, L.TransposeDescriptor),
)


def schema_type(data_type: DataType) -> int:
    return int(getattr(tflite.TensorType, data_type.name))


def widened(graph: Graph, slot: OutputSlot, *types: DataType) -> Tensor:
    """The same values in one of these types."""
    data_type = slot.info.data_type
    if data_type not in types and not slot.info.quantization and _WIDER.get(data_type) in types:
        return graph.cast(slot, _WIDER[data_type])
    check_type(slot, *types)
    return graph.tensor(slot)


def add_as(
    graph: Graph, name: str, inputs: Iterable[Value | None], result: OutputSlot, given: DataType, /, **options: Any
) -> None:
    """Add an operator whose kernel gives the type `given`, which need not be that of `result`."""
    if given is result.info.data_type:
        graph.add(name, inputs, [result], **options)
    else:
        graph.add("CAST", [graph.compute(name, inputs, result.info.with_type(given), **options)], [result])


def number(value: float, data_type: DataType) -> Tensor:
    return constant(np.array(value, data_type.numpy))


def scalar(graph: Graph, value: Value) -> Tensor:
    """A tensor of one element, without axes."""
    tensor = graph.tensor(value)
    if not tensor.info.rank:
        return tensor
    if tensor.data is not None:
        return constant(tensor.data.reshape(()), tensor.info.quantization)
    return graph.compute("RESHAPE", [tensor, ints([])], tensor.info.with_shape(()))


def count(graph: Graph, slot: OutputSlot) -> Tensor:
    """One integer as an int32 scalar."""
    return graph.cast(scalar(graph, slot), DataType.INT32)


def elementwise(graph: Graph, name: str, *inputs: Tensor) -> Tensor:
    """A comparison, or an operator whose result has the type of its last input."""
    shape = broadcast_shapes(*(each.info.shape for each in inputs))
    info = TensorInfo(shape, DataType.BOOL) if name in ("LESS", "GREATER", "EQUAL") else inputs[-1].info
    return graph.compute(name, inputs, info.with_shape(shape))


def sizes(graph: Graph, value: Value, axes: int | Sequence[int] | None = None) -> Tensor:
    """The sizes of these axes, or of all, in int32. One axis gives a scalar."""
    tensor = graph.tensor(value)
    rank = tensor.info.rank
    chosen = np.array(range(rank) if axes is None else axes, int)
    known = [tensor.info.shape[axis] for axis in chosen.flat]
    if all(isinstance(size, int) for size in known):
        return ints(np.array(known).reshape(chosen.shape))
    shape = graph.shape(tensor)
    return (
        shape if axes is None else graph.compute("GATHER", [shape, ints(chosen)], shape.info.with_shape(chosen.shape))
    )


def index_tensor(graph: Graph, slot: OutputSlot) -> Tensor:
    return (
        graph.cast(slot, DataType.INT64) if slot.info.data_type is DataType.UINT64 else widened(graph, slot, *INDICES)
    )


def from_start(graph: Graph, indices: OutputSlot, within: Value, axes: int | Sequence[int]) -> Tensor:
    """Indices into these axes. A negative one counts from the end in a layer, but is an error in LiteRT."""
    if not may_be_negative(indices):
        return index_tensor(graph, indices)
    return wrapped(graph, index_tensor(graph, indices), sizes(graph, within, axes))


def wrapped(graph: Graph, indices: Tensor, size: Tensor) -> Tensor:
    data_type = indices.info.data_type
    size = graph.cast(size, data_type)
    if indices.data is not None and size.data is not None:
        return constant(np.where(indices.data < 0, indices.data + size.data, indices.data))
    is_negative = elementwise(graph, "LESS", indices, number(0, data_type))
    return elementwise(graph, "SELECT_V2", is_negative, elementwise(graph, "ADD", indices, size), indices)


def may_be_negative(slot: OutputSlot) -> bool:
    while slot.constant is None:
        descriptor, data_type = slot.layer.descriptor, slot.info.data_type
        is_position = (
            isinstance(descriptor, L.TopKDescriptor | L.UniqueDescriptor) and slot is not slot.layer.outputs[0]
        )
        if is_position or data_type.numpy.kind in "ub" or isinstance(descriptor, _POSITIONS):
            return False
        if not isinstance(descriptor, _MOVING) or data_type not in INDICES:
            return True
        slot = slot.layer.source()
    return bool((slot.constant < 0).any())
