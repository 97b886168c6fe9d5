"""Converts the operators that gather or scatter elements by their positions."""

from collections.abc import Sequence

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.core.limits import reserve
from netwright.formats.tflite.packing import BITS
from netwright.formats.tflite.reading.node import Node, converts
from netwright.formats.tflite.reading.packed import packed_floats
from netwright.formats.tflite.tensors import zeros


@converts("GATHER")
def gather(node: Node) -> OutputSlot:
    indices, batch_dims = node.input(1), node.option("batch_dims")
    batch_dims += indices.info.rank if batch_dims < 0 else 0
    return L.gather(node.input(), indices, node.option("axis"), batch_dims=batch_dims)


@converts("GATHER_ND")
def gather_nd(node: Node) -> OutputSlot:
    return L.gather_nd(node.input(), node.input(1))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> OutputSlot:
    rows, table = node.input(0), node.input(1)
    stated = table.info.quantization
    if stated and stated.axis and node.declared_output().data_type.is_float:
        node.refuse("scales that are not for rows")
    if node.declared_output().data_type.is_float and (packed := packed_floats(node, 1)) is not None:
        return L.gather(packed, rows)
    if stated is None or not node.declared_output().data_type.is_float:
        if (tensor := node.operator.inputs[1]) and (tensor.type in BITS or tensor.blocks):
            node.refuse(f"rows of {tensor.type} that stay integers")
        return L.gather(table, rows)
    # Only the chosen rows become floats. The kernel reads int8 without a zero point, whatever the file states.
    stored = L.bit_cast(L.gather(node.scope.relabelled(table, None), rows), DataType.INT8)
    scales = node.add_constant(stated.arrays(table.info.rank)[0])
    return L.cast(stored, DataType.FLOAT32) * (scales if stated.axis is None else L.gather(scales, rows))


@converts("HASHTABLE_LOOKUP")
def hashtable_lookup(node: Node) -> Sequence[OutputSlot]:
    wanted, keys, table = node.input(0), node.input(1), node.scope.relabelled(node.input(2), None)
    matches = L.equal(L.expand_dims(wanted, 1), keys)
    rows, hits = L.gather(table, L.argmax(L.cast(matches, DataType.UINT8), 1)), L.reduce_any(matches, 1)
    found = L.where(L.expand_dims(hits, range(1, table.info.rank)), rows, zeros(table.info.with_shape(())))
    return found, L.cast(hits, DataType.UINT8)


@converts("SCATTER_ND")
def scatter_nd(node: Node) -> OutputSlot:
    updates = node.scope.relabelled(node.input(1), None)
    empty = L.fill(node.input(2), node.add_constant(zeros(updates.info.with_shape(()))))
    return L.scatter_nd(
        empty, node.input(), updates, function="maximum" if updates.info.data_type is DataType.BOOL else "add"
    )


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> OutputSlot:
    indices = node.input() if node.input().info.rank == 2 else L.reshape(node.input(), (-1, 1))
    values = L.broadcast_to(node.input(2), L.shape_of(indices, end=1))
    return L.scatter_nd(L.fill(node.input(1), node.scalar(3)), indices, values)


@converts("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> OutputSlot:
    input, update = node.alike(node.inputs[:2])
    sizes, rank = L.shape_of(update), input.info.rank
    # The start moves so that the whole update fits.
    start = L.minimum(L.maximum(L.cast(node.input(2), DataType.INT64), 0), L.shape_of(input) - sizes)
    ranges = [L.arange(0, size) for size in L.unstack(sizes)]
    grids = [L.expand_dims(each, [a for a in range(rank) if a != axis]) for axis, each in enumerate(ranges)]
    return L.scatter_nd(input, L.stack([L.broadcast_to(grid, sizes) for grid in grids], -1) + start, update)


def _diagonal_mask(node: Node, rows: int, columns: int) -> OutputSlot:
    reserve(2 * rows * columns, "the mask of a diagonal")  # a constant copies it
    return node.add_constant(np.eye(rows, columns, dtype=bool))


@converts("MATRIX_DIAG")
def matrix_diag(node: Node) -> OutputSlot:
    diagonal = node.scope.relabelled(node.input(), None)
    mask = _diagonal_mask(node, node.size(diagonal, -1), node.size(diagonal, -1))
    return L.where(mask, L.expand_dims(diagonal, -1), zeros(diagonal.info.with_shape(())))


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(node: Node) -> OutputSlot:
    input, diagonal = node.alike(node.inputs)
    rows, columns = node.size(input, -2), node.size(input, -1)
    mask = _diagonal_mask(node, rows, columns)
    return L.where(mask, L.expand_dims(diagonal, -1 if rows <= columns else -2), input)
