"""Declares the layers that pick by index. A negative index counts from the end, and one out of range is an error."""

import numpy as np

from netwright.core import (
    Array,
    BaseDescriptor,
    Counterpart,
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
from netwright.core.types.layout import Permutation, inverse
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import axis_of, require_indices, require_per_tensor
from netwright.layers.operands import data_operand

__all__ = [
    "GatherDescriptor",
    "GatherElementsDescriptor",
    "GatherNdDescriptor",
    "gather",
    "gather_elements",
    "gather_nd",
]


def _batch_shape(input: TensorInfo, indices: TensorInfo, count: int) -> Shape:
    """Check that the input and the indices share their first `count` axes, and return those sizes."""
    require_per_tensor("input", input)
    require_indices("indices", indices)
    require(
        0 <= count <= min(input.rank - 1, indices.rank),
        f"{input} and the indices {indices} cannot have {count} batch axes",
    )
    if dims.shapes_differ(input.shape[:count], indices.shape[:count]):
        raise InvalidArgumentError(f"{input} and the indices {indices} must agree on the first {count} axes")
    return tuple(map(dims.most_specific, input.shape[:count], indices.shape[:count]))


def shape_at_coordinates(input: TensorInfo, indices: TensorInfo, batch_dims: int = 0) -> Shape:
    """The shape of the slices of `input` at the coordinates that lie along the last axis of `indices`."""
    batch = _batch_shape(input, indices, batch_dims)
    depth = indices.shape[-1] if indices.rank > batch_dims else None
    if not isinstance(depth, int) or depth > input.rank - batch_dims:
        raise InvalidArgumentError(
            f"'indices' is {indices}, but its last axis must hold a fixed number of coordinates into {input}, "
            f"{input.rank - batch_dims} at most"
        )
    return (*batch, *indices.shape[batch_dims:-1], *input.shape[batch_dims + depth :])


def check_element_indices(input: TensorInfo, indices: TensorInfo, axis: int) -> None:
    """Refuse indices that cannot pick one element each along `axis`."""
    require_per_tensor("input", input)
    require_indices("indices", indices)
    require(indices.rank == input.rank, f"'indices' is {indices}, but must have the rank of {input}")
    for other in set(range(input.rank)) - {axis_of(axis, input.rank)}:
        require(
            not dims.is_negative(input.shape[other] - indices.shape[other]),
            f"'indices' is {indices}, which is larger than {input} on axis {other}",
        )


@layer_type("Gather")
class GatherDescriptor(BaseDescriptor):
    """Slices along `axis`, which the shape of `indices` replaces. Both inputs share the first `batch_dims` axes."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    axis: int = 0
    batch_dims: int = 0

    def infer(self, input: TensorInfo, indices: TensorInfo) -> TensorInfo:
        axis, count = axis_of(self.axis, input.rank), self.batch_dims
        require(count <= axis, f"axis {axis} is one of the {count} batch axes; gather along a later one")
        batch = _batch_shape(input, indices, count)
        return input.with_shape((*batch, *input.shape[count:axis], *indices.shape[count:], *input.shape[axis + 1 :]))

    def propagate(self, input: Array, indices: Array) -> Array | None:
        return None if self.batch_dims else np.asarray(input.take(indices.astype(np.int64), self.axis), object)

    def commute(self, permutation: Permutation, input: TensorInfo, indices: TensorInfo) -> Counterpart | None:
        if self.batch_dims or indices.rank > 1:
            return None
        moved = self.with_changes(axis=inverse(permutation)[self.axis])
        return Counterpart(moved, removed_axes=() if indices.rank else [self.axis])


@builder
def gather(
    input: Operand, indices: Operand, axis: int = 0, *, batch_dims: int = 0, name: str | None = None
) -> OutputSlot:
    """Take slices along an axis by index, like `np.take`. The shape of the indices replaces that axis.

    Args:
        input: The tensor to take from, such as a table of embeddings.
        indices: Integers of any shape. A negative one counts from the end, and one out of range fails the run.
        axis: The axis that they index.
        batch_dims: How many leading axes both inputs share. Each item of that batch uses only its own indices.

    Example:
        >>> tokens = nw.INetwork().add_input("tokens", nw.TensorInfo((2, 7), "int64"))
        >>> L.gather(np.ones((1000, 64), np.float32), tokens).info.shape
        (2, 7, 64)
    """
    descriptor = GatherDescriptor(axis=axis, batch_dims=batch_dims)
    return apply(descriptor, data_operand(input), index_operand(indices), name=name)


@layer_type("GatherNd")
class GatherNdDescriptor(BaseDescriptor):
    """The slices at the coordinates along the last axis of `indices`, which start after `batch_dims` shared axes."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    batch_dims: int = 0

    def infer(self, input: TensorInfo, indices: TensorInfo) -> TensorInfo:
        return input.with_shape(shape_at_coordinates(input, indices, self.batch_dims))


@builder
def gather_nd(input: Operand, indices: Operand, *, batch_dims: int = 0, name: str | None = None) -> OutputSlot:
    """Take the elements or slices at some coordinates. The result is [..., *the axes that are not indexed].

    Args:
        input: The tensor to take from.
        indices: Integers [..., K], where each row has coordinates on K leading axes of the input. A negative one counts
            from the end, and one out of range fails the run.
        batch_dims: How many leading axes both inputs share. The coordinates start after those.
    """
    return apply(GatherNdDescriptor(batch_dims=batch_dims), data_operand(input), index_operand(indices), name=name)


@layer_type("GatherElements")
class GatherElementsDescriptor(BaseDescriptor):
    """For axis 0, `output[i, j] = input[indices[i, j], j]`. The output has the shape of `indices`."""

    family = Family.MOVEMENT
    traits = Trait.REARRANGES

    axis: int = 0

    def infer(self, input: TensorInfo, indices: TensorInfo) -> TensorInfo:
        check_element_indices(input, indices, self.axis)
        return input.with_shape(indices.shape)


@builder
def gather_elements(input: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> OutputSlot:
    """Take one element for each index, like `torch.gather`. For axis 0, `output[i, j] = input[indices[i, j], j]`.

    Args:
        input: The tensor to take from.
        indices: Integers with the input's rank, whose shape the output has. A negative one counts from the end, and one
            out of range fails the run.
        axis: The axis that they index.
    """
    return apply(GatherElementsDescriptor(axis=axis), data_operand(input), index_operand(indices), name=name)
