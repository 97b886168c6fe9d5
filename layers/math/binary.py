"""Declares arithmetic on two tensors, with NumPy's broadcasting."""

import operator
from collections.abc import Callable
from enum import auto
from typing import Any

from netwright.core import (
    UNKNOWN,
    Array,
    Choice,
    Dim,
    Family,
    Operand,
    OutputSlot,
    Requantization,
    TensorInfo,
    Trait,
    dims,
    layer_type,
)
from netwright.layers.builders import apply, builder, builder_for
from netwright.layers.checks import (
    broadcast_shapes,
    require_numeric,
    require_per_tensor,
    require_real,
    require_same_type,
)
from netwright.layers.math.unary import each_known
from netwright.layers.requantization import RequantizingDescriptor

__all__ = [
    "BinaryOperation",
    "ElementwiseBinaryDescriptor",
    "add",
    "atan2",
    "divide",
    "elementwise_binary",
    "floor_divide",
    "fmod",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "power",
    "squared_difference",
    "subtract",
]


class BinaryOperation(Choice):
    """An operation of `elementwise_binary`. Each member computes what the builder of its name does."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    """Integer division rounds towards zero."""
    FLOOR_DIVIDE = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    SQUARED_DIFFERENCE = auto()
    POWER = auto()
    MOD = auto()
    """The remainder of FLOOR_DIVIDE, which has the divisor's sign."""
    FMOD = auto()
    """The remainder of a division that rounds towards zero, which has the dividend's sign."""
    ATAN2 = auto()


def _divide_dims(a: Dim, b: Dim) -> Dim:
    """Divide two sizes, rounding towards zero. The result is `UNKNOWN` if a symbolic one could be negative."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    return a // b if dims.is_nonnegative(a) and dims.is_nonnegative(b) and b != 0 else UNKNOWN


_B = BinaryOperation
_USUAL_TRAITS = Trait.ELEMENTWISE | Trait.QUANTIZABLE | Trait.TOLERATES_FLOAT16
_IN_ANY_ORDER = _B.ADD, _B.MULTIPLY, _B.MAXIMUM, _B.MINIMUM
_TRAITS = dict.fromkeys(_IN_ANY_ORDER, _USUAL_TRAITS | Trait.COMMUTATIVE | Trait.ASSOCIATIVE)
_TRAITS[_B.SQUARED_DIFFERENCE] = _USUAL_TRAITS | Trait.COMMUTATIVE
_TRAITS |= dict.fromkeys((_B.FLOOR_DIVIDE, _B.MOD, _B.FMOD), _USUAL_TRAITS | Trait.DISCONTINUOUS)
_ON_DIMS: dict[BinaryOperation, Callable[[Any, Any], Dim]] = {
    _B.ADD: operator.add,
    _B.SUBTRACT: operator.sub,
    _B.MULTIPLY: operator.mul,
    _B.DIVIDE: _divide_dims,
    _B.FLOOR_DIVIDE: operator.floordiv,
    _B.MAXIMUM: dims.maximum,
    _B.MINIMUM: dims.minimum,
    _B.MOD: operator.mod,
    _B.FMOD: lambda a, b: a - _divide_dims(a, b) * b,
}


@layer_type("ElementwiseBinary")
class ElementwiseBinaryDescriptor(RequantizingDescriptor):
    """One `BinaryOperation` of two tensors of the same data type."""

    family = Family.ARITHMETIC
    operation: BinaryOperation

    @property
    def traits(self) -> Trait:
        return _TRAITS.get(self.operation, _USUAL_TRAITS)

    def default_name(self) -> str:
        return self.operation.value

    def infer(self, left: TensorInfo, right: TensorInfo) -> TensorInfo:
        (require_real if self.operation is _B.ATAN2 else require_numeric)("left", left)
        require_same_type(left, right)
        require_per_tensor("right", right)
        selects = self.operation in (_B.MAXIMUM, _B.MINIMUM) and left.quantization == right.quantization
        return self.result(broadcast_shapes(left.shape, right.shape), left, keeps_range=selects)

    def propagate(self, left: Array, right: Array) -> Array | None:
        return each_known(_ON_DIMS.get(self.operation), left, right)


@builder
def elementwise_binary(
    left: Operand,
    right: Operand,
    operation: BinaryOperation | str,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply any `BinaryOperation` to each pair of elements.

    Args:
        left, right: Tensors of one data type that broadcast as in NumPy. A number takes the other's type.
        operation: A `BinaryOperation`, such as "add".
    """
    descriptor = ElementwiseBinaryDescriptor(operation=BinaryOperation(operation), requantize=requantize)
    return apply(descriptor, left, right, name=name)


def _binary(
    kind: BinaryOperation,
    left: Operand,
    right: Operand,
    *,
    requantize: Requantization | None = None,
    name: str | None = None,
) -> OutputSlot:
    """Apply one operation to each pair of elements.

    Args:
        left, right: Tensors of one data type that broadcast as in NumPy. A number takes the other's type.
    """
    return apply(ElementwiseBinaryDescriptor(operation=kind, requantize=requantize), left, right, name=name)


add = builder_for(_B.ADD, "add", _binary, "Compute `left + right`.")
subtract = builder_for(_B.SUBTRACT, "subtract", _binary, "Compute `left - right`.")
multiply = builder_for(_B.MULTIPLY, "multiply", _binary, "Compute `left * right`, element by element.")
divide = builder_for(_B.DIVIDE, "divide", _binary, "Divide in the operands' type. Integers round towards zero.")
floor_divide = builder_for(_B.FLOOR_DIVIDE, "floor_divide", _binary, "Compute `left // right`, which rounds down.")
maximum = builder_for(_B.MAXIMUM, "maximum", _binary, "Take the larger of each pair, or NaN if either is.")
minimum = builder_for(_B.MINIMUM, "minimum", _binary, "Take the smaller of each pair, or NaN if either is.")
squared_difference = builder_for(_B.SQUARED_DIFFERENCE, "squared_difference", _binary, "Square `left - right`.")
power = builder_for(_B.POWER, "power", _binary, "Compute `left ** right`.")
mod = builder_for(_B.MOD, "mod", _binary, "Compute `left % right`, with the sign of `right` as in Python.")
fmod = builder_for(_B.FMOD, "fmod", _binary, "Compute the remainder with the sign of `left`, as in C.")
atan2 = builder_for(_B.ATAN2, "atan2", _binary, "Compute the angle, from -pi to pi, of y = `left` and x = `right`.")
