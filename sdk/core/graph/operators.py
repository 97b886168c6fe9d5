"""Gives output slots Python's operators. It is the one place where the core calls `layers`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netwright.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from netwright.core.graph.slots import Operand, OutputSlot


def _build(function: str, *operands: object) -> OutputSlot:
    import netwright.layers

    if not function.startswith("bitwise") and any(isinstance(operand, bool) for operand in operands):
        raise InvalidArgumentError(
            f"an operand of {function} is Python's bool, as `==` and `!=` give for a slot; "
            "use `layers.equal` or `layers.not_equal`, or give a number"
        )
    slot: OutputSlot = getattr(netwright.layers, function)(*operands)
    return slot


class SlotOperators:
    """The operators of `OutputSlot`. Each calls the builder that does the same."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array * slot` comes here, not to NumPy

    def __add__(self, other: Operand) -> OutputSlot:
        return _build("add", self, other)

    def __radd__(self, other: Operand) -> OutputSlot:
        return _build("add", other, self)

    def __sub__(self, other: Operand) -> OutputSlot:
        return _build("subtract", self, other)

    def __rsub__(self, other: Operand) -> OutputSlot:
        return _build("subtract", other, self)

    def __mul__(self, other: Operand) -> OutputSlot:
        return _build("multiply", self, other)

    def __rmul__(self, other: Operand) -> OutputSlot:
        return _build("multiply", other, self)

    def __truediv__(self, other: Operand) -> OutputSlot:
        return _build("true_divide", self, other)

    def __rtruediv__(self, other: Operand) -> OutputSlot:
        return _build("true_divide", other, self)

    def __floordiv__(self, other: Operand) -> OutputSlot:
        return _build("floor_divide", self, other)

    def __rfloordiv__(self, other: Operand) -> OutputSlot:
        return _build("floor_divide", other, self)

    def __pow__(self, other: Operand) -> OutputSlot:
        return _build("power", self, other)

    def __rpow__(self, other: Operand) -> OutputSlot:
        return _build("power", other, self)

    def __matmul__(self, other: Operand) -> OutputSlot:
        return _build("batch_matmul", self, other)

    def __rmatmul__(self, other: Operand) -> OutputSlot:
        return _build("batch_matmul", other, self)

    def __mod__(self, other: Operand) -> OutputSlot:
        return _build("mod", self, other)

    def __rmod__(self, other: Operand) -> OutputSlot:
        return _build("mod", other, self)

    def __and__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_and", self, other)

    def __rand__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_and", other, self)

    def __or__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_or", self, other)

    def __ror__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_or", other, self)

    def __xor__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_xor", self, other)

    def __rxor__(self, other: Operand) -> OutputSlot:
        return _build("bitwise_xor", other, self)

    # `==` stays identity, since slots are keys of dicts and sets.
    def __lt__(self, other: Operand) -> OutputSlot:
        return _build("less", self, other)

    def __le__(self, other: Operand) -> OutputSlot:
        return _build("less_equal", self, other)

    def __gt__(self, other: Operand) -> OutputSlot:
        return _build("greater", self, other)

    def __ge__(self, other: Operand) -> OutputSlot:
        return _build("greater_equal", self, other)

    def __invert__(self) -> OutputSlot:
        return _build("bitwise_not", self)

    def __neg__(self) -> OutputSlot:
        return _build("negative", self)

    def __abs__(self) -> OutputSlot:
        return _build("absolute", self)
