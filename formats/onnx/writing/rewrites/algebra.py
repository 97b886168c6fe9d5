"""Products, adjugates and running totals that ONNX lacks, or that ONNX Runtime has no kernel for."""

import math

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.writing.registry import REWRITES
from netwright.layers.checks import axis_of
from netwright.layers.composing import axis_size, positions, typed_like, widened


@REWRITES.of(L.GroupedMatMulDescriptor)
def every_group(
    descriptor: L.GroupedMatMulDescriptor,
    input: OutputSlot,
    weights: OutputSlot,
    groups: OutputSlot,
    bias: OutputSlot | None,
) -> OutputSlot | None:
    """Each row meets every group, which takes far less memory than a copy of the weights for each choice."""
    if any(each and each.info.quantization for each in (input, weights, bias)):
        return None
    products = L.transpose(L.batch_matmul(typed_like(weights, input), input, transpose_right=True), (2, 0, 1))
    products = products + typed_like(bias, input) if bias else products
    return L.gather_nd(products, L.expand_dims(groups, -1), batch_dims=1)


@REWRITES.of(L.AdjugateDescriptor)
def adjugate_from_minors(descriptor: L.AdjugateDescriptor, input: OutputSlot) -> OutputSlot | None:
    if input.info.quantization:
        return None
    left_out, kept = L.expand_dims(positions(input, -1), 1), L.arange(0, axis_size(input, -1) - 1)
    others, lead = L.where(kept < left_out, kept, kept + 1), input.info.rank - 2
    minors = L.gather(L.gather(input, others, -2), others, -1)
    minors = L.transpose(minors, (*range(lead), lead + 2, lead, lead + 1, lead + 3))
    return L.determinant(minors) * typed_like(1 - (left_out + positions(input, -1)) % 2 * 2, input)


@REWRITES.of(L.CumulativeDescriptor)
def running_log_sum_exp(
    scan: L.CumulativeDescriptor, input: OutputSlot, computed_axis: OutputSlot | None
) -> OutputSlot | None:
    """Step by step, since no one shift keeps every prefix from underflowing."""
    if scan.operation is not L.CumulativeOperation.LOG_SUM_EXP or computed_axis or input.info.quantization:
        return None

    def step(total: OutputSlot, values: OutputSlot) -> list[OutputSlot]:
        rise = L.where(L.equal(total, values), math.log(2), L.log1p(L.exp(-abs(total - values))))
        new = L.maximum(total, values) + rise
        return [new, total if scan.exclusive else new]

    axis, wide, backwards = axis_of(scan.axis, input.info.rank), widened(input), (0,) * scan.reverse
    others = np.delete(np.arange(input.info.rank), axis)
    start = L.fill(L.gather(L.shape_of(input), others), np.array(-np.inf, wide.info.data_type.numpy))
    _, totals = L.scan(
        step, [start], [wide], axes=axis, reversed_sequences=backwards, result_axes=axis, reversed_results=backwards
    )
    return typed_like(totals, input)


@REWRITES.of(L.HardmaxDescriptor)
def hardmax_by_position(hardmax: L.HardmaxDescriptor, input: OutputSlot) -> OutputSlot:
    rank = input.info.rank
    axes = sorted(axis_of(axis, rank) for axis in hardmax.axes)
    order = [*(axis for axis in range(rank) if axis not in axes), *axes]
    moved = L.transpose(input, order)
    rows = L.flatten(moved, rank - len(axes))
    marks = L.equal(L.argmax(rows, 1, keep_dims=True), positions(rows, 1))
    return L.transpose(L.reshape(typed_like(marks, input), L.shape_of(moved)), np.argsort(order))
