"""Builds matrix products from each other."""

import math
from typing import Any

from netwright import layers as L
from netwright.core import Layer, OutputSlot, dims
from netwright.layers.checks import broadcast_shapes
from netwright.layers.sizes import reshaped, size_vector, sizes_of
from netwright.strategies.decompositions.helpers import (
    constant_like,
    expanded,
    is_quantized,
    swapped,
    transposed,
    with_rank,
)
from netwright.strategies.decompositions.registry import Priority, Results, decomposes

_ROUNDS_OTHERWISE = "FullyConnected sums integers, where BatchMatMul with scales along an axis sums floats"


def _has_many_scales(layer: Layer) -> bool:
    quantization = layer.source(1).info.quantization
    return quantization is not None and quantization.axis is not None


@decomposes(L.FullyConnectedDescriptor, priority=Priority.PARTS)
def fully_connected_rows(descriptor: L.FullyConnectedDescriptor, input: OutputSlot, *others: Any) -> Results | None:
    """Flatten the leading axes of a FullyConnected's input into rows."""
    if input.info.rank == 2:
        return None
    *leading, features = sizes_of(input)
    rows = L.apply(descriptor, reshaped(input, [math.prod(leading), features]), *others)
    return reshaped(rows, [*leading, sizes_of(rows)[1]])


@decomposes(L.FullyConnectedDescriptor, priority=Priority.PARTS, inexact=_ROUNDS_OTHERWISE, inexact_if=_has_many_scales)
def as_a_matmul(
    descriptor: L.FullyConnectedDescriptor, input: OutputSlot, weights: OutputSlot, bias: OutputSlot | None
) -> Results | None:
    """Write a FullyConnected without bias as a BatchMatMul."""
    return (
        None
        if bias is not None
        else L.batch_matmul(input, weights, transpose_right=True, requantize=descriptor.requantize)
    )


