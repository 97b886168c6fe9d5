"""Computes matrix products, determinants and adjugates."""

import math
from typing import Any

import numpy as np

from netwright import layers as L
from netwright.backends.common.accumulation import is_long_sum, sum_type
from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, require


def matmul(left: Array, right: Array) -> Array:
    """`left @ right`. With one matrix on the right it is one BLAS call, where NumPy makes one per leading index."""
    if left.ndim < 3 or right.ndim < 2 or math.prod(right.shape[:-2]) != 1:
        return np.asarray(left @ right)
    rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
    shape = (1,) * (right.ndim - left.ndim) + left.shape[:-1] + right.shape[-1:]
    return np.asarray(rows @ right.reshape(right.shape[-2:])).reshape(shape)


@ref_workload(L.FullyConnectedDescriptor)
class RefFullyConnectedWorkload(RefWorkload[L.FullyConnectedDescriptor]):
    def compute(self, input: Array, weights: Array, bias: Array | None) -> Array:
        output = matmul(input, weights.T)
        return np.asarray(output if bias is None else output + bias)


@ref_workload(L.BatchMatMulDescriptor)
class RefBatchMatMulWorkload(RefWorkload[L.BatchMatMulDescriptor]):
    def compute(self, left: Array, right: Array) -> Array:
        return matmul(
            left.swapaxes(-1, -2) if self.parameters.transpose_left else left,
            right.swapaxes(-1, -2) if self.parameters.transpose_right else right,
        )


@ref_workload(L.GroupedMatMulDescriptor)
class RefGroupedMatMulWorkload(RefWorkload[L.GroupedMatMulDescriptor]):
    def compute(self, input: Array, weights: Array, groups: Array, bias: Array | None) -> Array:
        output = np.empty((*groups.shape, weights.shape[1]), input.dtype)
        for group in np.unique(groups).tolist():
            require(0 <= group < len(weights), f"group {group} does not exist; use one from 0 to {len(weights) - 1}")
            rows, choices = np.nonzero(groups == group)
            output[rows, choices] = input[rows] @ weights[group].T + (0 if bias is None else bias[group])
        return output


@ref_workload(L.EinsumDescriptor)
class RefEinsumWorkload(RefWorkload[L.EinsumDescriptor]):
    def compute(self, *inputs: Array) -> Array:
        terms, output = self.parameters.labels([input.ndim for input in inputs])
        everywhere = [label for term in (*terms, output) for label in term]
        labels = sorted(set(everywhere))
        operands: list[Any] = []
        for input, term in zip(inputs, terms, strict=True):
            # NumPy has no matrix product for an axis that nothing else names, and would add along it one by one.
            alone = tuple(axis for axis, label in enumerate(term) if everywhere.count(label) == 1)
            if is_long_sum(count := math.prod(input.shape[axis] for axis in alone)):
                input = input.sum(alone, sum_type(input.dtype, count), keepdims=True).astype(input.dtype)
            operands += [input, list(map(labels.index, term))]
        return np.asarray(np.einsum(*operands, list(map(labels.index, output)), optimize=True))


@ref_workload(L.DeterminantDescriptor)
class RefDeterminantWorkload(RefWorkload[L.DeterminantDescriptor]):
    def compute(self, input: Array) -> Array:
        return np.asarray(np.linalg.det(input))


@ref_workload(L.AdjugateDescriptor)
class RefAdjugateWorkload(RefWorkload[L.AdjugateDescriptor]):
    def compute(self, input: Array) -> Array:
        output = np.empty_like(input)
        for row, column in np.ndindex(input.shape[-2:]):
            minor = np.delete(np.delete(input, row, -2), column, -1)
            output[..., column, row] = (-1) ** (row + column) * np.linalg.det(minor)
        return output
