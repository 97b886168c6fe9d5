"""Multiplies matrices. The factors are [batch, rows, depth] and [batch, depth, columns]."""

import math
from collections.abc import Callable, Sequence

import attrs

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.lines import SUM, Lines
from netwright.backends.opencl.kernels.tiles import Product, Right, packed_right, tiled_product
from netwright.backends.opencl.language import Index, Kernel
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View


@attrs.frozen
class Matrices:
    """The tensors of `left @ right + bias`."""

    left: View
    right: View
    bias: View | None
    """Broadcast to the result's shape."""
    destination: Destination

    def transposed(self) -> "Matrices":
        """The same work, as the product whose result is the transpose."""
        order = 0, 2, 1
        left, right, bias = self.right, self.left, self.bias and self.bias.transposed(order)
        return Matrices(left.transposed(order), right.transposed(order), bias, self.destination.transposed(order))

    def store(self, kernel: Kernel, shape: Sequence[int]) -> Callable[[Sequence[Index], str, int], None]:
        """Make the function that adds the bias to a vector and stores it in the result, seen in `shape`."""
        result = Result(kernel, self.destination.reshaped(shape))
        bias = self.bias and kernel.reads(self.bias.reshaped(shape))
        return lambda at, value, width: result.store(at, f"{value} + {bias.load(at, width)}" if bias else value, width)


def matrix_product(matrices: Matrices, product: Product, tuning: Tuning, *, is_packed: bool) -> Kernel:
    """Write the product in tiles. With `is_packed`, the right factor is what `Panels` made."""
    kernel = Kernel("product", tuning)
    left = kernel.reads(matrices.left)
    right = packed_right(kernel, product, matrices.right) if is_packed else _plain_right(kernel, matrices.right)
    store = matrices.store(kernel, matrices.destination.shape)
    tiled_product(
        kernel,
        product,
        lambda batch, row, _: lambda k: left.load([batch, row, k]),
        right,
        lambda batch, row, column, value, width: store([batch, row, column], value, width),
    )
    return kernel


def _plain_right(kernel: Kernel, view: View) -> Right:
    right = kernel.reads(view)
    return lambda batch, _, k, column, width: right.load([batch, k, column], width)


def thin_product(matrices: Matrices, tuning: Tuning) -> Kernel:
    """Write a product of few rows or columns. Each result is a sum of its own, reading the larger factor as it lies."""
    _, rows, columns = matrices.destination.shape
    matrices = matrices.transposed() if columns < rows else matrices
    (batches, rows, depth), columns = matrices.left.shape, matrices.right.shape[2]
    _, along_depth, along_row = (abs(axis[-1][1]) if axis else math.inf for axis in matrices.right.axes)
    order = (0, 1, 3, 2) if along_depth <= along_row else (0, 1, 2, 3)
    left, right = (
        view.reshaped(shape).broadcast_to((batches, rows, depth, columns)).transposed(order)
        for view, shape in ((matrices.left, (batches, rows, depth, 1)), (matrices.right, (batches, 1, depth, columns)))
    )
    kernel = Kernel("thin_product", tuning)
    lines = Lines(kernel, right, [order.index(2)])
    factor, store = kernel.reads(lines.arranged(left)), matrices.store(kernel, lines.reduced_shape)
    total = lines.fold(SUM, lambda step: f"{step.value} * {factor.load(step.indices, lines.width)}")
    with lines.once() as indices:
        store(indices, total, lines.count)
    return kernel
