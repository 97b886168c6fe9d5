"""Converts the operators that read weights of 2 to 8 bits in blocks. The weights become a DequantizePacked layer."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import Array, DataType, OutputSlot, require
from netwright.core.types.bits import pack_bits, unpack_bits
from netwright.formats.onnx.packing import MICROSOFT, READER
from netwright.formats.onnx.reading.narrow import PackedIntegers, packed_integers
from netwright.formats.onnx.reading.node import Node, converts
from netwright.layers.checks import axis_of
from netwright.layers.quantization.packed import block_counts, plain_format


def dequantized_blocks(node: Node, data_type: DataType) -> OutputSlot:
    """Convert a DequantizeLinear of a constant that is narrow or has blocks."""
    integers, scales = _integers(node, 0), _declared(node, 1)
    shape, block = integers.shape, node.integer("block_size", 0)
    require(block >= 0, f"block_size is {block}, but must not be negative")
    block_shape = tuple(max(size, 1) for size in shape)
    if scales.info.size != 1:
        axis = axis_of(node.integer("axis", 1), len(shape))
        block_shape = _along(axis, block, len(shape)) if block else (*block_shape[:axis], 1, *block_shape[axis + 1 :])
        require(scales.info.rank == (len(shape) if block else 1), f"the scales are {scales.info}, of the wrong rank")
    points, counts = _zero_points(node, 2), block_counts(shape, block_shape)
    if not block or scales.info.size == 1:
        scales = _shaped(node, scales, counts)
    if points is not None and (not block or points.info.size == 1):
        points = _shaped(node, points, () if points.info.size == 1 else counts)
    return _weights(node, integers, scales, points, block_shape, data_type)


@converts("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(node: Node) -> OutputSlot:
    input, depth, columns = node.input(), node.integer("K"), node.integer("N")
    bits, block = _bits(node), node.integer("block_size")
    require(min(depth, columns) >= 0, f"K and N are {depth} and {columns}, but must not be negative")
    require(block > 0 and block * bits % 8 == 0, f"block_size is {block}, but a block must be whole bytes")
    if node.integer("weight_prepacked", 0):
        node.refuse("weights that are prepacked for a GPU")
    counts, data = (columns, -(-depth // block)), _bytes(node, 1)
    if not data.size and columns * depth:
        node.refuse("weights that are left empty")
    data = _rows(data, (columns, counts[1] * block * bits // 8), "B")
    order = _group_order(node, depth, block)
    if order is not None or depth % block:
        values = unpack_bits(data, bits, depth)
        data = pack_bits((values if order is None else values[:, order]).reshape(-1), bits)
        input = input if order is None else L.gather(input, order, -1)
    integers = PackedIntegers(plain_format(bits, False), (columns, depth), data.reshape(-1))
    points = node.optional(3)
    is_real = points is not None and points.info.data_type.is_float
    points = _shaped(node, node.input(3), counts) if is_real else _packed_zero_points(node, bits, counts)
    weights = _weights(node, integers, _shaped(node, node.input(2), counts), points, (1, block), input.info.data_type)
    level = {"accuracy_level": node.integer("accuracy_level")} if node.has("accuracy_level") else {}
    weights.layer.metadata[READER] = {"operator": node.op_type, **level}
    return L.fully_connected(input, weights, node.optional(5))


def _group_order(node: Node, depth: int, block: int) -> Array | None:
    """Return the order of the input's features that makes blocks of the groups in `g_idx`, unless they are blocks."""
    if node.optional(4) is None:
        return None
    if (groups := node.constant(4)) is None:
        node.refuse("a g_idx computed while running")
    groups, blocks = groups.reshape(-1)[:depth], np.arange(depth) // block
    if not np.array_equal(np.sort(groups), blocks):
        node.refuse("a g_idx whose groups are not of block_size")
    return None if np.array_equal(groups, blocks) else np.argsort(groups, kind="stable")


@converts("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(node: Node) -> OutputSlot:
    integers, scales, block = _integers(node, 0), _declared(node, 2), node.integer("block_size", 128)
    require(block > 0, f"block_size is {block}, but must be positive")
    rank, in_bytes = len(integers.shape), integers.format is L.PackedFormat.UINT8
    block_shape = _along(axis_of(node.integer("quantize_axis", 1), rank), block, rank)
    if in_bytes:
        bits, (*leading, last) = _bits(node), integers.shape
        integers = PackedIntegers(plain_format(bits, False), (*leading, last * 8 // bits), integers.data)
        points: OutputSlot | None = _packed_zero_points(node, bits, block_counts(integers.shape, block_shape))
    else:
        points = _zero_points(node, 3)
    table = _weights(node, integers, scales, points, block_shape, scales.info.data_type)
    table.layer.metadata[READER] = {"operator": node.op_type, "in_bytes": in_bytes}
    return L.gather(table, _declared(node, 1), node.integer("gather_axis", 0))


def _weights(
    node: Node,
    integers: PackedIntegers,
    scales: OutputSlot,
    zero_points: OutputSlot | None,
    block_shape: tuple[int, ...],
    data_type: DataType,
) -> OutputSlot:
    data = node.add_constant(integers.data)
    return L.dequantize_packed(
        data,
        integers.format,
        integers.shape,
        data_type,
        scales=scales,
        zero_points=zero_points,
        block_shape=block_shape,
    )


def _along(axis: int, block: int, rank: int) -> tuple[int, ...]:
    return tuple(block if each == axis else 1 for each in range(rank))


def _bits(node: Node) -> int:
    bits = node.integer("bits", 4)
    return bits if bits in (2, 4, 8) else node.refuse(f"bits={bits}")


def _declared(node: Node, index: int) -> OutputSlot:
    slot = node.input(index)
    return slot if slot.info.is_declared else node.refuse(f"this type of input {index}")


def _integers(node: Node, index: int) -> PackedIntegers:
    return packed_integers(node.input(index)) or node.refuse(f"an input {index} that is not constant integers")


def _zero_points(node: Node, index: int) -> OutputSlot | None:
    """Return the zero points in a byte each, if there are any."""
    slot = node.optional(index)
    return slot if slot is None or slot.info.is_declared else node.add_constant(_integers(node, index).values)


def _packed_zero_points(node: Node, bits: int, counts: tuple[int, ...]) -> OutputSlot:
    """Unpack input 3, each row of which starts a byte. Without it, zero lies in the middle of the range."""
    if node.optional(3) is None:
        return node.add_constant(np.uint8(2 ** (bits - 1)))
    data = _rows(_bytes(node, 3), (*counts[:-1], -(-counts[-1] * bits // 8)), "zero_points")
    return node.add_constant(unpack_bits(data, bits, counts[-1]))


def _bytes(node: Node, index: int) -> Array:
    data = node.constant(index) if node.input(index).info.is_declared else None
    return (
        data
        if data is not None and data.dtype == np.uint8
        else node.refuse(f"an input {index} that is not constant uint8")
    )


def _rows(data: Array, shape: tuple[int, ...], name: str) -> Array:
    require(data.size == math.prod(shape), f"{name} has {data.size} bytes, but needs {math.prod(shape)}")
    return data.reshape(shape)


def _shaped(node: Node, slot: OutputSlot, shape: tuple[int, ...]) -> OutputSlot:
    """Reshape scales or zero points, which files also have flat. A constant stays one."""
    if slot.info.shape == shape:
        return slot
    if slot.constant is None:
        return L.reshape(slot, shape)
    require(slot.info.size == math.prod(shape), f"{slot.name!r} is {slot.info}, but there are {shape} blocks")
    return node.add_constant(slot.constant.reshape(shape))
