"""Runs FullyConnected and BatchMatMul, in tiles or, for few rows or columns, as separate sums."""

import math
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.opencl.factory import cl_workload
from netwright.backends.opencl.kernels.linalg import Matrices, matrix_product, thin_product
from netwright.backends.opencl.kernels.tiles import Panels, Product
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View
from netwright.backends.opencl.workloads.base import ClWorkload

_FEW = 2  # rows or columns, too few for a tile to save any reading
_SWAP = 0, 2, 1


@cl_workload(L.FullyConnectedDescriptor, L.BatchMatMulDescriptor)
class ClProductWorkload(ClWorkload[L.FullyConnectedDescriptor | L.BatchMatMulDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        layer, stored = self.parameters, self.input_shape(1)
        if isinstance(layer, L.BatchMatMulDescriptor):
            flips_left, flips_right, bias = layer.transpose_left, layer.transpose_right or len(stored) == 1, None
        else:
            flips_left, flips_right, bias = False, True, self.optional_input(2)
        left = _as_matrices(self.input(0), flips_left)
        (rows, depth), stack, matrix = left.shape[-2:], stored[:-2], (1, *stored)[-2:]
        batch, columns = np.broadcast_shapes(left.shape[:-2], stack), matrix[0 if flips_right else 1]
        left = left.broadcast_to((*batch, rows, depth))
        if math.prod(stack) == 1:  # all the rows meet one matrix
            batch, rows = stack, math.prod(batch) * rows
        batches, weights = math.prod(batch), self.constant(1)
        product, shape = Product(batches=batches, rows=rows, columns=columns, depth=depth), (batches, rows, columns)

        is_thin, is_packed = min(rows, columns) <= _FEW and depth > 0, False
        if weights is not None and depth and math.prod(stack) == batches:
            weights, order = weights.reshape(batches, *matrix), (0, 1, 2) if flips_right else _SWAP
            if is_thin:
                right = self.uploaded(weights.transpose(order)).transposed(_SWAP)
            else:
                right, is_packed = self.uploaded(weights, Panels.of(product, self.tuning, order)), True
        else:
            right = _as_matrices(self.input(1), flips_right).broadcast_to((*batch, depth, columns))
            right = right.reshaped((batches, depth, columns))

        left, destination = left.reshaped((batches, rows, depth)), self.destination.reshaped(shape)
        matrices = Matrices(left, right, bias and bias.broadcast_to(shape), destination)
        if is_thin:
            yield thin_product(matrices, self.tuning)
        else:
            yield matrix_product(matrices, product, self.tuning, is_packed=is_packed)


def _as_matrices(view: View, flips: bool) -> View:
    """View a factor as a stack of matrices, transposed if it `flips`. A vector is a row."""
    view = view.broadcast_to((1, *view.shape)) if len(view.shape) == 1 else view
    *batch, row, column = range(len(view.shape))
    return view.transposed((*batch, column, row)) if flips else view