@decomposes(L.BatchMatMulDescriptor, priority=Priority.PARTS)
def vectors_as_matrices(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Make a vector on the left a row, and one on the right a column."""
    row, column = left.info.rank == 1, right.info.rank == 1
    if not row and not column:
        return None
    product = L.apply(descriptor, expanded(left, [0] * row), expanded(right, [1] * column))
    return L.squeeze(product, [-2] * row + [-1] * column)


@decomposes(L.BatchMatMulDescriptor, priority=Priority.PARTS)
def transposes_in_front(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Replace a BatchMatMul's flags with Transposes."""
    if not descriptor.transpose_left and not descriptor.transpose_right:
        return None
    left = swapped(left) if descriptor.transpose_left else left
    right = swapped(right) if descriptor.transpose_right else right
    return L.batch_matmul(left, right, requantize=descriptor.requantize)


@decomposes(
    L.BatchMatMulDescriptor,
    priority=Priority.PARTS,
    inexact=_ROUNDS_OTHERWISE,
    inexact_if=_has_many_scales,
    faster="5 times, for quantized constant weights, which only FullyConnected has a kernel for",
)
def as_fully_connected(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Write a product with one matrix on the right as a FullyConnected."""
    if right.info.rank != 2:
        return None
    left = swapped(left) if descriptor.transpose_left else left
    weights = right if descriptor.transpose_right else swapped(right)
    return L.fully_connected(left, weights, requantize=descriptor.requantize)


@decomposes(L.BatchMatMulDescriptor, priority=Priority.PARTS)
def matrices_of_one_rank(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Give both factors the higher of their ranks."""
    low, high = sorted((left.info.rank, right.info.rank))
    return L.apply(descriptor, with_rank(left, high), with_rank(right, high)) if 1 < low < high else None


@decomposes(L.BatchMatMulDescriptor, priority=Priority.PARTS)
def one_batch_axis(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Broadcast the factors' batch axes, and merge them into one."""
    batches = left.info.shape[:-2], right.info.shape[:-2]
    batch = broadcast_shapes(*batches)
    if min(left.info.rank, right.info.rank) < 2 or (batches[0] == batches[1] and len(batch) < 2):
        return None
    whole = [x if x.info.shape[:-2] == batch else L.broadcast_to(x, (*batch, 1, 1)) for x in (left, right)]
    product = L.apply(descriptor, *(reshaped(x, [dims.product(batch), *sizes_of(x)[-2:]]) for x in whole))
    return reshaped(product, [*batch, *sizes_of(product)[1:]])


@decomposes(L.BatchMatMulDescriptor, priority=Priority.PARTS)
def product_of_nothing(descriptor: L.BatchMatMulDescriptor, left: OutputSlot, right: OutputSlot) -> Results | None:
    """Fill the result with zeros if a factor is empty."""
    if 0 not in (*left.info.shape, *right.info.shape) or is_quantized(left):
        return None
    return L.fill(size_vector(left.network, descriptor.infer(left.info, right.info).shape), constant_like(left, 0))


_Term = tuple[OutputSlot, list[str]]
"""A tensor, and a label for each of its axes."""


@decomposes(
    L.EinsumDescriptor,
    priority=Priority.PARTS,
    inexact="it sums and multiplies in another order, which can turn NaN into infinity",
)
def einsum_as_matmuls(descriptor: L.EinsumDescriptor, *inputs: OutputSlot) -> Results | None:
    """Contract an Einsum's inputs from left to right, with one matrix product for each pair."""
    if is_quantized(*inputs):
        return None
    labels, output = descriptor.labels([each.info.rank for each in inputs])
    term, *others = map(_diagonal, zip(inputs, labels, strict=True))
    for index, other in enumerate(others):
        term = _contracted(term, other, set(output).union(*labels[index + 2 :]))
    return _ordered(_summed(term, set(output)), output)


def _diagonal(term: _Term) -> _Term:
    """Take diagonals until no label is repeated."""
    tensor, labels = term
    label = next((each for each in labels if labels.count(each) > 1), None)
    if label is None:
        return term
    pair = [axis for axis, each in enumerate(labels) if each == label][:2]
    rest = [axis for axis in range(len(labels)) if axis not in pair]
    tensor = transposed(tensor, rest + pair)
    *leading, size, _ = sizes_of(tensor)
    flat = reshaped(tensor, [*leading, size * size])
    picked = L.strided_slice(flat, [None], [None], size + 1 if isinstance(size, OutputSlot) else [size + 1], axes=[-1])
    return _diagonal((reshaped(picked, [*leading, size]), [*(labels[axis] for axis in rest), label]))


def _summed(term: _Term, kept: set[str]) -> _Term:
    """Sum over the axes whose labels are not `kept`."""
    tensor, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return (L.reduce_sum(tensor, axes), [label for label in labels if label in kept]) if axes else term


def _ordered(term: _Term, order: list[str]) -> OutputSlot:
    return transposed(term[0], map(term[1].index, order))


def _contracted(first: _Term, second: _Term, kept: set[str]) -> _Term:
    """Multiply two terms as [batch, rows, inner] @ [batch, inner, columns], summing the labels that are not `kept`."""
    first, second = _stretched(first, second, kept), _stretched(second, first, kept)
    first, second = _summed(first, kept | set(second[1])), _summed(second, kept | set(first[1]))
    shared = [label for label in first[1] if label in second[1]]
    batch, inner = [each for each in shared if each in kept], [each for each in shared if each not in kept]
    rows, columns = ([label for label in labels if label not in shared] for _, labels in (first, second))
    left, row_sizes = _as_matrices(first, batch, rows, inner)
    right, column_sizes = _as_matrices(second, batch, inner, columns)
    product = left @ right
    sizes = [*sizes_of(product)[:-2], *row_sizes[: len(rows)], *column_sizes[len(inner) :]]
    return reshaped(product, sizes), batch + rows + columns


def _stretched(term: _Term, other: _Term, kept: set[str]) -> _Term:
    """Broadcast a summed axis of size 1 to the other term's size, which a matrix product would not do."""
    (tensor, labels), theirs = term, dict(zip(other[1], sizes_of(other[0]), strict=True))
    sizes = [
        1
        if label in kept or theirs.get(label) == size or (isinstance(size, int) and size != 1)
        else theirs.get(label, 1)
        for label, size in zip(labels, sizes_of(tensor), strict=True)
    ]
    return term if set(sizes) <= {1} else (L.broadcast_to(tensor, size_vector(tensor.network, sizes)), labels)


def _as_matrices(term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> tuple[OutputSlot, list[Any]]:
    """Arrange a term as [*batch, rows, columns]. Also return the sizes that were merged."""
    tensor = _ordered(term, batch + rows + columns)
    sizes = sizes_of(tensor)
    merged = sizes[len(batch) :]
    return reshaped(
        tensor, [*sizes[: len(batch)], math.prod(merged[: len(rows)]), math.prod(merged[len(rows) :])]
    ), merged
