"""Runs BatchMatMul. FullyConnected has constant weights and an epilogue, so it goes with the convolutions."""

from collections.abc import Iterable

from netwright import layers as L
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.linalg import BatchProduct
from netwright.backends.cpu.kernels.matrices import Tile
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.core import dims
from netwright.core.runtime.views import broadcast_strides, dense_strides


@cpu_workload(L.BatchMatMulDescriptor)
class CpuBatchMatMulWorkload(AnySizeWorkload[L.BatchMatMulDescriptor]):
    def calls(self) -> Iterable[Call]:
        left, right = self.input(0), self.input(1)
        flips_left = self.parameters.transpose_left
        flips_right = self.parameters.transpose_right or right.ndim == 1
        rows, depth = (1, *left.shape)[-2:][:: -1 if flips_left else 1]
        columns = (1, *right.shape)[-2 if flips_right else -1]
        batch = self.output.shape[: max(left.ndim, right.ndim, 2) - 2]
        if columns == 1 != rows:  # as its own transpose, the result fills the lanes
            left, right, rows, columns, flips_left, flips_right = right, left, 1, rows, False, not flips_left
        if dims.product(right.shape[:-2]) == 1 and not flips_left:
            rows, axes = rows * dims.product(batch), []
        else:
            steps = (
                broadcast_strides(each, dense_strides(each), batch) for each in (left.shape[:-2], right.shape[:-2])
            )
            axes = list(zip(batch, *steps, strict=True))
        tile = Tile.fitting(self.target, rows, self.typical(columns))
        yield BatchProduct(rows, depth, columns, tuple(axes), flips_left, flips_right, tile), [self.output, left, right]
