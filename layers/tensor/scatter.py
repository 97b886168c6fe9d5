"""Declares the layers that copy a tensor with some elements replaced or combined. Indices are as for gathering."""

from enum import auto

from netwright.core import Choice, Family, Operand, OutputSlot, Requantization, Shape, TensorInfo, layer_type
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import require_numeric, require_per_tensor, require_same_type, require_shape
from netwright.layers.operands import data_operand
from netwright.layers.requantization import RequantizingDescriptor
from netwright.layers.tensor.gather import check_element_indices, shape_at_coordinates

__all__ = [
    "ScatterElementsDescriptor",
    "ScatterFunction",
    "ScatterNdDescriptor",
    "scatter_elements",
    "scatter_nd",
]


class ScatterFunction(Choice):
    """How an update meets the element that is there. Where an index repeats, each update applies in turn."""

    UPDATE = auto()
    """It replaces the element."""
    ADD = auto()
    """It is added to the element."""
    SUBTRACT = auto()
    """It is subtracted from the element."""
    MULTIPLY = auto()
    """It multiplies the element."""
    MAXIMUM = auto()
    """The larger of the two stays."""
    MINIMUM = auto()
    """The smaller of the two stays."""
    MEAN = auto()
    """The result is the mean of the element and all its updates. Integers round down."""


@layer_type()
class ScatteringDescriptor(RequantizingDescriptor):
    """The first input, with `updates` applied where the matching gather would read."""

    family = Family.MOVEMENT
    function: ScatterFunction = ScatterFunction.UPDATE

    def scattered(self, input: TensorInfo, updates: TensorInfo, gathered: Shape) -> TensorInfo:
        """Check that the updates have the shape `gathered`, and return the output's type."""
        require_same_type(input, updates)
        require_per_tensor("updates", updates)
        require_shape("updates", updates, gathered, "one value for each element that the indices pick")
        if self.function in (ScatterFunction.SUBTRACT, ScatterFunction.MEAN):
            require_numeric("input", input)
        return self.result(input.shape, input, keeps_range=True)


@layer_type("ScatterNd")
class ScatterNdDescriptor(ScatteringDescriptor):
    """Updates the slices at the coordinates along the last axis of `indices`."""

    def infer(self, input: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        return self.scattered(input, updates, shape_at_coordinates(input, indices))


@builder
def scatter_nd(
    input: Operand,
    indices: Operand,
    updates: Operand,
    *,
    function: ScatterFunction | str = ScatterFunction.UPDATE,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Copy a tensor, and update the elements or slices at some coordinates.

    TensorFlow's `scatter_nd` is this on a tensor of zeros, with the function "add".

    Args:
        input: The tensor to copy.
        indices: Integers [..., K], where each row has coordinates on K leading axes of the input. A negative one counts
            from the end, and one out of range fails the run.
        updates: [..., *the axes that are not indexed], with the input's type.
        function: A `ScatterFunction`, which says how an update meets the element. By default it replaces it.
    """
    descriptor = ScatterNdDescriptor(function=ScatterFunction(function), requantize=requantize)
    return apply(descriptor, *_operands(input, indices, updates), name=name)


@layer_type("ScatterElements")
class ScatterElementsDescriptor(ScatteringDescriptor):
    """For axis 0, `updates[i, j]` goes to `output[indices[i, j], j]`."""

    axis: int = 0

    def infer(self, input: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        check_element_indices(input, indices, self.axis)
        return self.scattered(input, updates, indices.shape)


@builder
def scatter_elements(
    input: Operand,
    indices: Operand,
    updates: Operand,
    axis: int = 0,
    *,
    function: ScatterFunction | str = ScatterFunction.UPDATE,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Copy a tensor, and update one element for each index, like `torch.scatter`.

    For axis 0, `updates[i, j]` goes to `output[indices[i, j], j]`.

    Args:
        input: The tensor to copy.
        indices: Integers with the input's rank. A negative one counts from the end, and one out of range fails the run.
        updates: Values with the shape of `indices` and the input's type.
        axis: The axis that the indices index.
        function: A `ScatterFunction`, which says how an update meets the element. By default it replaces it.
    """
    descriptor = ScatterElementsDescriptor(axis=axis, function=ScatterFunction(function), requantize=requantize)
    return apply(descriptor, *_operands(input, indices, updates), name=name)


def _operands(input: Operand, indices: Operand, updates: Operand) -> tuple[Operand | None, ...]:
    """Convert a scatter's inputs, so that numbers take the type of the other data and never that of the indices."""
    beside = next((each.info for each in (input, updates) if isinstance(each, OutputSlot)), None)
    return data_operand(input, beside), index_operand(indices), data_operand(updates, beside)
