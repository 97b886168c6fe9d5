"""Declares matrix products, determinants and adjugates."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from netwright.core import (
    Dim,
    Family,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    Requantization,
    Shape,
    TensorInfo,
    Trait,
    WeightedSum,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import apply, builder, index_operand
from netwright.layers.checks import (
    broadcast_shapes,
    require_indices,
    require_numeric,
    require_rank,
    require_real,
    require_same_type,
    require_shape,
)
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "AdjugateDescriptor",
    "BatchMatMulDescriptor",
    "DeterminantDescriptor",
    "EinsumDescriptor",
    "FullyConnectedDescriptor",
    "GroupedMatMulDescriptor",
    "adjugate",
    "batch_matmul",
    "determinant",
    "einsum",
    "fully_connected",
    "grouped_matmul",
]


@layer_type("FullyConnected")
class FullyConnectedDescriptor(RequantizingDescriptor):
    """`input @ weights.T + bias` over the last axis. Weights are [out features, in features]."""

    family = Family.MATRIX
    traits = Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    weighted_sum = WeightedSum(output_axis=0, input_axis=1)

    def infer(self, input: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None) -> TensorInfo:
        require_numeric("input", input)
        require_rank("weights", weights, 2, "[out features, in features]")
        if not input.rank or dims.differ(input.shape[-1], weights.shape[1]):
            raise InvalidArgumentError(
                f"the weights {weights} take {weights.shape[1]} features, which must be the last axis of the "
                f"input {input}; weights are [out features, in features], and an image needs `flatten` first",
            )
        return self.weighted_result((*input.shape[:-1], weights.shape[0]), input, weights, bias)


@builder
def fully_connected(
    input: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Compute `input @ weights.T + bias` over the last axis, which turns [..., I] into [..., O].

    Args:
        input: [..., I]. To use all of an image, `flatten` it first.
        weights: [O, I], as in PyTorch. Transpose those of Keras.
        bias: [O]. For a quantized input it is int32 or int64, with the input's scale times the weights'.

    Example:
        >>> x = nw.INetwork().add_input("x", nw.TensorInfo((2, 7, 64)))
        >>> L.fully_connected(x, np.ones((10, 64)), np.zeros(10)).info.shape
        (2, 7, 10)
    """
    return apply(FullyConnectedDescriptor(requantize=requantize), input, weights, bias, name=name)


@layer_type("BatchMatMul")
class BatchMatMulDescriptor(RequantizingDescriptor):
    """`np.matmul`: leading axes broadcast, and a vector is a row on the left or a column on the right.

    A transpose swaps the last two axes of that input first. Arm NN's adjoint is the Adjugate layer.
    """

    family = Family.MATRIX
    traits = Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
    transpose_left: bool = False
    transpose_right: bool = False

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        require_numeric("left", left)
        if not (left.quantization and right.quantization):
            require_same_type(left, right)
        first, second = _oriented("left", left, self.transpose_left), _oriented("right", right, self.transpose_right)
        depth, columns = (second[-2], second[-1:]) if right.rank > 1 else (second[0], ())
        if dims.differ(first[-1], depth):
            raise InvalidArgumentError(
                f"{left} cannot multiply {right}: {first[-1]} columns meet {depth} rows; check the transposes"
            )
        return self.result((*broadcast_shapes(first[:-2], second[:-2]), *first[-2:-1], *columns), left)

    def multiply_adds(self, left: TensorInfo, right: TensorInfo) -> Dim:
        return self.infer(left, right).size * left.shape[-2 if self.transpose_left else -1]


def _oriented(slot: str, info: TensorInfo, transposed: bool) -> Shape:
    if info.rank < 1 + transposed:
        wanted = "a matrix, to be transposed" if transposed else "a vector or a matrix"
        raise InvalidArgumentError(f"{slot!r} is {info}, but must be {wanted}; reshape it first")
    return (*info.shape[:-2], info.shape[-1], info.shape[-2]) if transposed else info.shape


