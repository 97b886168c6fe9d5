"""Converts matrix products and determinants."""

from netwright import layers as L
from netwright.core import OutputSlot, require
from netwright.formats.onnx.reading.node import Node, converts


@converts("MatMul")
def matmul(node: Node) -> OutputSlot:
    left, right = node.inputs
    if right.info.rank == 1:
        return L.squeeze(L.fully_connected(left, L.expand_dims(right, 0)), -1)
    if right.info.rank > 2:
        return L.batch_matmul(left, right)
    return L.fully_connected(left, node.transposed(right, (1, 0)))


@converts("Gemm")
def gemm(node: Node) -> OutputSlot:
    left, right = node.input(0), node.input(1)
    require(right.info.rank == 2, f"B is {right.info}, but must be a matrix")
    alpha, beta = node.real("alpha"), node.real("beta")
    if left.info.data_type.is_integer and not (alpha.is_integer() and beta.is_integer()):
        node.refuse("integers and a fractional alpha or beta")
    if node.flag("transA") and (rank := left.info.rank) > 1:
        left = node.transposed(left, (*range(rank - 2), rank - 1, rank - 2))
    weights = right if node.flag("transB") else node.transposed(right, (1, 0))
    addend, row = node.optional(2) if beta else None, weights.info.shape[:1]
    if addend is not None and beta != 1:
        addend = L.multiply(addend, beta)
    if addend is not None and alpha == 1 and addend.info.shape in (row, (1, *row)) and isinstance(row[0], int):
        return L.fully_connected(left, weights, addend if addend.info.rank == 1 else L.squeeze(addend, 0))
    product = L.fully_connected(left, weights)
    product = product if alpha == 1 else L.multiply(product, alpha)
    return L.add(product, addend) if addend is not None else product


@converts("FusedMatMul", "TransposeMatMul", domain="com.microsoft")
def fused_matmul(node: Node) -> OutputSlot:
    operands, transposes = [], []
    for slot, side in zip(node.inputs, "AB", strict=False):
        rank = slot.info.rank
        rows_first = node.flag(f"transBatch{side}") and rank > 2
        operands.append(L.transpose(slot, (*range(1, rank - 1), 0, rank - 1)) if rows_first else slot)
        transposes.append(node.flag(f"trans{side}") and rank > 1)
    require(len(node.inputs) == 2, f"it has {len(node.inputs)} inputs, but needs 2")
    product = L.batch_matmul(operands[0], operands[1], transpose_left=transposes[0], transpose_right=transposes[1])
    alpha = node.real("alpha", 1.0)
    return product if alpha == 1 else L.multiply(product, alpha)


@converts("GroupedMatMul")
def grouped_matmul(node: Node) -> OutputSlot:
    weights = node.input(1)
    require(weights.info.rank == 3, f"the weights are {weights.info}, but must be a stack of matrices")
    weights = weights if node.flag("transB") else node.transposed(weights, (0, 2, 1))
    return L.grouped_matmul(node.input(), weights, node.input(2), node.optional(3))


@converts("Einsum")
def einsum(node: Node) -> OutputSlot:
    return L.einsum(node.text("equation"), *node.inputs)


@converts("Det")
def determinant(node: Node) -> OutputSlot:
    return L.determinant(node.input())
