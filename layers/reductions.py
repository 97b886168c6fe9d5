"""Reducing whole axes to one value."""

from enum import auto
from typing import Protocol

from netwright.core import Array, Choice, Operand, OutputSlot, Requantization, TensorInfo, layer_type
from netwright.layers.building import Ints, apply, as_ints, builder, named_builder
from netwright.layers.checks import axes_of, require_numeric, with_sizes
from netwright.layers.results import RequantizingDescriptor

__all__ = [
    "ReduceDescriptor",
    "ReduceOperation",
    "reduce",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_product",
    "reduce_sum",
]


class ReduceOperation(Choice):
    SUM = auto()
    MEAN = auto()
    """That of integers rounds towards zero."""
    MAX = auto()
    """Of booleans, whether any is true. Of no elements, the type's lowest value."""
    MIN = auto()
    """Of booleans, whether all are true. Of no elements, the type's highest value."""
    PRODUCT = auto()


_R = ReduceOperation


@layer_type("Reduce")
class ReduceDescriptor(RequantizingDescriptor):
    """One `ReduceOperation` over `axes`: all of them if None. Reducing every axis gives a scalar."""

    operation: ReduceOperation
    axes: tuple[int, ...] | None = None
    keep_dims: bool = False

    def default_name(self) -> str:
        return f"reduce_{self.operation}"

    def reduced_axes(self, rank: int) -> tuple[int, ...]:
        return axes_of(range(rank) if self.axes is None else self.axes, rank)

    def infer(self, input: TensorInfo) -> TensorInfo:
        if self.operation not in (_R.MAX, _R.MIN):
            require_numeric("input", input)
        axes = self.reduced_axes(input.rank)
        kept = with_sizes(input.shape, dict.fromkeys(axes, 1))
        shape = tuple(dim for axis, dim in enumerate(kept) if self.keep_dims or axis not in axes)
        return self.result(shape, input, keeps_range=self.operation in (_R.MEAN, _R.MAX, _R.MIN))

    def propagate(self, input: Array) -> Array | None:
        function = {_R.SUM: input.sum, _R.PRODUCT: input.prod}.get(self.operation)
        return function and function(self.reduced_axes(input.ndim), keepdims=True)


@builder
def reduce(
    input: Operand,
    operation: ReduceOperation | str,
    axes: Ints | None = None,
    *,
    keep_dims: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `ReduceOperation` over `axes`; by default, over all."""
    descriptor = ReduceDescriptor(
        operation=ReduceOperation(operation),
        axes=None if axes is None else as_ints("axes", axes),
        keep_dims=keep_dims,
        requantize=requantize,
    )
    return apply(descriptor, input, name=name)


class _ReduceBuilder(Protocol):
    def __call__(
        self,
        input: Operand,
        axes: Ints | None = None,
        *,
        keep_dims: bool = False,
        requantize: Requantization | None = None,
        name: str | None = None,
    ) -> OutputSlot: ...


def _reduce_with(operation: ReduceOperation) -> _ReduceBuilder:
    def build(
        input: Operand,
        axes: Ints | None = None,
        *,
        keep_dims: bool = False,
        requantize: Requantization | None = None,
        name: str | None = None,
    ) -> OutputSlot:
        return reduce(input, operation, axes, keep_dims=keep_dims, requantize=requantize, name=name)

    return named_builder(f"reduce_{operation}", f"The {operation} over `axes`; by default, over all.", build)


reduce_sum = _reduce_with(_R.SUM)
reduce_mean = _reduce_with(_R.MEAN)
reduce_max = _reduce_with(_R.MAX)
reduce_min = _reduce_with(_R.MIN)
reduce_product = _reduce_with(_R.PRODUCT)
