"""Extends the shared elementwise formulas with those that OpenCL has built-in functions for."""

from collections.abc import Callable

from netwright import layers as L
from netwright.backends.common import formulas
from netwright.backends.common.formulas import Value
from netwright.backends.opencl.values import ClValue
from netwright.core import BaseDescriptor
from netwright.layers import BinaryOperation as B
from netwright.layers import UnaryOperation as U

_SAME_NAME = U.ASIN, U.ACOS, U.ATAN, U.SINH, U.COSH, U.ASINH, U.ACOSH, U.ATANH


def _mod(x: ClValue, y: ClValue) -> ClValue:
    rest = x.emit("fmod({0}, {1})", y)
    return rest.emit("copysign((({0} != {2}) & (({0} < {2}) != ({1} < {2}))) ? {0} + {1} : {0}, {1})", y, 0)


def _floor_divide(x: ClValue, y: ClValue) -> ClValue:
    """Divide and round down.

    A rounded quotient may reach a whole number from below, which the remainder's sign shows.
    """
    nearest = (x / y).round_even()
    return nearest.emit("fma(-{0}, {2}, {1}) * sign({2})", x, y).if_below(0, nearest - 1, nearest)


_BINARY: dict[B, Callable[[ClValue, ClValue], ClValue]] = {
    B.POWER: lambda x, y: x.emit("pow({0}, {1})", y),
    B.ATAN2: lambda x, y: x.emit("atan2({0}, {1})", y),
    B.FMOD: lambda x, y: x.emit("fmod({0}, {1})", y),
    B.MOD: _mod,
    B.FLOOR_DIVIDE: _floor_divide,
}


def formula(descriptor: BaseDescriptor) -> Callable[..., Value] | None:
    """The layer as a function of one `ClValue` for each input, or None if there is no formula for it."""
    match descriptor:
        case L.ElementwiseUnaryDescriptor(operation=function) if function in _SAME_NAME:
            return lambda x: x.emit(f"{function.value}({{0}})")
        case L.ElementwiseBinaryDescriptor(operation=operation) if operation in _BINARY:
            return _BINARY[operation]
    return formulas.formula(descriptor)
