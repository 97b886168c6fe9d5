"""Running totals along an axis."""

from enum import auto
from typing import Protocol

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
from netwright.layers.builders import apply, named_builder
from netwright.layers.checks import (
    axis_of,
    require_indices,
    require_numeric,
    require_one_element,
    require_real,
)
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "CumulativeDescriptor",
    "CumulativeOperation",
    "cumulative_log_sum_exp",
    "cumulative_product",
    "cumulative_sum",
]


class CumulativeOperation(Choice):
    SUM = auto()
    PRODUCT = auto()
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
        if axis:
            require_indices("axis", axis)
            require_one_element("axis", axis)
        return self.result(input.shape, input)

    def propagate(self, input: Array, axis: Array | None = None) -> Array | None:
        if axis is not None or self.exclusive or self.reverse:
            return None
        return (input.cumsum if self.operation is CumulativeOperation.SUM else input.cumprod)(self.axis)

    def commute(self, permutation: Permutation, input: TensorInfo, axis: TensorInfo | None) -> Counterpart | None:
        return None if axis else Counterpart(self.with_changes(axis=inverse(permutation)[self.axis]))


class _CumulativeBuilder(Protocol):
    def __call__(
        self,
        input: Operand,
        axis: int | OutputSlot = 0,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        requantize: Requantization | None = None,
        name: str | None = None,
    ) -> OutputSlot: ...


def _cumulative(operation: CumulativeOperation) -> _CumulativeBuilder:
    def build(
        input: Operand,
        axis: int | OutputSlot = 0,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        requantize: Requantization | None = None,
        name: str | None = None,
    ) -> OutputSlot:
        fixed, computed = (0, axis) if isinstance(axis, OutputSlot) else (axis, None)
        descriptor = CumulativeDescriptor(
            operation=operation, axis=fixed, exclusive=exclusive, reverse=reverse, requantize=requantize
        )
        return apply(descriptor, input, computed, name=name)

    doc = f"The running {operation} along `axis`: from the end if `reverse`, and without each element if `exclusive`."
    return named_builder(f"cumulative_{operation}", doc, build)


cumulative_sum = _cumulative(CumulativeOperation.SUM)
cumulative_product = _cumulative(CumulativeOperation.PRODUCT)
cumulative_log_sum_exp = _cumulative(CumulativeOperation.LOG_SUM_EXP)
