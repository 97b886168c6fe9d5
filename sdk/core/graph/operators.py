"""Gives output slots Python's operators. It is the one place where the core calls `layers`."""

from __future__ import annotations

from collections.abc import Callable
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


def _operator(function: str) -> Callable[[SlotOperators, Operand], OutputSlot]:
    return lambda slot, other: _build(function, slot, other)


def _reflected(function: str) -> Callable[[SlotOperators, Operand], OutputSlot]:
    return lambda slot, other: _build(function, other, slot)


class SlotOperators:
    """The operators of `OutputSlot`. Each calls the builder that does the same."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array * slot` comes here, not to NumPy

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("true_divide"), _reflected("true_divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("batch_matmul"), _reflected("batch_matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    # `==` stays identity, since slots are keys of dicts and sets.
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __invert__(self) -> OutputSlot:
        return _build("bitwise_not", self)

    def __neg__(self) -> OutputSlot:
        return _build("negative", self)

    def __abs__(self) -> OutputSlot:
        return _build("absolute", self)
