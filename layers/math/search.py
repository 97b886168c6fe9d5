"""Declares the layers that find elements by their values.

NaN counts as the largest value, and as both extremes in ArgMinMax.
"""

from enum import auto

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    Choice,
    Counterpart,
    DataType,
    Dim,
    Family,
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
from netwright.layers.builders import (
    Ints,
    apply,
    apply_many,
    as_ints,
    builder,
    builder_for,
    index_operand,
)
from netwright.layers.checks import (
    axes_of,
    axis_of,
    require_boolean,
    require_numeric,
    require_per_tensor,
    require_rank,
    require_real,
    with_sizes,
)
from netwright.layers.operands import count_of

__all__ = [
    "ArgMinMaxDescriptor",
    "ArgMinMaxFunction",
    "CompressDescriptor",
    "HardmaxDescriptor",
    "NonZeroDescriptor",
    "TopKDescriptor",
    "UniqueDescriptor",
    "argmax",
    "argmin",
    "compress",
    "hardmax",
    "nonzero",
    "top_k",
    "unique",
]


@layer_type()
class _IndexingDescriptor(BaseDescriptor):
    family = Family.REDUCTION
    index_type: DataType = DataType.INT64
    """The integer type of the positions that it gives."""

    def indices(self, shape: Shape, size: Dim) -> TensorInfo:
        """The type of positions among `size` elements."""
        require(self.index_type.is_integer, f"index_type is {self.index_type}, but must be an integer type")
        require(
            not isinstance(size, int) or size - 1 <= self.index_type.integer_range[1],
            f"{self.index_type} cannot number {size} elements; use a wider index_type",
        )
        return TensorInfo(shape, self.index_type)


class ArgMinMaxFunction(Choice):
    """Which element an ArgMinMax layer looks for."""

    MIN = auto()
    """The smallest."""
    MAX = auto()
    """The largest."""


@layer_type("ArgMinMax")
class ArgMinMaxDescriptor(_IndexingDescriptor):
    """The position of the smallest or largest element along `axis`. Of equals, the first unless `select_last`."""

    traits = Trait.CHOOSES
    function: ArgMinMaxFunction
    axis: int = -1
    keep_dims: bool = False
    """Whether `axis` stays, with size 1."""
    select_last: bool = False

    def default_name(self) -> str:
        return f"arg{self.function}"

    def infer(self, input: TensorInfo) -> TensorInfo:
        axis = axis_of(self.axis, input.rank)
        require(input.shape[axis] != 0, f"axis {self.axis} of {input} is empty, so it has no {self.function}")
        shape = (*input.shape[:axis], *[1] * self.keep_dims, *input.shape[axis + 1 :])
        return self.indices(shape, input.shape[axis])

    def commute(self, permutation: Permutation, *_: TensorInfo | None) -> Counterpart:
        moved = self.with_changes(axis=inverse(permutation)[self.axis])
        return Counterpart(moved, removed_axes=() if self.keep_dims else [self.axis])


def _arg(
    kind: ArgMinMaxFunction,
    input: Operand,
    axis: int = -1,
    *,
    keep_dims: bool = False,
    select_last: bool = False,
    index_type: DataType | str = "int64",
    name: str | None = None,
) -> OutputSlot:
    """Find the position of an extreme element.

    Args:
        input: The tensor to search. A NaN in it is always chosen.
        axis: The axis to search along. It must not be empty.
        keep_dims: Keep that axis, with size 1.
        select_last: Of equal elements, choose the last instead of the first.
        index_type: The result's integer type.
    """
    descriptor = ArgMinMaxDescriptor(
        function=kind, axis=axis, keep_dims=keep_dims, select_last=select_last, index_type=DataType.of(index_type)
    )
    return apply(descriptor, input, name=name)


argmax = builder_for(ArgMinMaxFunction.MAX, "argmax", _arg, "Find the position of the largest element on an axis.")
argmin = builder_for(ArgMinMaxFunction.MIN, "argmin", _arg, "Find the position of the smallest element on an axis.")


@layer_type("Hardmax")
class HardmaxDescriptor(BaseDescriptor):
    """1 at the first largest element over `axes`, and 0 elsewhere."""

    family = Family.REDUCTION
    traits = Trait.CHOOSES
    axes: tuple[int, ...] = (-1,)

    def infer(self, input: TensorInfo) -> TensorInfo:
        require(not input.quantization, f"'input' is {input}, but must be floating-point; dequantize it first")
        require_real("input", input)
        axes_of(self.axes, input.rank)
        return input


@builder
def hardmax(input: Operand, axes: Ints = -1, *, name: str | None = None) -> OutputSlot:
    """Put 1 at the first largest element over some axes, and 0 elsewhere.

    Args:
        input: A floating-point tensor, whose type and shape the output has.
        axes: One axis or several, which are searched together.
    """
    return apply(HardmaxDescriptor(axes=as_ints("axes", axes)), input, name=name)


