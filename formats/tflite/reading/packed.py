"""Reads the weights of 4 and 2 bits that an operator turns into floats, as a DequantizePacked layer."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import Array, OutputSlot, require
from netwright.formats.tflite.packing import BITS, HELD_AS, PACKING, packed_size
from netwright.formats.tflite.reading.node import Node
from netwright.formats.tflite.schema import Blocks, Tensor
from netwright.formats.tflite.tensors import quantization_of
from netwright.layers.quantization.packed import block_counts

_Scaling = tuple[tuple[int, ...], Array, Array | None]
"""A block's shape, the scales and any zero points."""


def packed_floats(node: Node, index: int, *, symmetric: bool = True) -> OutputSlot | None:
    """Return the floats that an input stands for, or None unless it is a dense, narrow constant with scales.

    A `symmetric` kernel passes over any zero points.
    """
    tensor = node.operator.inputs[index] if index < node.input_count else None
    if tensor and tensor.blocks:
        block_shape, scales, points = _by_block(node, tensor, tensor.blocks)
    elif tensor and tensor.type in BITS and tensor.data.size and tensor.scales.any() and not tensor.sparsity:
        block_shape, scales, points = _by_axis(tensor, symmetric)
    else:
        return None
    size, counts = packed_size(tensor.type, math.prod(tensor.shape)), block_counts(tensor.shape, block_shape)
    require(tensor.data.size >= size, f"the tensor {tensor.name!r} needs {size} bytes, but has {tensor.data.size}")
    needed = math.prod(counts)
    require(scales.size == needed, f"the tensor {tensor.name!r} needs {needed} scales, but has {scales.size}")
    floats = L.dequantize_packed(
        node.add_constant(tensor.data[:size]),
        tensor.type.lower(),
        tensor.shape,
        scales=node.add_constant(scales.reshape(counts)),
        zero_points=None if points is None else node.add_constant(points.reshape(counts)),
        block_shape=block_shape,
    )
    readers = {node.name: node.operator.version}
    floats.layer.metadata[PACKING] = {"type": tensor.type, "readers": readers, "name": tensor.name}
    return floats


def _by_axis(tensor: Tensor, symmetric: bool) -> _Scaling:
    stated = quantization_of(tensor)
    assert stated
    scales = np.array(stated.scales, np.float32)
    points = np.resize(np.array(stated.zero_points, HELD_AS[tensor.type].numpy), scales.size)
    block_shape = tuple(1 if axis == stated.axis else size for axis, size in enumerate(tensor.shape))
    return block_shape, scales, None if symmetric or not points.any() else points


def _by_block(node: Node, tensor: Tensor, blocks: Blocks) -> _Scaling:
    """Read the blocks that LiteRT's kernels take, and refuse all others."""
    if tensor.type not in ("INT4", "INT2") or len(tensor.shape) != 2 or tensor.sparsity or not tensor.data.size:
        node.refuse("blockwise quantization of other than a constant matrix of INT4 or INT2")
    if blocks.has_shape or blocks.size <= 0 or tensor.shape[1] % blocks.size:
        node.refuse("blocks that do not divide the rows")
    if blocks.scales.type != "FLOAT16" or not blocks.scales.data.size:
        node.refuse("scales of blocks that are not constant FLOAT16")
    if blocks.zero_points and blocks.zero_points.data.any():
        node.refuse("zero points of blocks")
    return (1, blocks.size), node.scope.source.constant(blocks.scales).array, None
