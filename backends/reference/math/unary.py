"""Computes mathematical functions of each element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array
from netwright.layers import ElementwiseUnaryDescriptor
from netwright.layers import UnaryOperation as U

_ERF_STEPS = 4096  # table entries for each unit of x
_ERF_LIMIT = 6  # from here on, erf rounds to 1 even in float64
_ERF_BLOCK = 1 << 14  # elements whose temporaries stay in the cache


@functools.cache
def _erf_table(dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The function and its slope at each step."""
    points = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    slopes = np.exp(-points * points) * (2 / math.sqrt(math.pi))
    return np.fromiter(map(math.erf, points), dtype), slopes.astype(dtype)


def erf(x: Array) -> Array:
    """Compute the error function, which NumPy lacks.

    It is the Taylor series about the nearest table entry, good to two units in the last place.
    """
    values, slopes = _erf_table(x.dtype)
    flat, result = x.ravel(), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _ERF_BLOCK):
        block = slice(start, start + _ERF_BLOCK)
        size = np.minimum(np.abs(flat[block]), _ERF_LIMIT)
        steps = np.rint(size * _ERF_STEPS)
        index, near = steps.astype(np.intp), steps / _ERF_STEPS
        d = size - near
        series = 1 - near * d
        if x.dtype == np.float64:
            series += d * d * ((2 * near * near - 1) / 3 - d * near * (2 * near * near - 3) / 6)
        # The index of a NaN is arbitrary, and `d` carries the NaN into the result.
        total = values.take(index, mode="clip") + slopes.take(index, mode="clip") * series * d
        np.copysign(total, flat[block], out=result[block])
    return result.reshape(x.shape)


_FORMULAS: dict[U, Callable[[Array], Any]] = {
    U.ABSOLUTE: np.abs,
    U.NEGATIVE: np.negative,
    U.SQUARE: np.square,
    U.SQRT: np.sqrt,
    U.RSQRT: lambda x: 1 / np.sqrt(x),
    U.EXP: np.exp,
    U.LOG: np.log,
    U.LOG1P: np.log1p,
    U.EXPM1: np.expm1,
    U.SIGN: np.sign,
    U.FLOOR: np.floor,
    U.CEIL: np.ceil,
    U.ROUND_EVEN: np.rint,
    U.SIN: np.sin,
    U.COS: np.cos,
    U.TAN: np.tan,
    U.ASIN: np.arcsin,
    U.ACOS: np.arccos,
    U.ATAN: np.arctan,
    U.SINH: np.sinh,
    U.COSH: np.cosh,
    U.ASINH: np.arcsinh,
    U.ACOSH: np.arccosh,
    U.ATANH: np.arctanh,
    U.ERF: erf,
    U.IS_NAN: np.isnan,
    U.IS_INF: np.isinf,
    U.LOGICAL_NOT: np.logical_not,
    U.BITWISE_NOT: np.invert,
}


@ref_workload(ElementwiseUnaryDescriptor)
class RefElementwiseUnaryWorkload(RefWorkload[ElementwiseUnaryDescriptor]):
    def compute(self, input: Array) -> Array:
        return np.asarray(_FORMULAS[self.parameters.operation](input))
