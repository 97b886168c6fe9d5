"""Converts the operators that rearrange, join, split or pad tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot, require
from netwright.formats.tflite.reading.node import Node, converts
from netwright.layers.checks import axes_of


@converts("RESHAPE")
def reshape(node: Node) -> OutputSlot:
    given, parts = node.optional(1), _complex_parts(node)
    if given is not None and given.info.rank == 1 and given.info.data_type in (DataType.INT32, DataType.INT64):
        return L.reshape(node.input(), L.concat([given, parts], 0) if parts else node.parameter(1))
    # Old converters state the shape as an option, and write [0] for a scalar.
    shape = node.option("new_shape", None)
    if shape is None:
        shape = node.operator.outputs[0].shape
    return L.reshape(node.input(), [*(() if shape == [0] else shape), *parts])


@converts("SQUEEZE")
def squeeze(node: Node) -> OutputSlot:
    input = node.input()
    if axes := node.option("squeeze_dims"):
        rank = input.info.rank - len(_complex_parts(node))
        return L.squeeze(input, sorted({axes_of([axis], rank)[0] for axis in axes}))
    if not input.info.is_static:
        node.await_size(f"each axis of {input.name!r}, since it states no axes")
    return L.squeeze(input, [axis for axis, size in enumerate(input.info.shape) if size == 1])


@converts("EXPAND_DIMS")
def expand_dims(node: Node) -> OutputSlot:
    return L.expand_dims(node.input(), node.fixed(1, "an axis"))


@converts("TRANSPOSE")
def transpose(node: Node) -> OutputSlot:
    return L.transpose(node.input(), axes_of(node.fixed(1, "a permutation"), node.input().info.rank))


@converts("CONCATENATION")
def concatenation(node: Node) -> OutputSlot:
    inputs, output = node.inputs, node.declared_output()
    rescales = any(slot.info.quantization != output.quantization for slot in inputs)
    return node.activated(L.concat(inputs, node.option("axis"), requantize=node.requantization() if rescales else None))


@converts("PACK")
def pack(node: Node) -> OutputSlot:
    return L.stack(node.alike(node.inputs), node.option("axis"))


@converts("UNPACK")
def unpack(node: Node) -> Sequence[OutputSlot]:
    return L.unstack(node.input(), node.option("axis"), count=len(node.operator.outputs))


@converts("SPLIT")
def split(node: Node) -> Sequence[OutputSlot]:
    input, (axis,), count = node.input(1), node.fixed(0, "an axis"), len(node.operator.outputs)
    size = input.info.shape[axis]
    require(not isinstance(size, int) or size % count == 0, f"{size} does not divide into {count} equal parts")
    return L.split(input, count, axis)


@converts("SPLIT_V")
def split_into_sizes(node: Node) -> Sequence[OutputSlot]:
    input, (axis,) = node.input(), node.fixed(2, "an axis")
    if node.constant(1) is None:
        given = node.input(1)
        whole = L.gather(L.shape_of(input, given.info.data_type), np.array(axis))
        return L.split(input, L.where(L.equal(given, -1), whole - (L.reduce_sum(given) + 1), given), axis)
    sizes = node.fixed(1, "sizes")
    rest = input.info.shape[axis] - (sum(sizes) + 1)
    return L.split(input, [rest if size == -1 else size for size in sizes], axis)


@converts("PAD", "PADV2", "MIRROR_PAD")
def pad(node: Node) -> OutputSlot:
    input, amounts = node.input(), node.parameter(1)
    pads = amounts if isinstance(amounts, OutputSlot) else _pairs(amounts)
    if node.name == "MIRROR_PAD":
        return L.pad(input, pads, mode=node.choice("mode", ("reflect", "symmetric")))
    if (value := node.optional(2)) is None:
        return L.pad(input, pads)
    if input.info.data_type.is_float and (known := node.constant(2)) is not None:
        return L.pad(input, pads, value=known.item())
    return L.pad(input, pads, value=node.scope.relabelled(value, input.info.quantization))


@converts("TILE")
def tile(node: Node) -> OutputSlot:
    return L.tile(node.input(), node.parameter(1))


@converts("BROADCAST_TO")
def broadcast_to(node: Node) -> OutputSlot:
    return L.broadcast_to(node.input(), node.parameter(1))


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def regroup_depth(node: Node) -> OutputSlot:
    regroup = L.space_to_depth if node.name == "SPACE_TO_DEPTH" else L.depth_to_space
    return regroup(node.input(), node.option("block_size"))


@converts("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def regroup_batch(node: Node) -> OutputSlot:
    regroup = L.space_to_batch_nd if node.name == "SPACE_TO_BATCH_ND" else L.batch_to_space_nd
    return regroup(node.input(), node.fixed(1, "a block shape"), _pairs(node.fixed(2, "margins")))


def _complex_parts(node: Node) -> list[int]:
    """Return the size of the further axis that a complex tensor has, or nothing for a real one."""
    return [2] if node.operator.outputs[0].type == "COMPLEX64" else []


def _pairs(values: Sequence[int]) -> Any:
    return np.reshape(np.array(values, np.int64), (-1, 2))


@converts("DILATE")
def dilate(node: Node) -> OutputSlot:
    return _dilated(node.input(), node.fixed(1, "dilations"), node.scalar(2))


@converts("STABLEHLO_PAD")
def pad_edges_and_interior(node: Node) -> OutputSlot:
    low, high, interior = (
        node.option(name, []) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    spread = _dilated(node.input(), [gap + 1 for gap in interior], node.scalar(1))
    return L.pad(spread, np.transpose([low, high]), value=node.scalar(1))


def _dilated(spread: OutputSlot, steps: Sequence[int], value: OutputSlot) -> OutputSlot:
    """Put `step - 1` copies of `value` between neighbours along each axis."""
    for axis, step in enumerate(steps):
        if step != 1:
            shape = list(spread.info.shape)
            pads = np.zeros((len(shape) + 1, 2), np.int64)
            pads[axis + 1, 1], shape[axis] = step - 1, -1
            spread = L.reshape(L.pad(L.expand_dims(spread, axis + 1), pads, value=value), shape)
            spread = L.strided_slice(spread, [0], [1 - step], axes=[axis])
    return spread
