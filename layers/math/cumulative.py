"""Declares running totals along an axis."""

from enum import auto

from netwright.core import (
    Array,
    Choice,
    Counterpart,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    layer_type,
)
from netwright.core.types.layout import Permutation, inverse
from netwright.layers.builders import apply, builder_for
from netwright.layers.checks import axis_of, require_indices, require_numeric, require_one_element, require_real
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "CumulativeDescriptor",
    "CumulativeOperation",
    "cumulative_log_sum_exp",
    "cumulative_product",
    "cumulative_sum",
]


class CumulativeOperation(Choice):
    """How a Cumulative layer combines elements."""

    SUM = auto()
    """Adds them."""
    PRODUCT = auto()
    """Multiplies them."""
    LOG_SUM_EXP = auto()
    """log(sum(exp(x))), without overflow"""


@layer_type("Cumulative")
class CumulativeDescriptor(RequantizingDescriptor):
    """Each element combined with all before it along `axis`, or with `reverse` all after it.

    With `exclusive`, the element itself is left out. The input `axis` takes the place of the parameter.
    """

    family = Family.REDUCTION
    parameter_inputs = ("axis",)
    operation: CumulativeOperation
    axis: int = 0
    exclusive: bool = False
    reverse: bool = False

    def default_name(self) -> str:
        return f"cumulative_{self.operation}"

    def infer(self, input: TensorInfo, axis: TensorInfo | None = None) -> TensorInfo:
        (require_real if self.operation is CumulativeOperation.LOG_SUM_EXP else require_numeric)("input", input)
        axis_of(self.axis, input.rank)
        require_indices("axis", axis)
        require_one_element("axis", axis)
        return self.result(input.shape, input)

    def propagate(self, input: Array, axis: Array | None = None) -> Array | None:
        if axis is not None or self.exclusive or self.reverse:
            return None
        return (input.cumsum if self.operation is CumulativeOperation.SUM else input.cumprod)(self.axis)

    def commute(self, permutation: Permutation, input: TensorInfo, axis: TensorInfo | None) -> Counterpart | None:
        return None if axis else Counterpart(self.with_changes(axis=inverse(permutation)[self.axis]))


def _accumulate(
    kind: CumulativeOperation,
    input: Operand,
    axis: int | OutputSlot = 0,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Combine each element with all those before it.

    Args:
        input: A tensor, whose shape the output has.
        axis: The axis to run along. It may be a slot with one integer.
        exclusive: Leave each element out of its own total, so that the first total is that of no elements.
        reverse: Run from the end of the axis.
    """
    fixed, computed = (0, axis) if isinstance(axis, OutputSlot) else (axis, None)
    descriptor = CumulativeDescriptor(
        operation=kind, axis=fixed, exclusive=exclusive, reverse=reverse, requantize=requantize
    )
    return apply(descriptor, input, computed, name=name)


cumulative_sum, cumulative_product, cumulative_log_sum_exp = (
    builder_for(each, f"cumulative_{each}", _accumulate, f"Compute the running {what} along an axis.")
    for each, what in zip(CumulativeOperation, ("sum", "product", "`log(sum(exp(x)))`"), strict=True)
)
