"""Runs BatchMatMul. FullyConnected has constant weights and an epilogue, so it goes with the convolutions."""

import math
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.elementwise import dense_strides
from netwright.backends.cpu.kernels.linalg import BatchProduct
from netwright.backends.cpu.kernels.matrices import Tile
from netwright.backends.cpu.workloads.base import CpuWorkload


@cpu_workload(L.BatchMatMulDescriptor)
class CpuBatchMatMulWorkload(CpuWorkload[L.BatchMatMulDescriptor]):
    def calls(self) -> Iterable[Call]:
        left, right = self.input(0), self.input(1)
        flips_left = self.parameters.transpose_left
        flips_right = self.parameters.transpose_right or right.ndim == 1
        rows, depth = np.atleast_2d(left).shape[-2:][:: -1 if flips_left else 1]
        columns = np.atleast_2d(right).shape[-2 if flips_right else -1]
        if columns == 1 < rows:  # as its own transpose, the result fills the lanes
            left, right, rows, columns, flips_left, flips_right = right, left, 1, rows, False, not flips_left
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        if math.prod(right.shape[:-2]) == 1 and not flips_left:
            rows, axes = rows * math.prod(batch), []
        else:
            steps = (dense_strides(each.shape[:-2], len(batch)) for each in (left, right))
            axes = list(zip(batch, *steps, strict=True))
        tile = Tile.fitting(self.target, rows, columns)
        yield BatchProduct(rows, depth, columns, tuple(axes), flips_left, flips_right, tile), [self.output, left, right]