@builder
def batch_matmul(
    left: Operand,
    right: Operand,
    *,
    transpose_left: bool = False,
    transpose_right: bool = False,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Multiply matrices as NumPy's `left @ right` does, which gives [..., M, N].

    Args:
        left: [..., M, K], or a vector [K], which counts as a row.
        right: [..., K, N], or a vector [K], which counts as a column. The leading axes of the two broadcast.
        transpose_left, transpose_right: Swap the last two axes of that input first.
    """
    descriptor = BatchMatMulDescriptor(
        transpose_left=transpose_left, transpose_right=transpose_right, requantize=requantize
    )
    return apply(descriptor, left, right, name=name)


@layer_type("GroupedMatMul")
class GroupedMatMulDescriptor(RequantizingDescriptor):
    """A mixture of experts: `output[row, i]` is `input[row] @ weights[g].T + bias[g]`, where `g = groups[row, i]`."""

    family = Family.MATRIX
    traits = Trait.TOLERATES_FLOAT16

    def infer(
        self, input: TensorInfo, weights: TensorInfo, groups: TensorInfo, bias: TensorInfo | None = None
    ) -> TensorInfo:
        require_real("input", input)
        require_real("weights", weights)
        require_real("bias", bias)
        require_indices("groups", groups)
        require_rank("weights", weights, 3, "[groups, out features, in features]")
        require_rank("groups", groups, 2, "[rows, choices]")
        require_shape("input", input, (groups.shape[0], weights.shape[2]), "[rows, in features]")
        require_shape("bias", bias, weights.shape[:2], "[groups, out features]")
        return self.result((*groups.shape, weights.shape[1]), input)

    def multiply_adds(self, input: TensorInfo, *others: Any) -> Dim:
        return self.infer(input, *others).size * input.shape[-1]


@builder
def grouped_matmul(
    input: Operand,
    weights: Operand,
    groups: Operand,
    bias: Operand | None = None,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Multiply each row by the matrices that it chooses, as a mixture of experts does. The result is [M, S, O].

    Args:
        input: [M, I].
        weights: [G, O, I]: a matrix for each of G groups.
        groups: [M, S] integers: the S groups that each row chooses, from 0 to G - 1.
        bias: [G, O].
    """
    return apply(GroupedMatMulDescriptor(requantize=requantize), input, weights, index_operand(groups), bias, name=name)


_TERM = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(f"{_TERM}(,{_TERM})*(->{_TERM})?")


@layer_type("Einsum")
class EinsumDescriptor(RequantizingDescriptor):
    """Sums of products in Einstein's notation, like `np.einsum`."""

    family = Family.MATRIX
    traits = Trait.TOLERATES_FLOAT16
    equation: str
    """Such as "bij,bjk->bik"."""

    def labels(self, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
        """A label for each axis of each input, and of the output. The axes of `...` are "-1", "-2" and so on."""
        equation = self.equation.replace(" ", "")
        require(_EQUATION.fullmatch(equation), f"{self.equation!r} is not an equation such as '...ij,jk->...ik'")
        left, arrow, right = equation.partition("->")
        terms = left.split(",")
        require(len(terms) == len(ranks), f"{equation!r} takes {len(terms)} inputs, but was given {len(ranks)}")
        spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
        for term, rank, count in zip(terms, ranks, spare, strict=True):
            require(count >= 0 if "..." in term else count == 0, f"{term!r} must label an input's {rank} axes")
        if not arrow:
            right = "..." + "".join(sorted(c for c, uses in Counter(left).items() if uses == 1 and c.isalpha()))
        require(
            all(right.count(c) == 1 and c in left for c in right if c.isalpha()),
            f"each letter of the output {right!r} must come from an input, and appear once",
        )
        return list(map(_term_labels, terms, spare)), _term_labels(right, max(spare))

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        terms, output = self.labels([info.rank for info in inputs])
        require_numeric("inputs", inputs[0])
        require_same_type(*inputs)
        sizes: dict[str, Dim] = {}
        for term, info in zip(terms, inputs, strict=True):
            own = dict(zip(term, info.shape, strict=True))
            for label, size in zip(term, info.shape, strict=True):
                require(not dims.differ(own[label], size), f"the axes {label!r} of {info} must have one size")
                (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
        return self.result(tuple(sizes[label] for label in output), inputs[0])

    def multiply_adds(self, *inputs: TensorInfo) -> Dim:
        """Multiply the inputs in turn, with one for each combination of the labels that a product still has."""
        terms, result = self.labels([info.rank for info in inputs])
        axes = (axis for term, info in zip(terms, inputs, strict=True) for axis in zip(term, info.shape, strict=True))
        sizes = {label: size for label, size in axes if size != 1}
        count: Dim = 0
        for index in range(1, len(terms)):
            kept = set().union(*terms[:index]) & set(result).union(*terms[index:])
            count += dims.product(sizes.get(label, 1) for label in kept.union(terms[index]))
        return count


def _term_labels(term: str, spare: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *map(str, range(-spare, 0) if ellipsis else ()), *after]


@builder
def einsum(
    equation: str, *inputs: Operand, requantize: Requantization | None = None, name: str | None = None
) -> OutputSlot:
    """Sum products of tensors in Einstein's notation, like `np.einsum`.

    Args:
        equation: A letter for each axis, such as "bij,bjk->bik". `...` stands for axes that broadcast. Without `->`,
            the output has those axes and then the letters that appear once, in sorted order.
        inputs: One tensor for each term, all of one data type.
    """
    return apply(EinsumDescriptor(equation=equation, requantize=requantize), *inputs, name=name)


def _require_square(input: TensorInfo) -> None:
    require_real("input", input)
    if input.rank < 2 or dims.differ(*input.shape[-2:]):
        raise InvalidArgumentError(f"'input' is {input}, but its last two axes must be a square matrix")


@layer_type("Determinant")
class DeterminantDescriptor(RequantizingDescriptor):
    """The determinant of each square matrix in the last two axes."""

    family = Family.MATRIX

    def infer(self, input: TensorInfo) -> TensorInfo:
        _require_square(input)
        return self.result(input.shape[:-2], input)


@builder
def determinant(input: Operand, *, requantize: Requantization | None = None, name: str | None = None) -> OutputSlot:
    """Compute the determinant of each square matrix, which turns [..., N, N] into [...]."""
    return apply(DeterminantDescriptor(requantize=requantize), input, name=name)


@layer_type("Adjugate")
class AdjugateDescriptor(RequantizingDescriptor):
    """The transposed cofactors of each square matrix in the last two axes: what Arm NN calls the adjoint."""

    family = Family.MATRIX

    def infer(self, input: TensorInfo) -> TensorInfo:
        _require_square(input)
        return self.result(input.shape, input)


@builder
def adjugate(input: Operand, *, requantize: Requantization | None = None, name: str | None = None) -> OutputSlot:
    """Compute the adjugate of each matrix in [..., N, N]: its inverse times its determinant, even if it is singular."""
    return apply(AdjugateDescriptor(requantize=requantize), input, name=name)
