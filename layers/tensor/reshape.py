"""Declares the layers that give the same elements another shape, or another order of axes."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    Dim,
    DimLike,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Shape,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.tensor import as_shape
from netwright.layers.builders import Ints, apply, as_ints, builder
from netwright.layers.checks import axes_of, require_per_tensor
from netwright.layers.operands import given_once

__all__ = [
    "ExpandDimsDescriptor",
    "FlattenDescriptor",
    "ReshapeDescriptor",
    "ReshapingDescriptor",
    "SqueezeDescriptor",
    "TransposeDescriptor",
    "expand_dims",
    "flatten",
    "reshape",
    "squeeze",
    "transpose",
]


@layer_type()
class ReshapingDescriptor(BaseDescriptor):
    """The base of Reshape, Flatten, Squeeze and ExpandDims: the same elements, in order, under another shape."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    def propagate(self, input: Array, *_: Array | None) -> Array:
        return input

    @staticmethod
    def reshaped(input: TensorInfo, shape: Iterable[Dim]) -> TensorInfo:
        """The output's type. An input that is quantized per axis is refused."""
        require_per_tensor("input", input)
        return input.with_shape(shape)


@layer_type("Reshape")
class ReshapeDescriptor(ReshapingDescriptor):
    """To `shape`, or if that is None to the values of the second input. One size may be -1: what remains."""

    parameter_inputs = ("shape",)
    shape: tuple[Dim, ...] | None = None
    copy_zeros: bool = False
    """Whether a 0 stands for the input's size on that axis, as in ONNX."""

    def infer(self, input: TensorInfo, shape: TensorInfo | None = None) -> TensorInfo:
        wanted = given_once("shape", self.shape, shape)
        cannot = f"{input} cannot become {dims.format_shape(wanted)}"
        require(wanted.count(-1) <= 1, f"{cannot}: only one size may be -1")
        require(not self.copy_zeros or 0 not in wanted[input.rank :], f"{cannot}: a 0 has no input axis to copy")
        target = [input.shape[axis] if self.copy_zeros and dim == 0 else dim for axis, dim in enumerate(wanted)]
        if -1 in target:
            others = [dim for dim in target if dim != -1]
            require(0 not in others, f"{cannot}: beside a size of 0, the -1 could be anything; state it")
            target[target.index(-1)] = _quotient(input.shape, others)
        size, new_size = input.size, dims.product(target)
        require(not dims.differ(size, new_size), f"{cannot}: {size} elements do not fill that shape exactly")
        return self.reshaped(input, target)


def _quotient(numerator: Shape, denominator: list[Dim]) -> Dim:
    """Divide one product of sizes by another. Equal factors cancel first, which keeps expressions short."""
    above, below = list(numerator), []
    for dim in denominator:
        if dim is not UNKNOWN and dim in above:
            above.remove(dim)
        else:
            below.append(dim)
    return dims.product(above) // dims.product(below)


@builder
def reshape(
    input: Operand,
    shape: Iterable[DimLike] | int | OutputSlot,
    *,
    copy_zeros: bool = False,
    name: str | None = None,
) -> OutputSlot:
    """Give the same elements, in row-major order, another shape.

    Args:
        input: The tensor to reshape.
        shape: Integers, dimension names and at most one -1 for what remains, or a slot with a vector of integers.
        copy_zeros: Let a 0 stand for the input's size on that axis, as in ONNX.
    """
    if isinstance(shape, OutputSlot):
        return apply(ReshapeDescriptor(copy_zeros=copy_zeros), input, shape, name=name)
    sizes = as_shape(shape if np.iterable(shape) else [shape])
    require(UNKNOWN not in sizes, "the shape has a size that is unknown until the network runs; use -1 for it")
    return apply(ReshapeDescriptor(shape=sizes, copy_zeros=copy_zeros), input, name=name)


@layer_type("Flatten")
class FlattenDescriptor(ReshapingDescriptor):
    """To a matrix, whose rows are the axes before `axis` and whose columns are the rest."""

    axis: int = 1

    def infer(self, input: TensorInfo) -> TensorInfo:
        require(abs(self.axis) <= input.rank, f"axis {self.axis} lies beyond the input's rank, {input.rank}")
        return self.reshaped(input, map(dims.product, (input.shape[: self.axis], input.shape[self.axis :])))


@builder
def flatten(input: Operand, axis: int = 1, *, name: str | None = None) -> OutputSlot:
    """Reshape a tensor to a matrix, by default with one row for each item of the batch.

    Args:
        input: The tensor to reshape.
        axis: The axes before this one become the rows, and the rest the columns.
    """
    return apply(FlattenDescriptor(axis=axis), input, name=name)


@layer_type("Squeeze")
class SqueezeDescriptor(ReshapingDescriptor):
    """Drops `axes`, each of size 1."""

    axes: tuple[int, ...]

    def infer(self, input: TensorInfo) -> TensorInfo:
        axes = axes_of(self.axes, input.rank)
        for axis in axes:
            require(not dims.differ(input.shape[axis], 1), f"axis {axis} of {input} cannot go: its size is not 1")
        return self.reshaped(input, (dim for axis, dim in enumerate(input.shape) if axis not in axes))


@builder
def squeeze(input: Operand, axes: Ints, *, name: str | None = None) -> OutputSlot:
    """Drop axes of size 1.

    Args:
        input: The tensor to reshape.
        axes: One axis or several.
    """
    return apply(SqueezeDescriptor(axes=as_ints("axes", axes)), input, name=name)


@layer_type("ExpandDims")
class ExpandDimsDescriptor(ReshapingDescriptor):
    """Inserts axes of size 1; `axes` are their positions in the output."""

    axes: tuple[int, ...]

    def infer(self, input: TensorInfo) -> TensorInfo:
        rank, sizes = input.rank + len(self.axes), iter(input.shape)
        axes = axes_of(self.axes, rank)
        return self.reshaped(input, [1 if axis in axes else next(sizes) for axis in range(rank)])


@builder
def expand_dims(input: Operand, axes: Ints, *, name: str | None = None) -> OutputSlot:
    """Insert axes of size 1, like `np.expand_dims`.

    Args:
        input: The tensor to reshape.
        axes: The position of each new axis in the output.
    """
    return apply(ExpandDimsDescriptor(axes=as_ints("axes", axes)), input, name=name)


@layer_type("Transpose")
class TransposeDescriptor(BaseDescriptor):
    """Output axis `i` is input axis `permutation[i]`. Arm NN's Permute has the inverse mapping."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    permutation: tuple[int, ...]

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "permutation", axes_of(self.permutation, len(self.permutation)))

    def infer(self, input: TensorInfo) -> TensorInfo:
        if len(self.permutation) != input.rank:
            raise InvalidArgumentError(f"the permutation {self.permutation} must list each axis of {input}")
        quantization = input.quantization
        if quantization and quantization.axis is not None:
            quantization = attrs.evolve(quantization, axis=self.permutation.index(quantization.axis))
        return TensorInfo([input.shape[axis] for axis in self.permutation], input.data_type, quantization)

    def propagate(self, input: Array) -> Array:
        return input.transpose(self.permutation)


@builder
def transpose(input: Operand, permutation: Ints, *, name: str | None = None) -> OutputSlot:
    """Reorder the axes, like `np.transpose`.

    Args:
        input: The tensor to reorder.
        permutation: Output axis `i` is input axis `permutation[i]`. So (0, 3, 1, 2) turns NHWC into NCHW.
    """
    return apply(TransposeDescriptor(permutation=as_ints("permutation", permutation)), input, name=name)
