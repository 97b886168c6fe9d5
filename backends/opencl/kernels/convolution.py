"""Computes a convolution as a matrix product, with a row for each output pixel and a batch for each group."""

import math
from collections.abc import Callable, Sequence

import attrs

from netwright.backends.opencl.device import Tuning
from netwright.backends.opencl.kernels.tiles import Left, Product, Right, packed_right, tiled_product
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination, Result
from netwright.backends.opencl.views import View


@attrs.frozen
class WindowAxis:
    """How a window moves along one spatial axis."""

    size: int
    count: int
    """Of the window's positions."""
    taps: int
    stride: int
    dilation: int
    before: int

    def place(self, position: str, tap: str | int) -> str:
        """The expression for the input coordinate that a tap reads at a position of the window."""
        return f"{position} * {self.stride} + {tap} * {self.dilation} - {self.before}"

    @property
    def overhangs(self) -> bool:
        """Whether some tap lies in the padding."""
        return self.before > 0 or (self.count - 1) * self.stride + (self.taps - 1) * self.dilation >= self.size

    def inside(self, place: str) -> list[str]:
        """The conditions, if any, for a place to be in the input."""
        return [f"(uint){place} < {self.size}u"] * self.overhangs


@attrs.frozen
class Convolution:
    """The sizes of a convolution of [batch, *sizes, groups * depth] by weights [groups * columns, *taps, depth]."""

    batch: int
    axes: tuple[WindowAxis, ...]
    groups: int
    depth: int
    columns: int

    @property
    def pixels(self) -> tuple[int, ...]:
        """The output's shape without its channels."""
        return self.batch, *(axis.count for axis in self.axes)

    @property
    def taps(self) -> tuple[int, ...]:
        """The window's shape."""
        return tuple(axis.taps for axis in self.axes)

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel in its own place."""
        return all(each.taps == 1 == each.stride and not each.overhangs for each in self.axes)

    @property
    def product(self) -> Product:
        """The sizes of the matrix product that it amounts to."""
        rows, taps = math.prod(self.pixels), math.prod(self.taps)
        return Product(batches=self.groups, rows=rows, columns=self.columns, depth=self.depth, taps=taps)


@attrs.frozen
class Operands:
    """A convolution's tensors, with channels last."""

    input: View
    weights: View
    bias: View | None
    is_packed: bool = False
    """Whether the weights are `Panels`."""
    zeros: View | None = None
    """A pixel to read in place of padding, for a float32 input whose channels are adjacent."""


def convolution(shape: Convolution, operands: Operands, destination: Destination, tuning: Tuning) -> Kernel:
    """Write the kernel of a convolution, as a product in tiles."""
    kernel, product = Kernel("convolution", tuning), shape.product
    left = _pixels(kernel, shape, operands)
    right = (packed_right if operands.is_packed else _plain_right)(kernel, product, operands.weights)
    bias = operands.bias and kernel.reads(operands.bias.reshaped((shape.groups, shape.columns)))
    result = Result(kernel, destination.reshaped((product.rows, shape.groups, shape.columns)))

    def store(group: str, row: str, column: str, value: str, width: int) -> None:
        result.store([row, group, column], f"({value} + {bias.load([group, column], width)})" if bias else value, width)

    tiled_product(kernel, product, left, right, store)
    return kernel


def _pixels(kernel: Kernel, shape: Convolution, operands: Operands) -> Left:
    """Make the left factor, which reads each window's elements where they lie, and zeros for padding."""
    view = operands.input
    outer: Sequence[int] = (shape.product.rows,) if shape.is_pointwise else view.shape[:-1]
    input = kernel.reads(view.reshaped((*outer, shape.groups, shape.depth)))
    zeros = operands.zeros and kernel.reads(operands.zeros)

    def left(group: str, row: str, tap: str) -> Callable[[str], str]:
        if shape.is_pointwise:
            return lambda k: input.load([row, group, k])
        if not view.size:
            return lambda k: "0.0f"
        image, *positions = kernel.unravel(row, shape.pixels)
        steps = zip(shape.axes, positions, kernel.unravel(tap, shape.taps), strict=True)
        places = [kernel.let("int", axis.place(position, step), "place") for axis, position, step in steps]
        checks = [each for axis, place in zip(shape.axes, places, strict=True) for each in axis.inside(place)]
        if not checks:
            return lambda k: input.load([image, *places, group, k])
        inside = kernel.let("int", " & ".join(f"({each})" for each in checks), "inside")
        if not zeros:
            return lambda k: f"({inside} ? {input.load([image, *places, group, k])} : 0.0f)"
        start, pixel = f"{input.pointer} + {input.position([image, *places, group, 0])}", kernel.fresh("pixel")
        kernel.line(f"__global const float *{pixel} = {inside} ? {start} : {zeros.pointer};")
        return lambda k: f"{pixel}[{k}]"

    return left


def _plain_right(kernel: Kernel, product: Product, view: View) -> Right:
    matrices = view.reshaped((product.batches, product.columns, product.taps, product.depth))
    weights = kernel.reads(matrices.transposed((0, 2, 3, 1)))
    return lambda group, tap, k, column, width: weights.load([group, tap, k, column], width)
