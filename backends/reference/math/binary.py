"""Computes arithmetic on two tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, require
from netwright.layers import BinaryOperation as B
from netwright.layers import ElementwiseBinaryDescriptor

DIVISION_BY_ZERO = "an integer is divided by zero; check the divisor"


def divide(a: Array, b: Array) -> Array:
    """Divide in the operands' type. Integer quotients round towards zero, exactly even beyond 2 ** 53."""
    return np.asarray(a / b) if a.dtype.kind == "f" else _floor_divide(a - np.fmod(a, b), b)


def _floor_divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(np.floor(a.astype(np.float64) / b))
    return np.asarray(a // _divisor(a, b))


def _divisor(a: Array, b: Array) -> Array:
    """Return `b`, having refused a division of integers by zero."""
    require(b.dtype.kind == "f" or np.all(b) or not a.size, DIVISION_BY_ZERO)
    return b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a**b)
    # A negative power of an integer rounds towards zero, which leaves only the powers of 1 and -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b))


_FORMULAS: dict[B, Callable[[Array, Array], Any]] = {
    B.ADD: np.add,
    B.SUBTRACT: np.subtract,
    B.MULTIPLY: np.multiply,
    B.DIVIDE: divide,
    B.FLOOR_DIVIDE: _floor_divide,
    B.MAXIMUM: np.maximum,
    B.MINIMUM: np.minimum,
    B.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
    B.POWER: _power,
    B.MOD: lambda a, b: np.mod(a, _divisor(a, b)),
    B.FMOD: lambda a, b: np.fmod(a, _divisor(a, b)),
    B.ATAN2: np.arctan2,
}


@ref_workload(ElementwiseBinaryDescriptor)
class RefElementwiseBinaryWorkload(RefWorkload[ElementwiseBinaryDescriptor]):
    def compute(self, left: Array, right: Array) -> Array:
        return np.asarray(_FORMULAS[self.parameters.operation](left, right))