@layer_type("TopK")
class TopKDescriptor(_IndexingDescriptor):
    """The `k` largest or smallest elements along `axis`, best first. Equals stay in their order."""

    traits = Trait.CHOOSES | Trait.ALONG_AXIS
    axis: int = -1
    largest: bool = True

    def output_names(self) -> tuple[str, ...]:
        return "values", "indices"

    def infer(self, input: TensorInfo, k: TensorInfo) -> tuple[TensorInfo, TensorInfo]:
        require_numeric("input", input)
        require_per_tensor("input", input)
        axis, count = axis_of(self.axis, input.rank), count_of("k", k)
        size = input.shape[axis]
        exceeds = dims.is_negative(size - count) or dims.is_nonnegative(count - size - 1)
        require(not exceeds, f"k is {count}, but axis {axis} has {size} elements; lower k")
        shape = with_sizes(input.shape, {axis: count})
        return input.with_shape(shape), self.indices(shape, size)


@builder
def top_k(
    input: Operand,
    k: Operand,
    axis: int = -1,
    *,
    largest: bool = True,
    index_type: DataType | str = "int64",
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Find the `k` largest elements along an axis, best first, and return (values, indices).

    Args:
        input: The tensor to search. Equal elements stay in their order, and NaN counts as the largest.
        k: How many to take. It may be a slot with one integer.
        axis: The axis to search along, whose size becomes `k`.
        largest: With False, take the smallest instead.
        index_type: The integer type of the indices.
    """
    descriptor = TopKDescriptor(axis=axis, largest=largest, index_type=DataType.of(index_type))
    return apply_many(descriptor, input, index_operand(k), name=name)


@layer_type("NonZero")
class NonZeroDescriptor(BaseDescriptor):
    """The positions of the elements that are not zero, in row-major order: int64, with one row for each axis."""

    family = Family.REDUCTION

    def infer(self, input: TensorInfo) -> TensorInfo:
        values = input.elements
        is_known = values is not None and all(isinstance(value, int | float) for value in values)
        return TensorInfo((input.rank, sum(map(bool, values or ())) if is_known else UNKNOWN), DataType.INT64)


@builder
def nonzero(input: Operand, *, name: str | None = None) -> OutputSlot:
    """Find the elements that are not zero: int64 positions [rank, count], with a column for each in row-major order."""
    return apply(NonZeroDescriptor(), input, name=name)


def _selection(input: TensorInfo, axis: int | None) -> tuple[TensorInfo, Dim]:
    """The type of some slices along `axis` (elements if it is None), and how many there are to choose from."""
    require_per_tensor("input", input)
    if axis is None:
        return input.with_shape((UNKNOWN,)), input.size
    axis = axis_of(axis, input.rank)
    return input.with_shape(with_sizes(input.shape, {axis: UNKNOWN})), input.shape[axis]


@layer_type("Unique")
class UniqueDescriptor(_IndexingDescriptor):
    """The distinct elements, or slices along `axis`: ascending if `sorted`, or else in order of first appearance."""

    axis: int | None = None
    sorted: bool = True

    def output_names(self) -> tuple[str, ...]:
        return "values", "indices", "inverse", "counts"

    def infer(self, input: TensorInfo) -> tuple[TensorInfo, ...]:
        values, size = _selection(input, self.axis)
        return values, self.indices((UNKNOWN,), size), self.indices((size,), size), self.indices((UNKNOWN,), size + 1)


@builder
def unique(
    input: Operand,
    axis: int | None = None,
    *,
    sorted: bool = True,
    index_type: DataType | str = "int64",
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Find the distinct elements, and return (values, indices, inverse, counts), like `np.unique`.

    `indices` has where each value first appears, `inverse` which of the values each input element is, and `counts` how
    often each occurs.

    Args:
        input: The tensor to search.
        axis: Compare whole slices along this axis. By default, the elements of the flattened input.
        sorted: With False, the values come in order of first appearance instead of ascending.
        index_type: The integer type of the last three results.
    """
    return apply_many(UniqueDescriptor(axis=axis, sorted=sorted, index_type=DataType.of(index_type)), input, name=name)


@layer_type("Compress")
class CompressDescriptor(BaseDescriptor):
    """The slices along `axis`, or elements if it is None, whose `condition` is true. A short one ends in false."""

    family = Family.REDUCTION
    axis: int | None = None

    def infer(self, input: TensorInfo, condition: TensorInfo) -> TensorInfo:
        require_boolean("condition", condition)
        require_rank("condition", condition, 1, "one boolean for each slice")
        return _selection(input, self.axis)[0]


@builder
def compress(input: Operand, condition: Operand, axis: int | None = None, *, name: str | None = None) -> OutputSlot:
    """Keep the slices whose condition is true, like `np.compress`. Their number is unknown until a run.

    Args:
        input: The tensor to select from.
        condition: A vector with a boolean for each slice. If it is shorter, the remaining slices are dropped.
        axis: The axis to select along. By default, the elements of the flattened input.
    """
    return apply(CompressDescriptor(axis=axis), input, condition, name=name)
