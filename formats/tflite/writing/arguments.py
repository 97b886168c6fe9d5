"""The tensors that operators take beside a layer's own: sizes, constants, and data in another order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, Dim, Layer, OutputSlot, Shape, TensorInfo
from netwright.core.types.layout import permuted_quantization
from netwright.formats.tflite.writing.graph import Graph, Tensor, Value, constant, ints
from netwright.formats.tflite.writing.limits import refuse_unless

_LOWEST, _HIGHEST = -(2**31) + 1, 2**31 - 1


def known_sizes(sizes: Sequence[Dim] | None) -> list[int]:
    """Plain integers, clipped to int32 as a bound beyond any size may be."""
    fixed = [min(max(size, _LOWEST), _HIGHEST) for size in sizes or () if isinstance(size, int)]
    refuse_unless(sizes is not None and len(fixed) == len(sizes), "its sizes vary; fix those of the network's inputs")
    return fixed


def given_sizes(graph: Graph, parameter: Shape | None, input: OutputSlot | None) -> Tensor:
    """An int32 vector, from a field of the descriptor or the input that stands for it."""
    if input is None:
        return ints(known_sizes(parameter))
    if input.constant is not None:
        return ints(known_sizes(input.constant.ravel().tolist()))
    return graph.cast(input, DataType.INT32)


def clipped_bounds(graph: Graph, parameter: Shape | None, input: OutputSlot | None) -> Tensor:
    """As `given_sizes`, for values that may lie beyond int32."""
    if input is None or input.constant is not None or input.info.data_type is not DataType.INT64:
        return given_sizes(graph, parameter, input)
    below = graph.compute("MINIMUM", [input, np.array(_HIGHEST, np.int64)], input.info)
    return graph.cast(graph.compute("MAXIMUM", [below, np.array(_LOWEST, np.int64)], input.info), DataType.INT32)


def real_constant(value: float, like: TensorInfo) -> Tensor:
    """The nearest scalar of that type."""
    if like.quantization:
        steps = np.float32(value) / np.float32(like.quantization.scale)
        value = np.copysign(np.floor(np.abs(steps, dtype=np.float64) + 0.5), steps) + like.quantization.zero_point
    if like.data_type.is_integer:
        low, high = like.data_type.integer_range
        value = min(max(float(value), low), high)
    with np.errstate(over="ignore"):
        return constant(np.array(value, like.data_type.numpy), like.quantization)


def permuted(graph: Graph, slot: OutputSlot, order: Sequence[int]) -> Tensor:
    """A transposed tensor. Of a constant it is a view, and it undoes a Transpose rather than follow it."""
    before, info = slot.layer.descriptor, slot.info
    if isinstance(before, L.TransposeDescriptor):
        return permuted(graph, slot.layer.source(), [before.permutation[axis] for axis in order])
    if list(order) == sorted(order):
        return graph.tensor(slot)
    quantization = info.quantization and permuted_quantization(info.quantization, tuple(order), 0)
    if slot.constant is not None:
        return constant(slot.constant.transpose(order), quantization, slot.name)
    result = TensorInfo([info.shape[axis] for axis in order], info.data_type, quantization)
    return graph.compute("TRANSPOSE", [slot, ints(order)], result)


def padded(graph: Graph, input: Value, pads: Any, value: float = 0.0, result: Value | None = None) -> Tensor:
    """The input with a (before, after) amount of a real `value` on each axis."""
    tensor = graph.tensor(input)
    if result is None and not np.any(pads):
        return tensor
    shape = (size + int(sum(pair)) for size, pair in zip(tensor.info.shape, pads, strict=True))
    filler = [real_constant(value, tensor.info)] if value else []
    outputs = [Tensor(tensor.info.with_shape(shape)) if result is None else result]
    return graph.add("PADV2" if filler else "PAD", [tensor, ints(pads), *filler], outputs).outputs[0]


def check_alike(layer: Layer, *inputs: OutputSlot, scales: bool = False) -> None:
    """Refuse a result whose type differs from the inputs', or with `scales` one that is quantized otherwise."""
    result = layer.outputs[0].info
    for info in (slot.info for slot in inputs):
        refuse_unless(
            info.data_type is result.data_type and bool(info.quantization) == bool(result.quantization),
            f"LiteRT's kernel does not turn {info.data_type} into {result.data_type}",
        )
        refuse_unless(not scales or info.quantization == result.quantization, "LiteRT's kernel does not rescale")
    if result.quantization:
        refuse_unless(result.quantization.axis is None, "LiteRT's kernel takes one scale for its result")
        is_offset = result.data_type is DataType.INT16 and result.quantization.zero_point
        refuse_unless(not is_offset, "LiteRT's int16 kernels take no zero point")


def check_channels_last(layout: L.DataLayout) -> None:
    refuse_unless(layout is L.DataLayout.NHWC, "LiteRT has no kernel for it, even with the channels last")
