"""Declares comparisons, logic, bit operations and selection, with NumPy's broadcasting."""

import operator
from collections.abc import Callable
from enum import auto
from typing import Any

from netwright.core import (
    UNKNOWN,
    Array,
    BaseDescriptor,
    Choice,
    DataType,
    Family,
    Operand,
    OutputSlot,
    SymbolicDim,
    TensorInfo,
    Trait,
    dims,
    layer_type,
    require,
)
from netwright.core.types.tensor import as_const_tensor
from netwright.layers.builders import apply, builder, builder_for
from netwright.layers.checks import (
    broadcast_shapes,
    require_boolean,
    require_indices,
    require_per_tensor,
    require_same_type,
)
from netwright.layers.math.unary import each_known, is_boolean

__all__ = [
    "BitwiseBinaryDescriptor",
    "BitwiseOperation",
    "ComparisonDescriptor",
    "ComparisonOperation",
    "LogicalBinaryDescriptor",
    "LogicalBinaryOperation",
    "WhereDescriptor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "equal",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
    "not_equal",
    "shift_left",
    "shift_right",
    "where",
]


class ComparisonOperation(Choice):
    """The test that a Comparison layer makes. Each member does what the builder of its name does."""

    EQUAL = auto()
    NOT_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()


class LogicalBinaryOperation(Choice):
    """How a LogicalBinary layer combines two booleans."""

    AND = auto()
    """True if both are."""
    OR = auto()
    """True if either is."""
    XOR = auto()
    """True if they differ."""


class BitwiseOperation(Choice):
    """How a BitwiseBinary layer combines two integers."""

    AND = auto()
    """`left & right`"""
    OR = auto()
    """`left | right`"""
    XOR = auto()
    """`left ^ right`"""
    SHIFT_LEFT = auto()
    """`left << right`. A shift by a negative amount, or by the type's width or more, shifts every bit out."""
    SHIFT_RIGHT = auto()
    """`left >> right`. Signed integers keep their sign."""


_C, _L, _B = ComparisonOperation, LogicalBinaryOperation, BitwiseOperation
COMPARISONS: dict[ComparisonOperation, Callable[[Any, Any], Any]] = {
    _C.EQUAL: operator.eq,
    _C.NOT_EQUAL: operator.ne,
    _C.GREATER: operator.gt,
    _C.GREATER_EQUAL: operator.ge,
    _C.LESS: operator.lt,
    _C.LESS_EQUAL: operator.le,
}
CONNECTIVES: dict[LogicalBinaryOperation, Callable[[Any, Any], Any]] = {
    _L.AND: operator.and_,
    _L.OR: operator.or_,
    _L.XOR: operator.xor,
}


def _certain(outcomes: set[Any]) -> Any:
    """The outcome, if only one is possible, or else `UNKNOWN`."""
    return outcomes.pop() if len(outcomes) == 1 else UNKNOWN


def _possible(flag: Any) -> tuple[bool, ...]:
    """The values that a boolean may have, as far as inference knows it."""
    return (False, True) if isinstance(flag, SymbolicDim) else (bool(flag),)


@layer_type("Comparison")
class ComparisonDescriptor(BaseDescriptor):
    """Booleans from two tensors of one data type. Quantized ones compare by their real values; NaN equals nothing."""

    family = Family.ARITHMETIC
    traits = Trait.ELEMENTWISE

    operation: ComparisonOperation

    def default_name(self) -> str:
        return self.operation.value

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        require_same_type(left, right)
        require_per_tensor("left", left)
        require_per_tensor("right", right)
        return TensorInfo(broadcast_shapes(left.shape, right.shape), DataType.BOOL)

    def propagate(self, left: Array, right: Array) -> Array | None:
        return each_known(self._decide, left, right)

    def _decide(self, a: Any, b: Any) -> Any:
        """Compare two numbers or dimensions, by trying each sign that their difference could have."""
        compare = COMPARISONS[self.operation]
        if not isinstance(a, SymbolicDim) and not isinstance(b, SymbolicDim):
            return compare(a, b)
        if a is UNKNOWN or b is UNKNOWN:
            return UNKNOWN
        lowest = 1 if dims.is_nonnegative(a - b - 1) else 0 if dims.is_nonnegative(a - b) else -1
        highest = -1 if dims.is_nonnegative(b - a - 1) else 0 if dims.is_nonnegative(b - a) else 1
        return _certain({compare(sign, 0) for sign in range(lowest, highest + 1)})


@layer_type("LogicalBinary")
class LogicalBinaryDescriptor(BaseDescriptor):
    """One `LogicalBinaryOperation` of two tensors of booleans."""

    family = Family.ARITHMETIC
    traits = Trait.ELEMENTWISE | Trait.COMMUTATIVE | Trait.ASSOCIATIVE

    operation: LogicalBinaryOperation

    def default_name(self) -> str:
        return f"logical_{self.operation}"

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        require_boolean("left", left)
        require_boolean("right", right)
        return left.with_shape(broadcast_shapes(left.shape, right.shape))

    def propagate(self, left: Array, right: Array) -> Array | None:
        return each_known(self._decide, left, right)

    def _decide(self, a: Any, b: Any) -> Any:
        return _certain({CONNECTIVES[self.operation](x, y) for x in _possible(a) for y in _possible(b)})


