"""Brings an operator's inputs into the form that its kernel takes: types, scales, indices, sizes and axis order."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Dim, OutputSlot, Shape, TensorInfo
from netwright.core.types.layout import is_identity, permuted_quantization
from netwright.formats.tflite.writing.bounds import may_be_negative
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, constant, ints, number
from netwright.formats.tflite.writing.guards import check_type, refuse_unless
from netwright.formats.tflite.writing.limits import INDICES

_WIDER = {
    **dict.fromkeys([DataType.BOOL, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16], DataType.INT32),
    DataType.UINT32: DataType.INT64,
    DataType.FLOAT16: DataType.FLOAT32,
}
_LOWEST, _HIGHEST = -(2**31) + 1, 2**31 - 1


def widened(graph: Graph, slot: OutputSlot, *types: DataType) -> Tensor:
    """Return a tensor in one of these types, cast to a wider type if need be, or refuse it."""
    data_type = slot.info.data_type
    if data_type not in types and not slot.info.quantization and _WIDER.get(data_type) in types:
        return graph.cast(slot, _WIDER[data_type])
    check_type(slot, *types)
    return graph.tensor(slot)


def int32_scalar(graph: Graph, slot: OutputSlot) -> Tensor:
    """Turn a tensor of one integer, such as a count, into an int32 scalar."""
    return graph.cast(graph.scalar(slot), DataType.INT32)


def index_tensor(graph: Graph, slot: OutputSlot) -> Tensor:
    """Return indices as int32 or int64."""
    if graph.is_micro and slot.constant is not None:
        return ints(slot.constant)
    is_uint64 = slot.info.data_type is DataType.UINT64
    return graph.cast(slot, DataType.INT64) if is_uint64 else widened(graph, slot, *INDICES)


def nonnegative_indices(graph: Graph, indices: OutputSlot, within: Value, axes: int | Sequence[int]) -> Tensor:
    """Return indices into these axes of `within`, counted from the start. LiteRT fails on a negative one."""
    if not may_be_negative(indices):
        return index_tensor(graph, indices)
    return wrap_negative(graph, index_tensor(graph, indices), graph.sizes(within, axes))


def wrap_negative(graph: Graph, indices: Tensor, size: Tensor) -> Tensor:
    """Add `size` to each index that is negative."""
    data_type = indices.info.data_type
    size = graph.cast(size, data_type)
    if indices.data is not None and size.data is not None:
        return constant(np.where(indices.data < 0, indices.data + size.data, indices.data))
    if graph.is_micro and size.data is not None:  # it selects no int32
        below = graph.elementwise("MINIMUM", indices, number(0, data_type))
        sign = graph.elementwise("MAXIMUM", below, number(-1, data_type))
        return graph.elementwise("ADD", indices, graph.elementwise("MUL", sign, constant(-size.data)))
    is_negative = graph.elementwise("LESS", indices, number(0, data_type))
    return graph.elementwise("SELECT_V2", is_negative, graph.elementwise("ADD", indices, size), indices)


def known_sizes(sizes: Sequence[Dim] | None) -> list[int]:
    """Return sizes as plain integers, or refuse any that vary. They are clipped to int32, as a slice's end may need."""
    fixed = [min(max(size, _LOWEST), _HIGHEST) for size in sizes or () if isinstance(size, int)]
    refuse_unless(sizes is not None and len(fixed) == len(sizes), "its sizes vary; fix those of the network's inputs")
    return fixed


def given_sizes(graph: Graph, parameter: Shape | None, input: OutputSlot | None) -> Tensor:
    """Make an int32 vector from a field of the descriptor, or from the input that stands for it."""
    if input is None:
        return ints(known_sizes(parameter))
    if input.constant is not None:
        return ints(known_sizes(input.constant.ravel().tolist()))
    return graph.cast(input, DataType.INT32)


def clipped_bounds(graph: Graph, parameter: Shape | None, input: OutputSlot | None) -> Tensor:
    """Make the vector of `given_sizes` for a slice's bounds, clipping even computed ones to int32."""
    if input is None or input.constant is not None or input.info.data_type is not DataType.INT64:
        return given_sizes(graph, parameter, input)
    below = graph.compute("MINIMUM", [input, np.array(_HIGHEST, np.int64)], input.info)
    return graph.cast(graph.compute("MAXIMUM", [below, np.array(_LOWEST, np.int64)], input.info), DataType.INT32)


def real_constant(value: float, like: TensorInfo) -> Tensor:
    """Make the scalar that is nearest to a real value, in the type and quantization of `like`."""
    if like.quantization:
        steps = np.float32(value) / np.float32(like.quantization.scale)
        value = np.copysign(np.floor(np.abs(steps, dtype=np.float64) + 0.5), steps) + like.quantization.zero_point
    if like.data_type.is_integer:
        low, high = like.data_type.integer_range
        value = min(max(float(value), low), high)
    with np.errstate(over="ignore"):
        return constant(np.array(value, like.data_type.numpy), like.quantization)


def permuted(graph: Graph, slot: OutputSlot, order: Sequence[int]) -> Tensor:
    """Transpose a tensor. A constant gives a view of its data, and a Transpose before it is merged with this one."""
    before, info = slot.layer.descriptor, slot.info
    if isinstance(before, L.TransposeDescriptor):
        return permuted(graph, slot.layer.source(), [before.permutation[axis] for axis in order])
    if is_identity(order):
        return graph.tensor(slot)
    quantization = info.quantization and permuted_quantization(info.quantization, tuple(order))
    if slot.constant is not None:
        return constant(slot.constant.transpose(order), quantization, slot.name)
    result = TensorInfo([info.shape[axis] for axis in order], info.data_type, quantization)
    return graph.compute("TRANSPOSE", [slot, ints(order)], result)


def rescaled(graph: Graph, slot: OutputSlot, like: TensorInfo) -> Tensor:
    """Return a tensor in the quantization of `like`, by a QUANTIZE if it has another."""
    if slot.info.quantization == like.quantization:
        return graph.tensor(slot)
    return graph.compute("QUANTIZE", [slot], like.with_shape(slot.info.shape))
