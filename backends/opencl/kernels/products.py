"""Products of matrices. The factors are [batch, rows, depth] and [batch, depth, columns]."""

import attrs

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.teams import Team, team_size
from netwright.backends.opencl.kernels.tiles import Product, Right, Store, packed_right, tiled_product
from netwright.backends.opencl.language import Kernel, lane, vector_type
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View


@attrs.frozen
class Matrices:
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

    def store(self, kernel: Kernel) -> Store:
        result, bias = Result(kernel, self.destination), self.bias and kernel.reads(self.bias)

        def store(batch: str, row: str, column: str, value: str, width: int) -> None:
            at = batch, row, column
            result.store(at, f"{value} + {bias.load(at, width)}" if bias else value, width)

        return store


def matrix_product(matrices: Matrices, product: Product, tuning: Tuning, *, is_packed: bool) -> Kernel:
    """With `is_packed`, the right factor is what `Panels` made."""
    kernel = Kernel("product", tuning)
    left = kernel.reads(matrices.left)
    right = packed_right(kernel, product, matrices.right) if is_packed else _plain_right(kernel, matrices.right)
    tiled_product(
        kernel, product, lambda batch, row, _: lambda k: left.load([batch, row, k]), right, matrices.store(kernel)
    )
    return kernel


def _plain_right(kernel: Kernel, view: View) -> Right:
    right = kernel.reads(view)
    return lambda batch, _, k, column, width: right.load([batch, k, column], width)


def dot_products(matrices: Matrices, tuning: Tuning) -> Kernel:
    """For few rows, where the right factor is read along the depth. Each result is a sum of its own."""
    kernel, depth, destination = Kernel("dot_products", tuning), matrices.left.shape[2], matrices.destination
    left, right = kernel.reads(matrices.left), kernel.reads(matrices.right.transposed((0, 2, 1)))
    store, width, (batches, rows, columns) = matrices.store(kernel), kernel.width(depth), destination.shape
    size = team_size(kernel, destination.output.size, depth // width, 1)
    team = Team(kernel, (batches, columns, rows), 1, size, is_adjacent=True)
    batch, column, row = team.indices

    def summed(start: int, stop: int, step: int, first: str) -> str:
        total = kernel.fresh("total")
        kernel.line(f"{vector_type(step)} {total} = {first};")
        if start < stop:
            with kernel.loop(stop, f"{start} + {team.member} * {step}", team.size * step) as k:
                kernel.line(f"{total} += {left.load([batch, row, k], step)} * {right.load([batch, column, k], step)};")
        return total

    whole = depth - depth % width
    vector = summed(0, whole, width, "0.0f")
    with team.combined(summed(whole, depth, 1, " + ".join(lane(vector, n, width) for n in range(width)))) as total:
        store(batch, row, column, total, 1)
    return kernel


def weighted_rows(matrices: Matrices, tuning: Tuning) -> Kernel:
    """For few rows, where the right factor is read along its rows."""
    kernel, depth, destination = Kernel("weighted_rows", tuning), matrices.left.shape[2], matrices.destination
    left, right, store = kernel.reads(matrices.left), kernel.reads(matrices.right), matrices.store(kernel)
    width, share = kernel.width(destination.shape[2]), kernel.fresh("share")
    size = team_size(kernel, -(-destination.output.size // width), depth, width)
    team = Team(kernel, destination.shape, width, size, is_adjacent=False)
    batch, row, column = team.indices
    kernel.line(f"{vector_type(width)} {share} = 0.0f;")
    with kernel.loop(depth, team.member, team.size) as k:
        kernel.line(f"{share} += {left.load([batch, row, k])} * {right.load([batch, k, column], width)};")
    with team.combined(share) as total:
        store(batch, row, column, total, width)
    return kernel
