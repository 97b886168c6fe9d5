"""FullyConnected and BatchMatMul."""

import math
from collections.abc import Iterable

import numpy as np

from netwright import layers as L
from netwright.backends.opencl.base import ClWorkload, cl_workload
from netwright.backends.opencl.kernels.products import Matrices, dot_products, matrix_product, weighted_rows
from netwright.backends.opencl.kernels.tiles import Panels, Product
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.views import View

_FEW = 2  # rows or columns, too few for a tile to save any reading


@cl_workload(L.FullyConnectedDescriptor, L.BatchMatMulDescriptor)
class ClProductWorkload(ClWorkload[L.FullyConnectedDescriptor | L.BatchMatMulDescriptor]):
    takes_epilogue = True

    def kernels(self) -> Iterable[Kernel]:
        layer, handle = self.parameters, self.data.inputs[1]
        assert handle is not None
        is_plain = isinstance(layer, L.BatchMatMulDescriptor)
        flips = (
            (layer.transpose_left, layer.transpose_right)
            if isinstance(layer, L.BatchMatMulDescriptor)
            else (False, True)
        )
        left, stored = _as_matrices(self.input(0), flips[0]), handle.info.static_shape
        flips_right = flips[1] or len(stored) == 1
        rows, depth = left.shape[-2:]
        columns, stack = (1, *stored)[-2 if flips_right else -1], stored[:-2]

        batch = np.broadcast_shapes(left.shape[:-2], stack)
        batches = math.prod(batch)
        left = left.broadcast_to((*batch, rows, depth))
        if math.prod(stack) == 1:
            batch, batches, rows = stack, 1, batches * rows
        product, shape = Product(batches=batches, rows=rows, columns=columns, depth=depth), (batches, rows, columns)

        weights, is_thin = self.constant(1), min(rows, columns) <= _FEW and depth > 0
        is_packed = (
            weights is not None and weights.size > 0 and math.prod(stack) == batches and not (is_thin and flips_right)
        )
        if is_packed:
            assert weights is not None
            order = (0, 1, 2) if flips_right else (0, 2, 1)
            weights = weights.reshape(batches, *(1, *stored)[-2:])
            if is_thin:
                right = self.uploaded(weights.transpose(order)).transposed((0, 2, 1))
            else:
                right = self.uploaded(weights, Panels.of(product, self.tuning, order))
        else:
            right = _as_matrices(self.input(1), flips_right).broadcast_to((*batch, depth, columns))
            right = right.reshaped((batches, depth, columns))

        bias = None if is_plain else self.optional_input(2)
        left, destination = left.reshaped((batches, rows, depth)), self.destination.reshaped(shape)
        matrices = Matrices(left, right, bias and bias.broadcast_to(shape), destination)
        yield self._thin(matrices) if is_thin else matrix_product(matrices, product, self.tuning, is_packed=is_packed)

    def _thin(self, matrices: Matrices) -> Kernel:
        """The larger factor is read once, in the order in which it lies."""
        _, rows, columns = matrices.destination.shape
        matrices = matrices.transposed() if columns < rows else matrices
        _, along_depth, along_row = (abs(axis[-1][1]) if axis else math.inf for axis in matrices.right.axes)
        return (dot_products if along_depth <= along_row else weighted_rows)(matrices, self.tuning)


def _as_matrices(view: View, flips: bool) -> View:
    """A vector is a row."""
    view = view.broadcast_to((1, *view.shape)) if len(view.shape) == 1 else view
    *batch, row, column = range(len(view.shape))
    return view.transposed((*batch, column, row)) if flips else view