@layer_type("BitwiseBinary")
class BitwiseBinaryDescriptor(BaseDescriptor):
    """One `BitwiseOperation` of two tensors of the same integer type."""

    family = Family.ARITHMETIC
    traits = Trait.ELEMENTWISE

    operation: BitwiseOperation

    def default_name(self) -> str:
        return f"bitwise_{self.operation}"

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        require_indices("left", left)
        require_same_type(left, right)
        return left.with_shape(broadcast_shapes(left.shape, right.shape))


@layer_type("Where")
class WhereDescriptor(BaseDescriptor):
    """Each element from `if_true` or from `if_false`, as `condition` says."""

    family = Family.ARITHMETIC
    traits = Trait.ELEMENTWISE | Trait.TOLERATES_FLOAT16

    def infer(self, condition: TensorInfo, if_true: TensorInfo, if_false: TensorInfo) -> TensorInfo:
        require_boolean("condition", condition)
        require_same_type(if_true, if_false)
        require_per_tensor("if_true", if_true)
        require(
            if_true.quantization == if_false.quantization,
            f"the choices {if_true} and {if_false} are quantized differently; requantize one",
        )
        return if_true.with_shape(broadcast_shapes(condition.shape, if_true.shape, if_false.shape))

    def propagate(self, condition: Array, if_true: Array, if_false: Array) -> Array | None:
        def choose(flag: Any, a: Any, b: Any) -> Any:
            return _certain({a if each else b for each in _possible(flag)})

        return each_known(choose, condition, if_true, if_false)


@builder
def where(condition: Operand, if_true: Operand, if_false: Operand, *, name: str | None = None) -> OutputSlot:
    """Choose each element from one of two tensors, like `np.where`. All three inputs broadcast.

    Args:
        condition: Booleans. Make them with `equal` or `not_equal` rather than `==` or `!=`, which compare slots.
        if_true, if_false: The choices, of one type and quantization. A number takes the other choice's type.
    """
    remedy = "`==` and `!=` on a slot test its identity, so use `equal` or `not_equal`"
    require(not isinstance(condition, bool), f"the condition is a Python bool, not a tensor; {remedy}")
    choices = [if_true, if_false]
    infos = [each.info for each in choices if isinstance(each, OutputSlot) and each.network.has_types]
    infos = infos or [as_const_tensor(each).info for each in choices if not isinstance(each, OutputSlot)]
    beside = max(infos, key=lambda info: info.data_type.is_float, default=None)
    typed = [each if isinstance(each, OutputSlot) else as_const_tensor(each, beside) for each in choices]
    return apply(WhereDescriptor(), condition, *typed, name=name)


def _compare(kind: ComparisonOperation, left: Operand, right: Operand, *, name: str | None = None) -> OutputSlot:
    """Compare each pair of elements.

    Args:
        left, right: Tensors of one data type that broadcast as in NumPy. Quantized ones compare by their real values,
            and NaN equals nothing.
    """
    return apply(ComparisonDescriptor(operation=kind), left, right, name=name)


def _connect(kind: LogicalBinaryOperation, left: Operand, right: Operand, *, name: str | None = None) -> OutputSlot:
    """Combine each pair of booleans.

    Args:
        left, right: Tensors of booleans that broadcast as in NumPy.
    """
    return apply(LogicalBinaryDescriptor(operation=kind), left, right, name=name)


def _bitwise(kind: BitwiseOperation, left: Operand, right: Operand, *, name: str | None = None) -> OutputSlot:
    """Combine the bits of each pair of elements.

    Args:
        left, right: Tensors of one data type that broadcast as in NumPy. A number takes the other's type.
    """
    if kind in (_B.AND, _B.OR, _B.XOR) and is_boolean(left, right):
        return _connect(_L(kind.value), left, right, name=name)
    return apply(BitwiseBinaryDescriptor(operation=kind), left, right, name=name)


equal = builder_for(_C.EQUAL, "equal", _compare, "Test whether `left == right`.")
not_equal = builder_for(_C.NOT_EQUAL, "not_equal", _compare, "Test whether `left != right`.")
greater = builder_for(_C.GREATER, "greater", _compare, "Test whether `left > right`.")
greater_equal = builder_for(_C.GREATER_EQUAL, "greater_equal", _compare, "Test whether `left >= right`.")
less = builder_for(_C.LESS, "less", _compare, "Test whether `left < right`.")
less_equal = builder_for(_C.LESS_EQUAL, "less_equal", _compare, "Test whether `left <= right`.")
logical_and = builder_for(_L.AND, "logical_and", _connect, "Test whether both booleans are true.")
logical_or = builder_for(_L.OR, "logical_or", _connect, "Test whether either boolean is true.")
logical_xor = builder_for(_L.XOR, "logical_xor", _connect, "Test whether the booleans differ.")
bitwise_and = builder_for(_B.AND, "bitwise_and", _bitwise, "Compute `left & right`, of integers or of booleans.")
bitwise_or = builder_for(_B.OR, "bitwise_or", _bitwise, "Compute `left | right`, of integers or of booleans.")
bitwise_xor = builder_for(_B.XOR, "bitwise_xor", _bitwise, "Compute `left ^ right`, of integers or of booleans.")
shift_left = builder_for(_B.SHIFT_LEFT, "shift_left", _bitwise, "Compute `left << right`, of integers.")
shift_right = builder_for(_B.SHIFT_RIGHT, "shift_right", _bitwise, "Shift integers: `left >> right`, keeping the sign.")
